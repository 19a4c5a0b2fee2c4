"""One shell script, run in each of the three places. Git works in all, with a name to commit as.

Each fixture gives the finished Process, whose status the test checks. Other keywords are popen()'s.
"""

import pytest

from lab.plan import TESTER

GIT_ENV = {"GIT_AUTHOR_NAME": "tester", "GIT_AUTHOR_EMAIL": "tester@host.example",
           "GIT_COMMITTER_NAME": "tester", "GIT_COMMITTER_EMAIL": "tester@host.example"}
GIT_FLAGS = [word for name, value in GIT_ENV.items() for word in ("--env", f"{name}={value}")]


@pytest.fixture
def outside(host):
    """outside(script, *arguments): as the user, in the workspace, with no sandbox."""
    def run(script, *arguments, env=None, **options):
        env = {"PATH": "/usr/bin:/bin", "HOME": host.home, **GIT_ENV, **(env or {})}
        return host.run("sh", "-ec", script, "sh", *arguments, env=env,
                        **{"user": TESTER, "cwd": host.workspace, **options})
    return run


@pytest.fixture
def sh(fwctl):
    """sh(script, *flags): in a sandbox, by default under `workspace: write`."""
    return lambda script, *flags, **options: fwctl.run(
        *GIT_FLAGS, *flags, "--", "sh", "-ec", script, **options)


@pytest.fixture
def review(sh):
    """review(script, *flags): in a sandbox under `workspace: review`."""
    return lambda script, *flags, **options: sh(script, "--workspace", "review", *flags, **options)
