"""A sandbox environment for Inspect AI: `inspect eval inspect_sandbox.py --model MODEL`.

This example was not run. It was written against Inspect's source, which the tests cannot install.
Each sample gets an empty workspace. `sandbox=("fwctl", "policy.yaml")` gives it a policy.
"""
# mypy: disable-error-code="import", allow-subclassing-any, allow-untyped-decorators

import errno
import os
import shutil
import tempfile

from fwctl import AsyncSandbox
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import (ExecResult, OutputLimitExceededError, SandboxEnvironment,
                             SandboxEnvironmentLimits as Limits, sandboxenv)


def refuse_user(user: str | None) -> None:
    if user is not None:
        raise PermissionError(f"cannot act as {user}: an fwctl sandbox has one user")


@sandboxenv(name="fwctl")
class FwctlEnvironment(SandboxEnvironment):
    def __init__(self, box: AsyncSandbox) -> None:
        super().__init__()
        self.box = box

    @classmethod
    async def sample_init(cls, task_name: str, config: str | None,
                          metadata: dict[str, str]) -> dict[str, "FwctlEnvironment"]:
        policy = os.path.abspath(config) if config else None
        return {"default": cls(await AsyncSandbox(cwd=tempfile.mkdtemp(), policy=policy))}

    @classmethod
    async def sample_cleanup(cls, task_name: str, config: str | None,
                             environments: dict[str, SandboxEnvironment],
                             interrupted: bool) -> None:
        for environment in environments.values():
            box = environment.as_type(cls).box
            await box.discard()
            shutil.rmtree(box.cwd)

    async def exec(self, cmd: list[str], input: str | bytes | None = None, cwd: str | None = None,
                   env: dict[str, str] | None = None, user: str | None = None,
                   timeout: int | None = None, timeout_retry: bool = True,
                   concurrency: bool = True) -> ExecResult[str]:
        refuse_user(user)
        result = await self.box.exec(cmd, input=input, cwd=cwd, env=env, timeout=timeout,
                                     max_output=Limits.MAX_EXEC_OUTPUT_SIZE)
        if result.timed_out:
            raise TimeoutError(f"the command took more than {timeout} s")
        if result.truncated:
            raise OutputLimitExceededError(Limits.MAX_EXEC_OUTPUT_SIZE_STR, result.stdout)
        denied = "".join(f"{denial.message}\n" for denial in result.denials
                         if denial.message not in result.stderr)
        return ExecResult(success=result.exit_code == 0, returncode=result.exit_code,
                          stdout=result.stdout, stderr=result.stderr + denied)

    async def write_file(self, file: str, contents: str | bytes, *,
                         user: str | None = None) -> None:
        refuse_user(user)
        await self.box.write(file, contents)

    async def read_file(self, file: str, text: bool = True, *,
                        user: str | None = None) -> str | bytes:
        refuse_user(user)
        try:
            content = await self.box.read(file, max_size=Limits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(Limits.MAX_READ_FILE_SIZE_STR, None) from error
            raise
        return content.decode() if text else content


@task
def count_lines() -> Task:
    sample = Sample(input="How many lines does notes.txt have? Answer in digits.", target="3",
                    files={"notes.txt": "one\ntwo\nthree\n"})
    return Task(dataset=[sample], solver=[use_tools(bash(timeout=60)), generate()],
                scorer=includes(), sandbox="fwctl")
