"""A sandbox of `fwctl run --detach`."""

import json


class Live:
    """`id` is the sandbox's, and `log` its audit log. It ends with the test's host."""

    def __init__(self, fwctl, *flags, **options):
        self._fwctl = fwctl
        started = fwctl.run("--detach", *flags, **options).check()
        self.id, self.log = started.stdout.strip(), started.log

    def exec(self, *command, flags=(), **options):
        """Runs a command inside, to its end."""
        return self._fwctl("exec", *flags, self.id, "--", *command, **options)

    def start(self, *command, flags=(), **options):
        return self._fwctl.spawn("exec", *flags, self.id, "--", *command, **options)

    def status(self):
        return json.loads(self._fwctl("status", "--json", self.id).check().stdout)

    def down(self):
        return self._fwctl("down", self.id)
