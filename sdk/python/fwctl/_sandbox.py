"""A live sandbox, with calls that block."""

import contextlib
import json
import logging
import os
import subprocess
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from . import _files, _rules
from ._execution import MAX_OUTPUT, Command, Data, ExecResult, Execution, OnDenial, OnText
from ._options import Configurable, Launch
from ._program import FwctlError, Path, Program, failure, messages

_logger = logging.getLogger("fwctl")


class Sandbox(Configurable):
    """A sandbox, which is ready when the constructor returns. Threads may share it."""

    id: str
    log: str
    """The path of the audit log."""
    cwd: str
    """The workspace's path, which is the same inside and outside."""
    notices: list[str]
    """What fwctl said at the start and the end, and for allow(), apply() and discard()."""

    @classmethod
    def connect(cls, sandbox: str, *, program: Path | None = None) -> "Sandbox":
        """The live sandbox with this id or name. close() leaves it running."""
        if not sandbox:
            raise ValueError("give the id or the name of a sandbox")
        self, fwctl = cls.__new__(cls), Program(program)
        status = fwctl.status(sandbox)
        if "execs" not in status:
            raise FwctlError(f"{sandbox} is not a sandbox of `fwctl run`")
        self._attach(fwctl, status, _rules.find(status), None)
        return self

    def _attach(self, program: Program, facts: dict[str, Any], rules: str | None,
                launch: Launch | None) -> None:
        self.id, self.log, self.cwd = facts["id"], facts["log"], facts["workspace"]
        self.notices = []
        self._program, self._rules = program, rules
        self._was_started_here = launch is not None
        self._ends_on_close = launch is not None and not launch.keep
        self._has_stopped = False
        self._lock = threading.RLock()

    def _configure(self, launch: Launch) -> None:
        owner = [] if launch.keep else [f"--owner={os.getpid()}"]
        with contextlib.ExitStack() as undo:
            rules = _rules.create(launch.program)
            undo.callback(_rules.remove, rules)
            process = subprocess.Popen(
                [launch.program.path, "run", "--detach", "--status-fd=1", f"--use={rules}", *owner,
                 *launch.flags], cwd=launch.cwd, env=launch.env,
                stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            try:
                output, said = process.communicate()
            except BaseException:
                # The sandbox starts regardless, and nobody else would learn its id.
                if ready := _ready_event(process.communicate()[0]):
                    launch.program.call("down", ready["sandbox"])
                raise
            if not (ready := _ready_event(output)):
                raise failure(process.returncode, said)
            self._attach(launch.program, ready | {"id": ready["sandbox"]}, rules, launch)
            undo.pop_all()
        self._warn(messages(said))

    def __enter__(self) -> "Sandbox":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<fwctl.Sandbox {self.id}>"

    def exec(self, command: Command, *, input: Data | None = None, timeout: float | None = None,
             cwd: Path | None = None, env: Mapping[str, str] | None = None,
             max_output: int | None = MAX_OUTPUT, on_stdout: OnText | None = None,
             on_stderr: OnText | None = None, on_denial: OnDenial | None = None) -> ExecResult:
        """Runs a list of words, or a string for `sh -c`. A command that fails raises nothing.

        `timeout`, in seconds, ends all that the command started. So does an exception here, be it
        a callback's or KeyboardInterrupt. The callbacks get all output, even past `max_output`.
        """
        with contextlib.closing(Execution(
                self._program, self.id, command, input, timeout, cwd, env, max_output,
                on_stdout, on_stderr, on_denial)) as execution:
            while execution.is_running():
                list(execution.step(wait=True))
            return execution.result()

    def read(self, path: Path, *, max_size: int = _files.MAX_SIZE,
             timeout: float | None = _files.TIMEOUT) -> bytes:
        """The content of a file, as the sandbox sees it. Raises OSError, as open() does."""
        result = self.exec(_files.read_command(path, max_size), env=_files.ENVIRONMENT,
                           timeout=timeout, max_output=_files.read_limit(max_size))
        return _files.content(result, path, max_size)

    def write(self, path: Path, data: Data, *, timeout: float | None = _files.TIMEOUT) -> None:
        """Writes a file in the sandbox, and makes its parents. Raises OSError, as open() does."""
        _files.check(self.exec(_files.write_command(path), input=data, env=_files.ENVIRONMENT,
                               timeout=timeout), path)

    def publish(self, port: int, host_port: int = 0) -> int:
        """Opens the sandbox's port on the host's loopback, and returns the host's. 0 picks one."""
        return int(self._program.call("publish", "--", self.id, f"{host_port}:{port}")[0])

    def allow(self, *rules: str | Iterable[str]) -> None:
        """Allows more hosts, in this sandbox alone. They are in force when this returns."""
        words = [word for rule in rules for word in ([rule] if isinstance(rule, str) else rule)]
        with self._lock:
            self._program.status(self.id)  # or `allow` would succeed with nothing to reload
            if not self._rules:
                raise FwctlError(f"no SDK started {self.id}, so it has no policy file of its own; "
                                 "use `fwctl allow`")
            if words:
                self.notices += self._program.call("allow", f"--policy={self._rules}", "--",
                                                   *words)[1]

    def diff(self, *paths: Path) -> str:
        """A patch of the changes that wait. Bytes that are not UTF-8 are surrogate escapes."""
        return self._program.call("diff", self.id, "--", *_words(paths))[0]

    def apply(self, *paths: Path, force: bool = False) -> str:
        """Ends the sandbox, and writes its changes to the real files.

        Returns fwctl's account, which names any protected or ignored path that still waits.
        """
        return self._settle("apply", *(["--force"] if force else []), self.id, "--", *_words(paths))

    def discard(self) -> str:
        """Ends the sandbox, and deletes the changes that wait. Returns fwctl's account."""
        return self._settle("discard", self.id)

    def verify(self) -> str:
        """Ends the sandbox, and returns what its log proves. Raises unless that is verified."""
        if self._was_started_here:
            self.stop()
        return self._program.call("verify", self.id)[0]

    def stop(self) -> None:
        """Ends the sandbox and seals its log, whoever started it. Held changes go on waiting."""
        with self._lock:
            if self._has_stopped:
                return
            try:
                said = self._program.call("down", self.id)[1]
            except FwctlError as error:
                if f"{self.id} is down" in str(error) or any(
                        status["id"] == self.id for status in self._program.all_live()):
                    raise
                said = []
            self._has_stopped = True
            _rules.remove(self._rules)
            self._warn([line for line in said if line != f"{self.id} is down"])

    def close(self) -> None:
        """Ends the sandbox, unless it was started with `keep` or came from connect()."""
        if self._ends_on_close:
            self.stop()

    def _settle(self, *arguments: str) -> str:
        if self._was_started_here:
            self.stop()
        said = self._program.call(*arguments)[1]
        self.notices += said
        return "\n".join(said)

    def _warn(self, said: list[str]) -> None:
        self.notices += said
        for line in said:
            _logger.warning("fwctl: %s", line)


def _words(paths: Iterable[Path]) -> list[str]:
    return [os.fspath(path) for path in paths]


def _ready_event(output: bytes) -> dict[str, Any] | None:
    events = (json.loads(line) for line in output.split(b"\n") if line.startswith(b"{"))
    return next((event for event in events if event["event"] == "ready"), None)
