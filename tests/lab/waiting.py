"""Waiting for things that happen in other processes."""

import time

# Generous, since it is spent only when a test is about to fail.
TIMEOUT = 15


def wait_until(condition, what, timeout=TIMEOUT, interval=0.01):
    """Returns the first true value of condition(). `what` may be a function, called on failure."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(interval)
    return value


def select(records, **fields):
    """The dictionaries among `records` that have all these fields with these values."""
    return [record for record in records
            if all(record.get(key) == value for key, value in fields.items())]
