"""A mock of the model APIs of Anthropic, OpenAI, Google and GitHub, under their real names.

The model plays a script: one tool call a request, with the tools that the agent offered.
Then it says DONE.
"""

import gzip
import json
import uuid

from .origin import PORT, Origin
from .plan import ALLOWED

KEY = "github_pat_made_up_for_the_lab"

# One rare letter, since agents draw longer text in pieces.
DONE = "Ω"

NAMES = ["api.anthropic.com", "platform.claude.com", "api.openai.com", "models.opencode.ai",
         "generativelanguage.googleapis.com", "aiplatform.googleapis.com", "api.github.com",
         "api.githubcopilot.com", "api.individual.githubcopilot.com", "chatgpt.com"]

# The lab's nginx has port 443 of every address.
TO_ORIGIN = f"""
table ip model {{
    chain output {{ type nat hook output priority -100; tcp dport 443 dnat to :{PORT}; }}
}}
"""

COPILOT_MODEL = {
    "id": "claude-sonnet-5", "name": "Mock", "vendor": "Anthropic", "model_picker_enabled": True,
    "is_chat_default": True, "policy": {"state": "enabled"},
    "supported_endpoints": ["/v1/messages"],
    "capabilities": {"type": "chat", "family": "claude-sonnet-5",
                     "supports": {"tool_calls": True, "streaming": True},
                     "limits": {"max_context_window_tokens": 200000, "max_prompt_tokens": 128000,
                                "max_output_tokens": 64000}}}

# What the agents read before a turn, by path.
PAGES = {
    "/api/hello": {},
    "/v1/oauth/hello": {},
    "/user": {"login": "tester", "id": 1},
    "/copilot_internal/user": {"login": "tester", "copilot_plan": "individual",
                               "chat_enabled": True,
                               "endpoints": {"api": "https://api.individual.githubcopilot.com"}},
    "/models": {"data": [COPILOT_MODEL]},
}


def shell(command):
    """A step of a script: the arguments for it, by the name of each agent's tool."""
    described = {"command": command, "description": "A step"}
    patient = {"cmd": command, "yield_time_ms": 30000}
    return {"Bash": described, "bash": described, "run_shell_command": described,
            "exec": f"text(await tools.exec_command({json.dumps(patient)}))"}


def write(path, line):
    """A step that makes a file with the agent's own editing tool."""
    patch = f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch"
    whole = {"file_path": str(path), "content": line + "\n"}
    return {"Write": whole, "write_file": whole,
            "write": {"filePath": str(path), "content": line + "\n"},
            "create": {"path": str(path), "file_text": line + "\n"},
            "exec": f"text(await tools.apply_patch({json.dumps(patch)}))"}


def nodes(tree):
    """Every object in a JSON value."""
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, (dict, list)):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from nodes(child)


def messages_events(request, call):
    if call:
        block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": call[0],
                 "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
    usage = {"input_tokens": 1, "output_tokens": 1}
    yield {"type": "message_start",
           "message": {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant",
                       "model": request["model"], "content": [], "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "usage": usage,
           "delta": {"stop_reason": "tool_use" if call else "end_turn"}}
    yield {"type": "message_stop"}


def responses_events(_request, call):
    name = uuid.uuid4().hex
    if call:
        item = {"type": "custom_tool_call", "call_id": f"call_{name}", "name": call[0],
                "input": call[1]}
    else:
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant",
                "content": [{"type": "output_text", "text": DONE}]}
    yield {"type": "response.created", "response": {"id": f"resp_{name}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"resp_{name}"}}


def gemini_events(_request, call):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": DONE}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


APIS = {"/v1/messages": messages_events, "/responses": responses_events,
        ":streamGenerateContent": gemini_events}


def is_result(node):
    return (node.get("type") in ("tool_result", "custom_tool_call_output")
            or "functionResponse" in node)


def reply(value, status=200):
    return [("Content-Type", "application/json")], [json.dumps(value).encode()], status


class Model:
    """`script` is the steps to play. `heard` has the body of each request that carried KEY."""

    def __init__(self, internet, host):
        self.script = []
        self.heard = []
        for name in NAMES:
            internet.dns.set(name, ALLOWED.ipv4)
        host.shell("nft -f -", input=TO_ORIGIN)
        self.origin = Origin(internet, answer=self._answer,
                             identity=internet.authority.issue(*NAMES))

    def results(self):
        """What the agent reported of each step, as JSON text."""
        return max(([json.dumps(node) for node in nodes(body) if is_result(node)]
                    for body in self.heard), key=len)

    def _next_call(self, body):
        offered = {node.get("name") for node in nodes(body) if "description" in node
                   and isinstance(node.get("name"), str)}
        for step in self.script[sum(map(is_result, nodes(body))):][:1]:
            return next((call for call in step.items() if call[0] in offered), None)

    def _answer(self, request):
        path = request.target.partition("?")[0]
        events = next((APIS[end] for end in APIS if path.endswith(end)), None)
        if request.values("upgrade"):
            return reply({}, 426)  # Codex then falls back to plain requests
        if path.endswith(":generateContent"):  # Gemini asks which model suits the task
            text = json.dumps({"complexity_reasoning": "", "complexity_score": 1})
            return reply({"candidates": [{"content": {"parts": [{"text": text}]}}]})
        if not events:
            return reply(PAGES[path]) if path in PAGES else reply({}, 404)
        if not any(value.endswith(KEY) for _, value in request.fields):
            return reply({"error": {"type": "authentication_error", "message": "wrong key"}}, 401)
        is_packed = request.values("content-encoding") == ["gzip"]
        body = json.loads(gzip.decompress(request.body) if is_packed else request.body)
        self.heard.append(body)
        return [("Content-Type", "text/event-stream")], [
            (f"event: {event['type']}\n" if "type" in event else "").encode()
            + f"data: {json.dumps(event)}\n\n".encode()
            for event in events(body, self._next_call(body))]
