"""A secret's value comes from a command that runs outside, and is renewed."""

import concurrent.futures
import contextlib
import json
import os

import psutil
import pytest

from lab import https, origin
from lab.fwctl import GATE, GATE_STOPPED, INIT, allowing
from lab.https import HTTP1
from lab.live import Live
from lab.origin import Origin
from lab.plan import ALLOWED, TESTER
from lab.terminal import CTRL_C, PROMPT, Terminal
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.serve"]

VALUE, PLACEHOLDER = "lab-value-4f1c9a7e52d8", "fwctl-placeholder-API_KEY"
HOST = f"{ALLOWED.name}:{origin.PORT}"
BEARER = f"authorization: Bearer {PLACEHOLDER}"
CURL = ["curl", "-fksS", "-H", BEARER, f"https://{HOST}/"]


def policy(*command, **keys):
    secret = {"env": "API_KEY", "command": [*map(str, command)], "hosts": [HOST], **keys}
    return allowing(HOST, ALLOWED.name, secrets=[secret])


def fetch(sandbox, *fields):
    with https.connect(sandbox, HTTP1, port=origin.PORT) as client:
        return client.fetch("GET", "/", *fields)


def token_of(request):
    return request.values("authorization")[0].removeprefix("Bearer ")


def sent(sandbox, server):
    """The value that a request takes to the server, or None if it is refused."""
    return token_of(server.requests[-1]) if fetch(sandbox, BEARER).status != 403 else None


class Script:
    """A command, out of the workload's reach, that a test can change. It counts its runs."""

    def __init__(self, host, text=f"echo {VALUE}"):
        self._host, self.path = host, host.home / "tool" / "token"
        self._runs = host.put(self.path.with_name("runs"), "")
        self.write(text)

    def write(self, text):
        lines = f"#!/bin/sh\necho >>{self._runs}\nrun=$(wc -l <{self._runs})\n{text}\n"
        self._host.put(self.path.with_name("next"), lines, 0o755).rename(self.path)

    @property
    def runs(self):
        return len(self._runs.read_text())


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("keys, words", [
    ({"command": "gh auth token"}, "a list of words"), ({"command": []}, "name a program"),
    ({"command": [""]}, "is not a program"), ({"command": [["gh"]]}, "command"),
    ({"command": ["gh"], "file": "/key"}, "from a command or from a file"),
    ({"refresh": "5m"}, "this secret has none"),
    ({"command": ["gh"], "refresh": "soon"}, "write a time"),
    ({"command": ["gh"], "refresh": "10ms"}, "at least 1s")])
def test_a_mistake_is_named(fwctl, host, keys, words):
    secret = {"env": "API_KEY", "hosts": [HOST], **keys}
    refused = fwctl("check", "--policy", host.put("p.yaml", json.dumps({"secrets": [secret]})))
    assert refused.status != 0 and words in refused.stderr


def test_trust_shows_the_command_and_only_a_trusted_run_runs_it(fwctl, host):
    script = Script(host)
    host.put("fwctl.yaml", json.dumps(policy(script.path, "a b", refresh="50m")))
    assert fwctl.run("--", "true").status == 125
    assert f'command: ["{script.path}", "a b"]' in fwctl("trust").check().stdout
    fwctl("explain", HOST).check()
    effective = fwctl("check", "--effective").check().stdout
    again = fwctl("check", "--effective", "--policy", host.put("again.yaml", effective))
    assert again.check().stdout == effective and script.runs == 0
    fwctl.run("--", "true").check()
    assert script.runs == 1


def test_the_command_gets_the_callers_variable_and_the_sandbox_does_not(fwctl, host, internet):
    server, script = Origin(internet), Script(host, 'echo "$API_KEY" >&2; echo "$API_KEY$PWD$1"')
    sandbox = fwctl.sandbox(policy=policy(script.path, "$HOME;*"), env={"API_KEY": VALUE})
    assert sandbox.environment["API_KEY"] == PLACEHOLDER
    assert sent(sandbox, server) == f"{VALUE}/$HOME;*"
    with open(f"/proc/{sandbox.process.descendant(INIT).pid}/environ", "rb") as variables:
        assert VALUE.encode() not in variables.read()
    assert VALUE not in sandbox.stop().stderr + sandbox.log.path.read_text()


@pytest.mark.parametrize("text, words", [
    (f"echo {VALUE}; echo {VALUE} >&2; exit 3", "exited with status 3"), ("true", "is empty"),
    (f"echo {VALUE}; echo more", "has a line break"), (f"yes {VALUE}", "more than 16 KiB"),
    ("kill -9 $$", "killed by signal 9")])
def test_a_failure_refuses_only_what_needs_the_secret(fwctl, host, internet, text, words):
    server, script = Origin(internet), Script(host, text)
    sandbox = fwctl.sandbox(policy=policy(script.path))
    refused = fetch(sandbox, BEARER)
    assert refused.status == 403 and words in refused.body and server.requests == []
    sandbox.log.wait_for(event="request", reason="secret-unavailable")
    assert fetch(sandbox).status == 200
    assert words in fwctl("status", sandbox.log.records()[0]["sandbox"]).check().stdout
    assert "the command of API_KEY" in fwctl("reload").check().stderr

    script.write(f"echo {VALUE}")
    fwctl("reload").check()
    wait_until(lambda: sent(sandbox, server) == VALUE, "the value")
    said = sandbox.stop().stderr
    assert said.count("until the command works") == 1 and said.count("works again") == 1
    assert VALUE not in said + sandbox.log.path.read_text()


@pytest.mark.parametrize("name, words", [("absent", "not on the PATH"),
                                         ("/absent", "cannot be run: No such file")])
def test_a_missing_program_does_not_stop_the_start(fwctl, name, words):
    assert words in fwctl.run("--", "true", policy=policy(name)).check().stderr


def test_what_the_workload_can_write_is_never_run(fwctl, host):
    mark = host.home / "mark"
    own = host.put("bin/own", f"#!/bin/sh\ntouch {mark}; echo {VALUE}\n", 0o755)
    (link := host.home / "link").symlink_to(own)
    interpreted = host.put(host.home / "interpreted", f"#!{own}\n", 0o755)
    for command in ([own], ["bin/own"], ["own"], [link], [interpreted], ["sh", "./bin/own"],
                    ["sh", "-c", f". '{own}'; true"], ["env", f"--chdir={own.parent}", "true"],
                    ["perl", f"-I{own.parent}"], ["env", f"PATH=/usr/bin:{own.parent}", "own"],
                    *(["sh", "-c", f"true; {home}/{os.path.relpath(own, host.home)}"]
                      for home in ("~", "$HOME", '"$HOME"', "-I~")), [host.workspace / "not-yet"]):
        path = host.put("p.yaml", json.dumps(policy(*command)))
        refused = fwctl.run("--policy", path, "--", "true", env={"PATH": f"{own.parent}:/usr/bin"})
        assert refused.status == 125 and "the workload can write" in refused.stderr, command
    assert fwctl.run("--workspace", "review", "--", "true", policy=policy(own)).status == 125
    fwctl.run("--", "true", policy=policy("sh", "bin/own")).check()
    fwctl.run("--", "true", policy=policy("echo", f"op:/{own}", f"@scope{own}")).check()
    assert not mark.exists()

    fwctl.run("--", "true", policy=policy(host.put(host.home / "copy", own.read_text(), 0o755)))
    assert mark.exists()


def test_variables_do_not_lead_into_the_workspace(fwctl, host, internet):
    server, folder = Origin(internet), host.put("bin/dash", "#!/bin/false\n", 0o755).parent
    script = 'echo "$PATH,${ENV-no}$OPTIONS,$URL"'
    sandbox = fwctl.sandbox(policy=policy("dash", "-c", script), env={
        "PATH": f"{folder}:{folder}/new:~/{os.path.relpath(folder, host.home)}:/usr/bin",
        "ENV": folder / "dash", "URL": "http://a:1/", "OPTIONS": f"-w -I{folder}"})
    assert sent(sandbox, server) == "/usr/bin,no,http://a:1/"


def test_a_command_that_the_workload_put_in_the_policy_is_not_run(fwctl, host):
    script, path = Script(host), host.put("p.yaml", json.dumps(policy("echo", VALUE)))
    fwctl.sandbox("--policy", path)
    host.put("next", path.read_text()).rename(path)  # as an editor does
    path.write_text(json.dumps(policy(script.path)))
    assert "could have written" in fwctl("reload").stderr and script.runs == 0
    fwctl("trust", path).check()
    wait_until(lambda: script.runs == 1, "the command to run")


def test_a_reload_renews_and_a_new_command_never_has_the_old_value(fwctl, host, internet):
    fwctl.tolerate(GATE_STOPPED)
    server, script = Origin(internet), Script(host, "echo value-$run")
    path = host.put(host.home / "p.yaml", json.dumps(policy(script.path)))
    sandbox = fwctl.sandbox("--policy", path)
    with https.connect(sandbox, HTTP1, port=origin.PORT) as client:
        assert client.fetch("GET", "/", BEARER).status == 200
        fwctl("reload").check()
        wait_until(lambda: client.fetch("GET", "/", BEARER).status == 200
                   and token_of(server.requests[-1]) == "value-2", "the next value")
    assert sandbox.log.records(event="policy") == []
    sandbox.process.descendant(GATE).kill()
    sandbox.log.wait_for(event="restart")
    assert sent(sandbox, server) == "value-2"

    host.put(path, json.dumps(policy("sh", host.put("own", "echo wrong"))))
    assert "the workload can write" in fwctl("reload").stderr
    assert sent(sandbox, server) == "value-2"
    host.put(path, json.dumps(policy("false")))
    fwctl("reload").check()
    assert sent(sandbox, server) is None


def test_a_401_renews_and_a_value_that_got_one_is_not_kept(fwctl, host, internet):
    valid = {"value-2"}
    server = Origin(internet, answer=lambda got: ([], [], 200 if token_of(got) in valid else 401))
    script = Script(host, "echo value-$run")
    sandbox = fwctl.sandbox(policy=policy(script.path, refresh="1h"))
    assert fetch(sandbox, BEARER).status in (200, 401)
    valid.update(f"value-{run}" for run in range(2, 100))
    wait_until(lambda: fetch(sandbox, BEARER).status == 200, "a new value", interval=0.1)
    script.write("exit 1")
    valid.clear()
    wait_until(lambda: sent(sandbox, server) is None, "a refusal", interval=0.1)


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_hung_command_stalls_nothing_and_ends_with_fwctl(fwctl, host, internet, end):
    server, script = Origin(internet), Script(host)
    sandbox = fwctl.sandbox(policy=policy(script.path, refresh="1s"))
    script.write("tail -f /dev/null & wait")
    child = sandbox.process.descendant("tail")
    assert sent(sandbox, server) == VALUE
    assert sandbox.run("curl", "-fsS", f"https://{ALLOWED.name}/").stdout == page(ALLOWED.name)
    fwctl("status").check()
    getattr(sandbox.process.descendant(GATE).parent(), end)()
    wait_until(lambda: not is_alive(child), "the command's child to end")


def test_a_run_times_out_and_the_old_value_lasts_a_while(fwctl, host, internet, clock):
    server, script = Origin(internet), Script(host)
    sandbox = fwctl.sandbox(policy=policy(script.path, refresh="1h"), env=clock.env)
    script.write("tail -f /dev/null & while sleep 0.1; do printf .; done")
    clock.advance(sandbox, 3600)
    child = sandbox.process.descendant("tail")
    script.write("exit 1")
    clock.advance(sandbox, 30)
    wait_until(lambda: "in 30 s; the old value is used" in sandbox.process.stderr, "a warning")
    wait_until(lambda: not is_alive(child), "the command's child to end")
    assert sent(sandbox, server) == VALUE
    clock.advance(sandbox, 720)
    wait_until(lambda: sent(sandbox, server) is None, "a refusal", interval=0.1)


@pytest.mark.slow
def test_a_token_that_keeps_expiring_is_renewed_under_load(fwctl, host, internet):
    """Each new token expires all but the one before it, and any that a request had set out with."""
    script, oldest = Script(host, "echo token-$run"), {}

    def answer(request):
        is_valid = int(token_of(request).removeprefix("token-")) >= oldest[request.target]
        return [], [b"fine"], 200 if is_valid else 401

    server = Origin(internet, answer=answer)
    sandbox = fwctl.sandbox(policy=policy(script.path, refresh="1s"))

    def load(client, target):
        statuses = set()
        with client:
            last = script.runs + 4
            while (runs := script.runs) < last:
                oldest[target] = runs - 1
                statuses.add(client.fetch("GET", target, BEARER).status)
                assert sandbox.process.running
        return statuses

    clients = [https.connect(sandbox, version, port=origin.PORT) for version in https.VERSIONS * 2]
    with concurrent.futures.ThreadPoolExecutor(len(clients)) as pool:
        assert list(pool.map(load, clients, ["/a", "/b", "/c", "/d"])) == [{200}] * 4
    assert len({token_of(request) for request in server.requests}) >= 2
    sandbox.stop()
    assert sandbox.log.records(event="policy") == []
    fwctl("verify").check()


def test_a_command_can_prompt_at_the_start(host, program, internet):
    server = Origin(internet)
    script = Script(host, 'stty -echo; printf "Password: " >&2; read word; echo "$word"')
    path = host.put(host.home / "p.yaml", json.dumps(policy(script.path)))
    line = f"fwctl run --policy {path} -- curl -fsS -H '{BEARER}' https://{HOST}/; echo =$?\n"
    with contextlib.closing(Terminal(host, program)) as terminal:
        modes = terminal.modes
        for keys, status in [(f"{VALUE}\n", "0"), (CTRL_C, "125")]:
            terminal.type(line)
            terminal.expect("Password: ")
            terminal.type(keys)
            assert terminal.expect(r"=(\d+)\r")[1] == status
            terminal.expect(PROMPT)
        assert terminal.modes == modes and VALUE not in terminal.screen
    assert [token_of(request) for request in server.requests] == [VALUE]


def test_a_detached_sandbox_renews(fwctl, host, internet):
    server, script = Origin(internet), Script(host, "echo value-$run")
    live = Live(fwctl, policy=policy(script.path))
    fwctl("reload").check()
    wait_until(lambda: live.exec(*CURL).check() and token_of(server.requests[-1]) == "value-2",
               "the next value")
    live.down().check()


def test_a_shared_proxy_renews(proxies, host, internet):
    server, script = Origin(internet), Script(host, "echo value-$run")
    serve = proxies.make(policy(script.path)).start()
    serve.reload()
    wait_until(lambda: host.run(*CURL, "-x", serve.url()).check()
               and token_of(server.requests[-1]) == "value-2", "the next value")


def test_under_up_the_command_has_the_fences_network_and_only_roots_files(fences, host, internet):
    server, fence, script = Origin(internet), fences.make(), Script(host)
    fence.write(json.dumps(policy(script.path)))
    refused = fence.control(*fence.command())
    assert refused.status == 1 and "the workload can write" in refused.stderr and script.runs == 0
    host.run("curl", "-fsS", f"https://{ALLOWED.name}/").check()

    line = f"curl -fsS https://{ALLOWED.name}/ >/dev/null && echo $API_KEY"
    fence.write(json.dumps(policy("sh", "-c", line)))
    said = fence.control(*fence.command(), env={"API_KEY": VALUE}).check().stderr
    assert "the secret API_KEY: " not in said
    fence.reload().check()
    host.run(*CURL, user=TESTER).check()
    assert token_of(server.requests[-1]) == VALUE
    fence.down()
