"""OpenHands' agent server in a sandbox, as a remote workspace: `openhands_workspace.py COMMAND`.

This example was not run. It was written against OpenHands' source, which the tests cannot install.
It needs openhands-sdk and openhands-agent-server. To run an agent, allow its model's host, and pass
the workspace to `Conversation(agent=..., workspace=...)`.
"""
# mypy: disable-error-code="import"

import contextlib
import secrets
import sys
from collections.abc import Iterator

from fwctl import Sandbox
from openhands.sdk import RemoteWorkspace

PORT = 8000

# From /tmp, so that the server's own files stay out of the workspace.
START = f"""
"$1" -m openhands.agent_server --host 127.0.0.1 --port {PORT} >server.log 2>&1 &
until curl -fs http://127.0.0.1:{PORT}/health; do kill -0 $! || exit 1; sleep 0.2; done
"""


@contextlib.contextmanager
def remote_workspace(box: Sandbox) -> Iterator[RemoteWorkspace]:
    key = secrets.token_urlsafe()  # any user of this machine can reach a published port
    started = box.exec(["sh", "-c", START, "sh", sys.executable], cwd="/tmp", timeout=120,
                       env={"SESSION_API_KEY": key})
    if started.exit_code != 0:
        raise RuntimeError(box.read("/tmp/server.log").decode(errors="replace"))
    with RemoteWorkspace(host=f"http://127.0.0.1:{box.publish(PORT)}", api_key=key,
                         working_dir=box.cwd) as workspace:
        yield workspace


if __name__ == "__main__":
    with Sandbox(workspace="review", read={sys.prefix, sys.base_prefix}) as sandbox:
        with remote_workspace(sandbox) as remote:
            print(remote.execute_command(sys.argv[1], cwd=sandbox.cwd).stdout)
        print(sandbox.diff())
