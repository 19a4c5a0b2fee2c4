"""Runs commands in an fwctl sandbox, through fwctl's command line."""

from ._async import AsyncSandbox
from ._execution import Denial, ExecResult
from ._program import FwctlError
from ._sandbox import Sandbox

__all__ = ["AsyncSandbox", "Denial", "ExecResult", "FwctlError", "Sandbox"]
