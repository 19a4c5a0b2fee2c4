"""Sandbox, for asyncio. Commands run on the event loop, and the other calls in its executor."""

import asyncio
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine, Generator, Mapping
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _files
from ._execution import MAX_OUTPUT, Command, Data, ExecResult, Execution, OnDenial, OnText
from ._options import Configurable, Launch
from ._program import FwctlError, Path
from ._sandbox import Sandbox

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _in_thread(method: Callable[Concatenate[Sandbox, _P], _T]
               ) -> Callable[Concatenate["AsyncSandbox", _P], Coroutine[Any, Any, _T]]:
    """A call that is cancelled still runs to its end, so that close() always closes."""
    @functools.wraps(method)
    async def call(self: "AsyncSandbox", /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        work = functools.partial(method, self._sandbox, *arguments, **options)
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work))
    return call


async def _readable(fd: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


def _start(launch: Launch) -> Sandbox:
    sandbox = Sandbox.__new__(Sandbox)
    sandbox._configure(launch)
    return sandbox


def _abandon(opening: "Future[Sandbox]") -> None:
    if not opening.exception() and opening.result()._was_started_here:
        opening.result().stop()


class AsyncSandbox(Configurable):
    """As Sandbox, but it starts with `async with` or `await`."""

    _open: Callable[[], Sandbox]
    _opening: "Future[Sandbox] | None" = None

    @classmethod
    def connect(cls, sandbox: str, *, program: Path | None = None) -> "AsyncSandbox":
        """The live sandbox with this id or name. close() leaves it running."""
        self = cls.__new__(cls)
        self._open = functools.partial(Sandbox.connect, sandbox, program=program)
        return self

    def _configure(self, launch: Launch) -> None:
        self._open = functools.partial(_start, launch)

    def _open_into(self, opening: "Future[Sandbox]") -> None:
        try:
            opening.set_result(self._open())
        except BaseException as error:
            opening.set_exception(error)

    async def __aenter__(self) -> "AsyncSandbox":
        if not self._opening:
            self._opening = Future()
            self._opening.set_running_or_notify_cancel()
            threading.Thread(target=self._open_into, args=[self._opening]).start()
        try:
            await asyncio.wrap_future(self._opening)
        except asyncio.CancelledError:
            threading.Thread(target=_abandon, args=[self._opening]).start()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, "AsyncSandbox"]:
        return self.__aenter__().__await__()

    @property
    def _sandbox(self) -> Sandbox:
        if not self._opening or not self._opening.done():
            raise FwctlError("the sandbox has not started; use `async with`, or await it")
        return self._opening.result()

    @property
    def id(self) -> str:
        return self._sandbox.id

    @property
    def log(self) -> str:
        return self._sandbox.log

    @property
    def cwd(self) -> str:
        return self._sandbox.cwd

    @property
    def notices(self) -> list[str]:
        return self._sandbox.notices

    async def exec(self, command: Command, *, input: Data | None = None,
                   timeout: float | None = None, cwd: Path | None = None,
                   env: Mapping[str, str] | None = None, max_output: int | None = MAX_OUTPUT,
                   on_stdout: OnText | None = None, on_stderr: OnText | None = None,
                   on_denial: OnDenial | None = None) -> ExecResult:
        """As Sandbox.exec. Callbacks may be async, and cancellation ends the command."""
        with contextlib.closing(Execution(
                self._sandbox._program, self.id, command, input, timeout, cwd, env, max_output,
                on_stdout, on_stderr, on_denial)) as execution:
            while execution.is_running():
                await _readable(execution.fileno())
                for returned in execution.step(wait=False):
                    if inspect.isawaitable(returned):
                        await returned
            return execution.result()

    async def read(self, path: Path, *, max_size: int = _files.MAX_SIZE,
                   timeout: float | None = _files.TIMEOUT) -> bytes:
        """As Sandbox.read."""
        result = await self.exec(_files.read_command(path, max_size), env=_files.ENVIRONMENT,
                                 timeout=timeout, max_output=_files.read_limit(max_size))
        return _files.content(result, path, max_size)

    async def write(self, path: Path, data: Data, *,
                    timeout: float | None = _files.TIMEOUT) -> None:
        """As Sandbox.write."""
        _files.check(await self.exec(_files.write_command(path), input=data,
                                     env=_files.ENVIRONMENT, timeout=timeout), path)

    publish = _in_thread(Sandbox.publish)
    allow = _in_thread(Sandbox.allow)
    diff = _in_thread(Sandbox.diff)
    apply = _in_thread(Sandbox.apply)
    discard = _in_thread(Sandbox.discard)
    verify = _in_thread(Sandbox.verify)
    stop = _in_thread(Sandbox.stop)
    close = _in_thread(Sandbox.close)
