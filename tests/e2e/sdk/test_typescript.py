"""The TypeScript SDK, as its package installs it."""

import json
import os

import pytest

from lab.live import Live
from lab.plan import ALLOWED, DENIED
from lab.typescript import readme_example
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.typescript"]
pytestmark = pytest.mark.tools

IMPORT = 'import { FileError, FwctlError, Sandbox } from "fwctl";\n'
BOX = IMPORT + "const box = await Sandbox.create();\n"

# Ends once no `sleep` is left in the sandbox.
NO_SLEEP = """
assert.equal((await box.exec("while pgrep -x sleep; do :; done", { timeout: 30 })).exitCode, 0);
"""


def live_ids(fwctl):
    statuses = map(json.loads, fwctl("status", "--json").stdout.splitlines())
    return [status["id"] for status in statuses if "policy_files" in status]


def allow_files(host):
    return list(host.path("/tmp").glob("fwctl-*/sdk/allow-*"))


def test_the_readme_s_example_runs_from_the_package(node, node_project, host):
    assert [path.name for path in node_project.glob("node_modules/[!.]*")] == ["fwctl"]
    assert (node_project / "node_modules/fwctl/dist/index.d.ts").is_file()
    output = node.run(readme_example("fwctl"))
    assert output.startswith(f"denied: {ALLOWED.name}\nexit code: 0\n")
    assert f"+{page(ALLOWED.name)}" in output and "\nverified: " in output
    assert (host.workspace / "page.html").read_text() == page(ALLOWED.name)
    assert sorted(os.listdir(host.workspace)) == ["fetch.sh", "page.html"]
    assert allow_files(host) == []


def test_a_command_has_input_output_and_a_status(node):
    node.run(BOX + r"""
    const { stdout, stderr, exitCode, timedOut, truncated, denials } =
      await box.exec("cat; echo $A $B $PWD >&2; exit 3",
                     { input: "é\n", cwd: "/tmp", env: { A: "a=b", B: true } });
    assert.deepEqual([stdout, stderr, exitCode, timedOut, truncated, denials],
                     ["é\n", "a=b mine /tmp\n", 3, false, false, []]);
    assert.equal((await box.exec(["printf", "%s|", "--quiet", "", "a b"])).stdout, "--quiet||a b|");
    assert.equal((await box.exec(["true"], { input: Buffer.alloc(4 << 20) })).exitCode, 0);
    assert.equal((await box.exec(["no-such-program"])).exitCode, 127);
    const many = await Promise.all([..."abcdefgh"].map((input) => box.exec("cat", { input })));
    assert.equal(many.map((one) => one.stdout).join(""), "abcdefgh");
    """, env={"B": "mine"})


def test_a_secret_stays_off_the_command_line(node, host):
    owner = node.start(IMPORT + """
    const box = await Sandbox.create({ env: { A_TOKEN: "made-up-1", PLAIN: "shown" } });
    await box.exec("echo $A_TOKEN $B_KEY; sleep 600",
                   { env: { B_KEY: "made-up-2" }, onStdout: (text) => console.log(text) });
    """)
    owner.wait_for_stdout("made-up-1 made-up-2", timeout=60)
    listing = host.run("ps", "-eww", "-o", "args").check().stdout
    assert "PLAIN=shown" in listing and "--env=B_KEY" in listing and "made-up" not in listing


def test_output_is_streamed_and_capped(node):
    node.run(BOX + r"""
    const input = new (await import("node:stream")).PassThrough();
    let text = "";
    await box.exec(String.raw`printf 'a\303'; read line; printf '\251%s' $line`, {
      input,
      onStdout(piece) {
        if (!text) input.write("b\n");
        text += piece;
      },
    });
    assert.equal(text, "aéb");

    let count = 0;
    const result = await box.exec("yes | head -c 3000000; echo ok >&2",
      { maxOutput: 4, onStdout: (_, bytes) => count += bytes.length });
    assert.deepEqual([result.stdout, result.stderr, result.truncated, count],
                     ["y\ny\n", "ok\n", true, 3000000]);
    assert.equal((await box.exec("printf 1234", { maxOutput: 4 })).truncated, false);
    """)


def test_a_command_is_ended_with_its_children(node):
    node.run(BOX + r"""
    const stubborn = "trap '' TERM INT HUP; sleep 600 & echo started; wait";
    const late = await box.exec("sleep 600 & wait", { timeout: 0.05 });
    assert.deepEqual([late.exitCode, late.timedOut], [124, true]);
    assert((await box.exec("sleep 600", { timeout: 0.0001 })).timedOut);
    assert.equal((await box.exec("exit 124")).timedOut, false);

    const controller = new AbortController(), { signal } = controller;
    await assert.rejects(box.exec(stubborn, { signal, onStdout: () => controller.abort() }),
                         { name: "AbortError" });
    await assert.rejects(box.exec("touch ran", { signal }), { name: "AbortError" });
    await assert.rejects(box.exec(stubborn, { onStdout() { throw new Error("mine"); } }), /mine/);

    async function* broken() { yield "half"; throw new Error("the source"); }
    await assert.rejects(box.exec("cat; sleep 600", { input: broken() }), /the source/);
    assert(!fs.existsSync("ran"));
    """ + NO_SLEEP)


def test_fwctl_s_errors_are_exceptions_and_125_is_not(node, host):
    node.run(BOX + r"""
    const fails = (promise, message) => assert.rejects(promise, { name: "FwctlError", message });
    assert.equal((await box.exec("echo 'fwctl: broken' >&2; exit 125")).exitCode, 125);
    await fails(box.exec("true", { env: { "1x": "" }, maxOutput: 0 }), /1x/);
    await fails(box.exec("true", { cwd: "/absent" }), /absent/);
    await fails(box.exec("true", { timeout: 0 }), /timeout/);
    await fails(box.exec("true", { timeOut: 1 }), /timeOut/);
    await fails(box.exec([]), /empty/);
    await fails(box.exec(["echo", "a\0b"]), /null bytes/);
    await fails(box.publish(70000), /70000/);
    await fails(box.allow("not a rule"), /not a rule/);
    await fails(Sandbox.create({ allow: ["not a rule"] }), /not a rule/);
    await fails(Sandbox.create({ flags: ["--no-such-flag"] }), /no-such-flag/);
    for (const given of [{ root: true }, { kernel: "/k" }, { accel: "tcg" }, { isolation: "x" }])
      await fails(Sandbox.create(given), new RegExp(`--${Object.keys(given)[0]}`));
    await fails(Sandbox.create({ denied: ["a.example"] }), /denied/);
    await fails(Sandbox.create({ fwctl: "/absent/fwctl" }), /cannot run \/absent\/fwctl/);
    await fails(Sandbox.connect("absent"), /absent/);
    await Promise.all([box.close(), box.close()]);
    await fails(box.exec("true"), new RegExp(box.id));
    await fails(box.allow("a.example"), /has ended/);
    """)
    assert allow_files(host) == []


def test_files_are_exact_and_stay_within_the_sandbox_s_view(node, host):
    host.put(host.home / "private", "secret")
    node.run(BOX + r"""
    const bytes = Buffer.alloc(3 << 20, Uint8Array.from({ length: 256 }, (_, i) => i));
    for (const path of ["a/b c/$(d)\n", "-", "-n/-e"]) {
      await box.write(path, bytes);
      assert(bytes.equals(await box.read(path)) && bytes.equals(fs.readFileSync(path)));
    }
    await box.write("/tmp/empty", "");
    assert.equal((await box.read("/tmp/empty", { maxBytes: 0 })).length, 0);
    assert(!fs.existsSync("/tmp/empty"));

    fs.symlinkSync(`${process.env.HOME}/private`, "link");
    await box.exec("mkfifo fifo");
    const fails = (promise, code) => assert.rejects(promise, { name: "FileError", code });
    await fails(box.read("link"), "ENOENT");
    await fails(box.read("a"), "EISDIR");
    await fails(box.read("-", { maxBytes: 10 }), "EFBIG");
    await fails(box.read("fifo", { timeout: 0.05 }), "ETIMEDOUT");
    await fails(box.write("a", bytes), "EISDIR");
    await fails(box.write("/usr/new", bytes), "EROFS");
    """)


def test_a_port_is_published(node):
    node.run(BOX + r"""
    const ready = new Promise((onStdout) => box.exec(["node", "-e",
      "http.createServer((_, reply) => reply.end('inside')).listen(8000, () => console.log())"],
      { onStdout }).catch(() => {}));
    await ready;
    const reply = await fetch(`http://127.0.0.1:${await box.publish(8000)}/`);
    assert.equal(await reply.text(), "inside");
    assert.equal(await box.publish(8001, 9001), 9001);
    await box.close();
    """)


def test_allow_widens_one_sandbox_and_no_file_of_the_user_s(node, host, internet):
    policy = host.put(host.scratch / "policy.yaml", "version: 1\n")
    node.run(IMPORT + r"""
    const box = await Sandbox.create({ name: "mine", policy: process.env.POLICY });
    const other = await Sandbox.create();
    const curl = (sandbox, host, options) => sandbox.exec(`curl -fsS https://${host}/`, options);

    const heard = [];
    const denied = await curl(box, "denied.example", { onDenial: (one) => heard.push(one) });
    assert.deepEqual(denied.denials, heard);
    assert.equal(heard[0].host, "denied.example");
    assert.match(heard[0].message, /fwctl allow denied.example/);

    const guest = await Sandbox.connect("mine");
    await Promise.all([guest.allow("allowed.example"), box.allow("other.example")]);
    for (const host of ["allowed.example", "other.example"]) {
      assert.equal((await curl(box, host)).stdout, `hello from ${host}\n`);
      assert.equal((await curl(other, host)).denials[0].host, host);
    }
    """, env={"POLICY": policy})
    assert host.packets.to(*DENIED.addresses) == []
    assert policy.read_text() == "version: 1\n" and os.listdir(host.workspace) == []


def test_a_sandbox_ends_with_its_owner(node, fwctl):
    node.run(BOX)  # which also shows that it lets Node exit
    owner = node.start(BOX + 'console.log(box.id); await box.exec("sleep 600");')
    owner.wait_for_stdout("\n", timeout=60)
    assert owner.stdout.strip() in live_ids(fwctl)
    owner.popen.kill()
    wait_until(lambda: not live_ids(fwctl), "the sandboxes to end")


def test_a_kept_sandbox_outlives_its_owner_and_an_ended_one_s_file_is_swept(node, fwctl, host):
    kept = node.run(IMPORT + """
    await Sandbox.create();
    const box = await Sandbox.create({ keep: true });
    await box.write("/tmp/note", "kept");
    await box.close();
    console.log(box.id);
    """).strip()
    wait_until(lambda: live_ids(fwctl) == [kept], "the other sandbox to end")
    assert len(allow_files(host)) == 2
    for path in allow_files(host):
        os.utime(path, (0, 0))

    node.run(BOX + """
    const kept = await Sandbox.connect(process.env.KEPT);
    await kept.close();
    assert.equal(String(await kept.read("/tmp/note")), "kept");
    await kept.allow("allowed.example");
    assert.equal((await kept.exec("curl -fsS https://allowed.example/")).exitCode, 0);
    await assert.rejects(kept.verify(), FwctlError);
    await Promise.all([kept.stop(), box.close()]);
    assert.match(await kept.verify(), /^verified/);
    """, env={"KEPT": kept})
    assert live_ids(fwctl) == [] and allow_files(host) == []


def test_a_sandbox_of_the_command_line_can_be_used(node, fwctl, host):
    live = Live(fwctl)
    node.run(IMPORT + """
    const box = await Sandbox.connect(process.env.ID);
    assert.equal((await box.exec("pwd")).stdout, `${box.workspace}\\n`);
    assert(fs.existsSync(box.log));
    await assert.rejects(box.allow("allowed.example"), /fwctl allow/);
    """, env={"ID": live.id})
    live.down().check()


def test_changes_are_chosen_applied_and_discarded(node, host):
    host.put("project/shared", "old\n")
    node.run(IMPORT + r"""
    const box = await Sandbox.create({ workspace: "review", cwd: "project" });
    await box.exec("echo 1 >one; echo 2 >two; echo inside >shared");
    assert.doesNotMatch(await box.diff(["one"]), /two/);
    fs.writeFileSync("project/shared", "outside\n");
    await assert.rejects(box.apply(), { name: "FwctlError", message: /shared/ });
    assert.deepEqual(fs.readdirSync("project"), ["shared"]);
    assert.match(box.notices.join("\n"), /waiting/);

    await box.apply({ paths: ["one", "shared"], force: true });
    await box.discard();
    assert.deepEqual(fs.readdirSync("project"), ["one", "shared"]);
    assert.equal(await box.diff(), "");
    fs.writeFileSync(box.log, fs.readFileSync(box.log, "utf8").replace("echo 1", "echo 3"));
    await assert.rejects(box.verify(), FwctlError);
    """)
    assert (host.workspace / "project/shared").read_text() == "inside\n"
