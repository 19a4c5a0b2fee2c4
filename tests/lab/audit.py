"""A reader for the audit log, written from the format's description and not from the product."""

import hashlib
import json

from .waiting import select, wait_until


class AuditLog:
    def __init__(self, path):
        self.path = path

    def records(self, **fields):
        """The whole lines so far that have these fields. Fails if the chain or seq is broken."""
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() else []
        records = []
        previous = "0" * 64
        for seq, line in enumerate(lines):
            record = json.loads(line.decode("utf-8"))
            assert (record["v"], record["seq"], record["prev"]) == (1, seq, previous), line
            previous = hashlib.sha256(line).hexdigest()
            records.append(record)
        return select(records, **fields)

    def wait_for(self, **fields):
        """The first record that has these fields."""
        return self.wait_for_many(1, **fields)[0]

    def wait_for_many(self, count, **fields):
        def enough():
            found = self.records(**fields)
            return len(found) >= count and found
        return wait_until(enough, lambda: f"{count} of {fields}; the log ends:\n{self._tail()}")

    def _tail(self):
        noise = ("v", "time", "sandbox", "prev")
        return "\n".join(str({key: value for key, value in record.items() if key not in noise})
                         for record in self.records()[-15:])
