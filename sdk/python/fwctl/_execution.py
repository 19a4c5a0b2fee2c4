"""One `fwctl exec`: its input, output and status lines, for a caller that blocks or awaits."""

import codecs
import contextlib
import functools
import json
import os
import selectors
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._options import environment, repeated, timeout_flags
from ._program import FwctlError, Path, Program, failure

MAX_OUTPUT = 16 << 20
_DENIALS_MAX = 1000
_BLOCK_SIZE = 64 << 10

Command = str | Sequence[Path]
Data = str | bytes | bytearray | memoryview
OnText = Callable[[str], object]
OnDenial = Callable[["Denial"], object]


@dataclass(frozen=True)
class Denial:
    """Something that the policy refused. `reason` is as in the audit log."""

    host: str | None
    port: int | None
    reason: str
    message: str
    program: str | None
    pid: int | None


@dataclass(frozen=True)
class ExecResult:
    """`truncated` says that a stream passed `max_output`, and only its start is here."""

    exit_code: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    timed_out: bool
    truncated: bool
    denials: list[Denial]

    @functools.cached_property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @functools.cached_property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class _Output:
    def __init__(self, limit: int | None, callback: OnText | None) -> None:
        self.kept = bytearray()
        self.last_block = b""
        self.is_truncated = False
        self._limit, self._callback = limit, callback
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def take(self, block: bytes) -> Iterator[object]:
        """An empty block is the end."""
        room = len(block) if self._limit is None else self._limit - len(self.kept)
        self.kept += block[:room]
        self.is_truncated |= len(block) > room
        self.last_block = block or self.last_block
        if self._callback and (text := self._decoder.decode(block, final=not block)):
            yield self._callback(text)


class Execution:
    """Starts the command. close() ends all that it started, unless it has finished."""

    def __init__(self, program: Program, sandbox: str, command: Command, input: Data | None,
                 timeout: float | None, cwd: Path | None, env: Mapping[str, str] | None,
                 max_output: int | None, on_stdout: OnText | None, on_stderr: OnText | None,
                 on_denial: OnDenial | None) -> None:
        if isinstance(command, str):
            command = ["sh", "-c", *(["--"] if command.startswith(("-", "+")) else []), command]
        words = list(command)
        if not words:
            raise ValueError("the command is empty")
        if max_output is not None and max_output < 0:
            raise ValueError(f"max_output is {max_output}; give a number of bytes, or None")
        flags, own = environment(env)
        flags += timeout_flags(timeout) + repeated("cwd", cwd)
        input = input.encode() if isinstance(input, str) else b"" if input is None else input
        self._input = memoryview(memoryview(input).tobytes())
        self._stdout, self._stderr = _Output(max_output, on_stdout), _Output(max_output, on_stderr)
        self._on_denial = on_denial
        self._denials: list[Denial] = []
        self._partial_line = b""
        self._ending: dict[str, Any] = {}

        with contextlib.ExitStack() as resources:
            self._selector = resources.enter_context(selectors.EpollSelector())
            reader, writer = os.pipe()
            resources.callback(os.close, reader)
            try:
                self._process = resources.enter_context(subprocess.Popen(
                    [program.path, "exec", "--quiet", f"--status-fd={writer}", *flags, sandbox,
                     "--", *words], env=own, pass_fds=[writer], bufsize=0,
                    stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
            finally:
                os.close(writer)
            resources.callback(self._process.kill)
            stdin, stdout, stderr = self._process.stdin, self._process.stdout, self._process.stderr
            assert stdin and stdout and stderr
            self._stdin = stdin
            os.set_blocking(stdin.fileno(), False)
            self._selector.register(stdin, selectors.EVENT_WRITE)
            self._selector.register(stdout, selectors.EVENT_READ, self._stdout.take)
            self._selector.register(stderr, selectors.EVENT_READ, self._stderr.take)
            self._selector.register(reader, selectors.EVENT_READ, self._take_status)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def fileno(self) -> int:
        """Readable when step() has work."""
        return self._selector.fileno()

    def is_running(self) -> bool:
        return any(key.data for key in self._selector.get_map().values())

    def step(self, *, wait: bool) -> Iterator[object]:
        """Moves a block of each stream that is ready, and yields what the callbacks return."""
        for key, _ in self._selector.select(None if wait else 0):
            if not key.data:
                self._feed()
                continue
            block = os.read(key.fd, _BLOCK_SIZE)
            if not block:
                self._selector.unregister(key.fd)
            yield from key.data(block)

    def result(self) -> ExecResult:
        """Only the status line tells a command's exit code 125 from fwctl's own."""
        status = self._process.wait()
        if not self._ending:
            raise failure(status, self._stderr.last_block if status > 0 else b"")
        if self._ending["event"] == "error":
            raise FwctlError(self._ending["message"])
        return ExecResult(self._ending["exit_code"], bytes(self._stdout.kept),
                          bytes(self._stderr.kept), self._ending["timed_out"],
                          self._stdout.is_truncated or self._stderr.is_truncated, self._denials)

    def _feed(self) -> None:
        try:
            self._input = self._input[os.write(self._stdin.fileno(), self._input[:_BLOCK_SIZE]):]
        except BrokenPipeError:
            self._input = self._input[:0]
        if not self._input:
            self._selector.unregister(self._stdin)
            self._stdin.close()

    def _take_status(self, block: bytes) -> Iterator[object]:
        *lines, self._partial_line = (self._partial_line + block).split(b"\n")
        for line in lines:
            event = json.loads(line.decode(errors="replace"))
            if event["event"] in ("exit", "error"):
                self._ending = event
            elif event["event"] == "denial":
                denial = Denial(event.get("host"), event.get("port"), event["reason"],
                                event["message"], event.get("program"), event.get("pid"))
                if len(self._denials) < _DENIALS_MAX:
                    self._denials.append(denial)
                if self._on_denial:
                    yield self._on_denial(denial)
