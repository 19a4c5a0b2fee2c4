"""Each adapter in its real framework, whose own scripted model plays an agent's turn."""

import json

import pytest

from lab.plan import ALLOWED, DENIED
from lab.typescript import readme_example
from lab.web import page

pytest_plugins = ["lab.typescript"]
pytestmark = pytest.mark.tools

# Each defines `model`, which plays STEPS, and `results()`: what it was told of each step.
LANGCHAIN_MODEL = """
import { AIMessage } from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";

const model = fakeModel();
JSON.parse(process.env.STEPS).forEach(([name, args], i) =>
  model.respondWithTools([{ name, args, id: `${i}` }]));
model.respond(new AIMessage("done"));
const results = () =>
  model.calls.at(-1).messages.filter((one) => one.type === "tool").map((one) => one.text);
"""

OPENAI_MODEL = """
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents/testing";

const model = new ScriptedModel([
  ...JSON.parse(process.env.STEPS).map(([name, args], i) => [
    name === "apply_patch"
      ? { type: "apply_patch_call", callId: `${i}`, status: "completed", operation: args }
      : functionCall(name, args, { callId: `${i}` })]),
  [assistantMessage("done")],
]);
const results = () => model.lastCall.request.input
  .filter((item) => /_(result|output)$/.test(item.type))
  .map(({ status, output }) => output?.text ?? JSON.stringify({ status, output }));
"""

OPENAI_IMPORTS = """
import { run } from "@openai/agents";
import { Manifest, SandboxAgent, shell } from "@openai/agents/sandbox";
import { FwctlSandboxClient } from "fwctl/openai-agents";
"""

FETCH = f"curl -fsS https://{ALLOWED.name}/ -o page.html"
# With no standard error, only the adapter can tell the model what happened.
FETCH_DENIED = f"curl https://{DENIED.name}/ 2>/dev/null"


@pytest.fixture
def play(node):
    node.add_frameworks()

    def play(source, *steps):
        output = node.run(source + "console.log(JSON.stringify(results()));",
                          env={"STEPS": json.dumps(steps), "OPENAI_API_KEY": "made-up",
                               "OPENAI_AGENTS_DISABLE_TRACING": "1"})
        results = json.loads(output.splitlines()[-1])
        assert len(results) == len(steps), results
        return results
    return play


def assert_fetched_only_the_allowed(host, internet, denial):
    assert (host.workspace / "page.html").read_text() == page(ALLOWED.name)
    internet.web.wait_for(host=ALLOWED.name)
    assert host.packets.to(*DENIED.addresses) == []
    assert f"fwctl: denied {DENIED.name}" in denial


def test_a_deep_agent_takes_a_turn(play, host, internet):
    notes, folder = str(host.workspace / "docs/notes.txt"), str(host.workspace)
    private = host.put(host.home / "private", "secret")
    _, _, read, listed, found, matched, _, denial, mixed, hidden, refused = play(
        LANGCHAIN_MODEL + readme_example("deepagents"),
        ("write_file", {"file_path": notes, "content": "first draft\n"}),
        ("edit_file", {"file_path": notes, "old_string": "first", "new_string": "final"}),
        ("read_file", {"file_path": notes}),
        ("ls", {"path": folder}),
        ("glob", {"pattern": "**/*.txt", "path": folder}),
        ("grep", {"pattern": "final", "path": folder}),
        ("execute", {"command": FETCH}),
        ("execute", {"command": FETCH_DENIED}),
        ("execute", {"command": "echo 1; echo 2 >&2; echo 3; exit 125"}),
        ("read_file", {"file_path": str(private)}),
        ("write_file", {"file_path": "/usr/new", "content": "x"}))

    assert (host.workspace / "docs/notes.txt").read_text() == "final draft\n"
    assert "final draft" in read and f"{folder}/docs/" in listed
    assert "docs/notes.txt" in found and notes in matched
    assert_fetched_only_the_allowed(host, internet, denial)
    assert mixed.startswith("1\n2\n3\n") and "exit code 125" in mixed
    assert "not found" in hidden and "permission_denied" in refused


def test_a_deep_agent_can_read_a_large_result_and_hears_of_a_timeout(play):
    large, read, found = play(
        LANGCHAIN_MODEL + readme_example("deepagents") + """
        const hasty = new FwctlBackend(await Sandbox.create(), { commandTimeout: 0.05 });
        assert.match((await hasty.execute("sleep 600")).output, /ran out of time/);
        """,
        ("execute", {"command": "seq 100000"}),
        ("read_file", {"file_path": "/large_tool_results/0.txt", "offset": 50000, "limit": 2}),
        ("grep", {"pattern": "77777", "path": "/large_tool_results/"}))
    assert "/large_tool_results/0.txt" in large and "50001" not in large
    assert "50001" in read and "0.txt" in found


def test_an_openai_agent_takes_a_turn(play, host, internet):
    host.put("old.txt", "unwanted\n")
    host.put("run.sh", "echo one\n", mode=0o755)
    host.put("dot.gif", b"GIF89a\1\0\1\0\0\0\0;")
    *_, denial, moved, long, image, refused, clash, lost = play(
        OPENAI_MODEL + readme_example("@openai/agents"),
        ("apply_patch", {"type": "create_file", "path": "docs/notes.txt", "diff": "+a note\n+"}),
        ("apply_patch", {"type": "update_file", "path": "run.sh", "moveTo": "bin/run.sh",
                         "diff": "@@\n-echo one\n+echo two\n"}),
        ("apply_patch", {"type": "delete_file", "path": "old.txt"}),
        ("exec_command", {"cmd": FETCH}),
        ("exec_command", {"cmd": FETCH_DENIED}),
        ("exec_command", {"cmd": "./run.sh; exit 125", "workdir": "bin"}),
        ("exec_command", {"cmd": f"seq 100000; {FETCH_DENIED}", "max_output_tokens": 20}),
        ("view_image", {"path": "dot.gif"}),
        ("apply_patch", {"type": "create_file", "path": "/usr/new", "diff": "+x"}),
        ("apply_patch", {"type": "create_file", "path": "docs/notes.txt", "diff": "+x"}),
        ("exec_command", {"cmd": "true", "workdir": "absent"}))

    assert (host.workspace / "docs/notes.txt").read_text() == "a note\n"
    assert not (host.workspace / "old.txt").exists() and not (host.workspace / "run.sh").exists()
    assert_fetched_only_the_allowed(host, internet, denial)
    assert moved.endswith("Process exited with code 125\nOutput:\ntwo\n")
    assert len(long) < 1000 and "Output:\n1\n2\n" in long and "\n100000\nfwctl: denied" in long
    assert "data:image/gif;base64,R0lGODlh" in image
    assert "Read-only file system" in refused and "File exists" in clash
    assert "absent" in lost and "No such file" in lost


def test_an_openai_run_has_its_manifest_and_keeps_its_sandbox_for_an_approval(play, host, fwctl):
    host.put("skill/bin/tool", "echo tool\n", mode=0o755)
    host.put("project/.keep", "")
    _, second = play(OPENAI_MODEL + OPENAI_IMPORTS + """
    const configureTools = (tools) =>
      tools.map((tool) => ({ ...tool, needsApproval: async (_, { cmd }) => cmd.includes("cat") }));
    const defaultManifest = new Manifest({
      entries: {
        data: { type: "dir", children: { task: { type: "file", content: "task\\n" } } },
        copy: { type: "local_dir", src: "skill" },
      },
      environment: { WHO: "agent" },
    });
    const capabilities = [shell({ configureTools })];
    const agent = new SandboxAgent({ name: "coder", model, defaultManifest, capabilities });
    const sandbox = { client: new FwctlSandboxClient({ cwd: "project" }) };

    const { state, interruptions } = await run(agent, "Go.", { sandbox });
    state.approve(interruptions[0]);
    assert.equal((await run(agent, state, { sandbox })).finalOutput, "done");
    assert(model.lastCall.request.systemInstructions.includes(`${process.cwd()}/project`));
    """, ("exec_command", {"cmd": "echo $WHO >/tmp/note"}),
                     ("exec_command", {"cmd": "cat /tmp/note data/task; copy/bin/tool"}))
    assert second.endswith("Output:\nagent\ntask\ntool\n"), second
    assert "no sandbox of yours is live" in fwctl("status").stderr


def test_an_openai_session_can_be_reviewed_and_refuses_what_it_cannot_do(play, host, fwctl):
    host.put(host.home / "private", "secret")
    play(OPENAI_MODEL + OPENAI_IMPORTS + """
    const client = new FwctlSandboxClient({ cwd: ".", workspace: "review" });
    const session = await client.create();
    await run(new SandboxAgent({ name: "coder", model }), "Go.", { sandbox: { session } });
    assert(!fs.existsSync("made"));
    assert.deepEqual(await session.listDir({ path: "made" }),
                     [{ name: "file", path: "made/file", type: "file" }]);
    assert(await session.directoryExists("made") && !await session.directoryExists("made/file"));
    assert.equal(await session.resolveExposedPort(8000).then(({ port }) => port),
                 await session.resolveExposedPort(8000).then(({ port }) => port));
    await assert.rejects(session.readFile({ path: "absent" }),
                         { name: "SandboxWorkspaceReadNotFoundError" });
    await assert.rejects(session.execCommand({ cmd: "true", runAs: "root" }), /runAs/);

    fs.symlinkSync(process.env.HOME, "link");
    for (const src of ["link", "link/private", `${process.env.HOME}/private`]) {
      const entry = { type: "local_file", src };
      await assert.rejects(session.materializeEntry({ path: "copy", entry }), /ELOOP|outside/);
    }
    await session.sandbox.apply();

    const hasty = await client.create({ options: { commandTimeout: 0.05 } });
    assert.match(await hasty.execCommand({ cmd: "sleep 600" }), /ran out of time/);
    await hasty.close();
    await assert.rejects(client.create(new Manifest({ root: "/elsewhere" })), /elsewhere/);
    const entries = { repo: { type: "git_repo", host: "git.example", repo: "a/b" } };
    await assert.rejects(client.create(new Manifest({ entries })), /git_repo/);
    await assert.rejects(client.create({ snapshot: { type: "local" } }), /snapshots/);
    """, ("exec_command", {"cmd": "mkdir made; echo text >made/file"}))
    assert (host.workspace / "made/file").read_text() == "text\n"
    assert not (host.workspace / "copy").exists()
    assert "no sandbox of yours is live" in fwctl("status").stderr


def test_the_readme_s_examples_fit_the_package_s_types(node, host):
    node.add_frameworks()
    for number, module in enumerate(["fwctl", "deepagents", "@openai/agents"]):
        source = 'const model = "a-model";\n' + readme_example(module)
        (node.folder / f"example-{number}.mts").write_text(source)
    checked = host.run(host.scratch / "node_modules/.bin/tsc", "--noEmit", "--strict",
                       "--skipLibCheck", "--module", "nodenext", "--types", "node",
                       *node.folder.glob("*.mts"), cwd=node.folder)
    assert checked.status == 0, checked.stdout
