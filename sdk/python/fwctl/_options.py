"""Turns keyword arguments into fwctl's flags."""

import abc
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from ._program import Path, Program

# These travel in fwctl's environment, which other users cannot read. Others cannot: PATH,
# LD_PRELOAD or GIT_DIR would then act on fwctl itself, outside the sandbox.
_CREDENTIAL = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS|_URL|_DSN)$", re.IGNORECASE)


def repeated(flag: str, values: Path | Iterable[Path] | None) -> list[str]:
    """A string is one value. The `=` keeps one that starts with `-` from being read as a flag."""
    if isinstance(values, (str, os.PathLike)):
        values = [values]
    return [f"--{flag}={os.fspath(value)}" for value in values or ()]


def timeout_flags(seconds: float | None) -> list[str]:
    if seconds is None:
        return []
    if not 0 < seconds < math.inf:
        raise ValueError(f"timeout is {seconds}; give seconds above 0, or None")
    return [f"--timeout={math.ceil(seconds * 1000)}ms"]


def environment(variables: Mapping[str, str] | None) -> tuple[list[str], dict[str, str]]:
    """The flags that set these inside, and the environment that fwctl needs for them."""
    flags, own = [], dict(os.environ)
    for name, value in (variables or {}).items():
        if "=" in name:
            raise ValueError(f"{name!r} does not name a variable")
        if not isinstance(value, str):
            raise TypeError(f"the value of {name} is {type(value).__name__}, not str")
        if _CREDENTIAL.search(name):
            own[name] = value
            flags.append(f"--env={name}")
        else:
            flags.append(f"--env={name}={value}")
    return flags, own


@dataclass(frozen=True)
class Launch:
    program: Program
    flags: list[str]
    cwd: Path | None
    env: dict[str, str]
    keep: bool


class Configurable(abc.ABC):
    """The constructor that Sandbox and AsyncSandbox share."""

    def __init__(
        self,
        *,
        allow: str | Iterable[str] = (),
        deny: str | Iterable[str] = (),
        use: Path | Iterable[Path] = (),
        policy: Path | Iterable[Path] | None = None,
        workspace: Literal["write", "review", "overlay", "read"] | None = None,
        cwd: Path | None = None,
        name: str | None = None,
        env: Mapping[str, str] | None = None,
        read: Path | Iterable[Path] = (),
        write: Path | Iterable[Path] = (),
        timeout: float | None = None,
        trace: bool = False,
        isolation: Literal["namespaces", "vm"] | None = None,
        root: bool = False,
        kernel: Path | None = None,
        accel: Literal["kvm", "tcg"] | None = None,
        keep: bool = False,
        flags: Iterable[str] = (),
        program: Path | None = None,
    ) -> None:
        """Most options are the flags of `fwctl run`, and `flags` takes any other.

        `cwd` is the folder that becomes the workspace. `timeout` bounds the sandbox's life, in
        seconds. With `keep`, it outlives close() and this process.
        """
        if isinstance(flags, str):
            raise TypeError('flags is a list of words, such as ["--memory", "4GiB"]')
        words, own = environment(env)
        for flag, values in (("allow", allow), ("deny", deny), ("use", use), ("policy", policy),
                             ("workspace", workspace), ("name", name), ("read", read),
                             ("write", write), ("isolation", isolation), ("kernel", kernel),
                             ("accel", accel)):
            words += repeated(flag, values)
        words += [f"--{flag}" for flag, is_on in (("trace", trace), ("root", root)) if is_on]
        words += [*timeout_flags(timeout), *flags]
        self._configure(Launch(Program(program), words, cwd, own, keep))

    @abc.abstractmethod
    def _configure(self, launch: Launch) -> None:
        ...
