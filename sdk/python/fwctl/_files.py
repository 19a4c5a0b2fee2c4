"""Files are read and written by commands inside, so a workload's links lead nowhere else."""

import errno
import os

from ._execution import ExecResult
from ._program import Path

MAX_SIZE = 256 << 20
TIMEOUT = 60.0  # the path may be a FIFO
ENVIRONMENT = {"LC_ALL": "C"}

_ERRORS = {os.strerror(number): number for number in errno.errorcode}


def _operand(path: Path) -> str:
    """One that cannot be taken for a flag, or for standard input."""
    return os.path.join(".", path)


def read_command(path: Path, max_size: int) -> list[str]:
    return ["head", "-c", str(max_size + 1), _operand(path)]


def write_command(path: Path) -> list[str]:
    return ["sh", "-c", 'mkdir -p "$1" && exec tee "$2" >/dev/null', "sh",
            os.path.dirname(_operand(path)), _operand(path)]


def check(result: ExecResult, path: Path) -> None:
    """Raises what open() would, as far as the command's last message tells."""
    name, message = os.fspath(path), result.stderr.strip()
    if result.timed_out:
        raise OSError(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT), name)
    if result.exit_code == 0:
        return
    cause = message.rpartition(": ")[2]
    if result.exit_code == 1 and cause in _ERRORS:
        raise OSError(_ERRORS[cause], cause, name)
    raise OSError(errno.EIO, message or f"the command ended with {result.exit_code}", name)


def content(result: ExecResult, path: Path, max_size: int) -> bytes:
    check(result, path)
    if len(result.stdout_bytes) > max_size:
        raise OSError(errno.EFBIG, f"Larger than max_size, {max_size} bytes", os.fspath(path))
    return result.stdout_bytes


def read_limit(max_size: int) -> int:
    """The cap on both streams, which leaves room for a message."""
    if max_size < 0:
        raise ValueError(f"max_size is {max_size}; give a number of bytes")
    return max_size + (64 << 10)
