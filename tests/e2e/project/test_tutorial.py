"""The commands of docs/tutorial.md, typed at a terminal, print what the page shows.

The agent is the real Claude Code. Its model is a mock that runs the command in the prompt's
backticks, and answers with that command's output.
"""

import contextlib
import gzip
import json
import pathlib
import re
import shutil

import pytest

from lab.origin import PORT, Origin
from lab.plan import ALLOWED, OTHER
from lab.process import RUN_TIMEOUT
from lab.terminal import Terminal

REPOSITORY = pathlib.Path(__file__).resolve().parents[3]
API, SITE, KEY = "api.anthropic.com", "example.com", "made-up-key"
ESCAPES = re.compile(r"\r|\x1b\[[0-9;?]*[a-zA-Z]")

# The lab's nginx has port 443 of every address.
TO_ORIGIN = f"""
table ip tutorial {{
    chain output {{ type nat hook output priority -100; tcp dport 443 dnat to :{PORT}; }}
}}
"""


def events(request):
    """The Messages API's stream for one reply."""
    blocks = [block for message in request["messages"] for block in (
        message["content"] if isinstance(message["content"], list)
        else [{"type": "text", "text": message["content"]}])]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    if results:
        start, stop = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": results[-1]}
    else:
        prompt = "\n".join(block.get("text", "") for block in blocks)
        command = re.findall(r"Run `(.+?)`", prompt)[-1]
        start, stop = {"type": "tool_use", "id": "call", "name": "Bash", "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps({"command": command})}
    usage = {"input_tokens": 1, "output_tokens": 1}
    for name, fields in {
        "message_start": {"message": {"id": f"reply-{len(results)}", "role": "assistant",
                                      "model": request["model"], "content": [], "usage": usage}},
        "content_block_start": {"index": 0, "content_block": start},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": usage},
        "message_stop": {},
    }.items():
        yield f"event: {name}\ndata: {json.dumps({'type': name, **fields})}\n\n".encode()


def answer(request):
    if request.values("host") == [SITE]:
        return [], [b"<title>Example Domain</title>\n"]
    if request.target.split("?")[0] != "/v1/messages":
        return b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n"
    body = gzip.decompress(request.body) if request.values("content-encoding") else request.body
    return [("Content-Type", "text/event-stream")], events(json.loads(body))


@pytest.fixture
def origin(internet, host):
    internet.dns.set(API, ALLOWED.ipv4)
    internet.dns.set(SITE, OTHER.ipv4)
    host.shell("nft -f -", input=TO_ORIGIN)
    return Origin(internet, answer=answer, identity=internet.authority.issue(API, SITE))


@pytest.fixture
def terminal(host, program):
    """In the home of a user who has installed Claude Code, and set its key."""
    claude = next(REPOSITORY.glob("build/tools/claude/node_modules/*/claude-code-*/claude"), None)
    if not claude:
        pytest.skip("build/tools/claude is missing; scripts/test --all fetches it")
    shutil.copy(claude, host.put(host.home / ".local/bin/claude", ""))
    with contextlib.closing(Terminal(host, program)) as terminal:
        terminal.run(f"cd; PATH=~/.local/bin:$PATH; export ANTHROPIC_API_KEY={KEY}")
        terminal.run("PS1='status $?> '", prompt="status 0> ")
        yield terminal


def steps():
    """Each command of the page, and a pattern for its output.

    An ellipsis stands for any text within a line or, on a line of its own, for any lines.
    """
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", page, re.MULTILINE):
        yield command, "".join(
            r"(?:.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".*")
            for line in shown.splitlines(keepends=True))


@pytest.mark.tools
def test_the_commands_print_what_the_page_shows(terminal, origin, host, internet):
    is_allowed = False
    for command, pattern in steps():
        terminal.type(f"{command}\n")
        printed, status = terminal.expect(r"(?s)\n(.*?)status (\d+)> ", RUN_TIMEOUT).groups()
        printed = ESCAPES.sub("", printed)
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
        assert (status != "0") == ("No such file" in printed), f"$ {command}\n{printed}"

        is_allowed |= command == f"fwctl allow {SITE}"
        if not is_allowed:
            assert SITE not in internet.dns.names() and not host.packets.to(OTHER.ipv4)

    sent = {(*request.values("host"), *request.values("x-api-key")) for request in origin.requests}
    assert sent == {(API, KEY), (SITE,)}
    assert SITE in (host.home / "demo/report.html").read_text()
