"""`fwctl log` and `fwctl report` show what a sandbox ran, as a tree."""

import json
import re
import subprocess

import pytest

from lab.fwctl import allow
from lab.live import Live
from lab.plan import ALLOWED, DENIED
from lab.trial import is_sanitized
from lab.waiting import wait_until
from test_report import HOSTILE as MARKUP, Page
from test_verify import HOSTILE, SAMPLES, Key, Writer, assert_only_text

WORKSPACE = "/srv/project"


class Session(Writer):
    def begin(self, *command, **fields):
        return self.start(**{"command": command, "workspace": WORKSPACE, "trace": True, **fields})

    def exec(self, number, *command, cwd=WORKSPACE):
        return self.add("exec", exec=number, command=command, cwd=cwd)

    def exit(self, number, code=0, timed_out=False):
        return self.add("exit", exec=number, exit_code=code, timed_out=timed_out)

    def spawn(self, pid, parent, *command, **fields):
        return self.add("spawn", **{"program": command[0], "command": command, "cwd": WORKSPACE,
                                    "pid": pid, "parent": parent, **fields})

    def reach(self, host, **fields):
        return self.add("connect", host=host, port=443, verdict="allow", **fields)

    def deny(self, host, event="connect", **fields):
        return self.add(event, host=host, verdict="deny", reason="not-allowed", **fields)


def tree_of(output):
    """The lines under the first heading, less their margin and times."""
    lines = output.split("\nCommands\n")[1].split("\n\n")[0].splitlines()
    return [re.sub(r"; at [\d:]{8}", "", line[2:]) for line in lines if line.startswith("  ")]


@pytest.fixture
def show(fwctl, host):
    return lambda log, *command: fwctl(*command, host.put("log", log.content)).check().stdout


@pytest.fixture
def tree(show):
    return lambda log: tree_of(show(log, "log"))


@pytest.fixture
def session():
    return (Session().begin("agent").spawn(2, 0, "agent").reach("api.example", pid=2)
            .exec(1, "sh", "-c", "make | tee log")
            .spawn(4, 0, "sh", "-c", "make | tee log", exec=1, program="/bin/sh")
            .spawn(5, 4, "make", exec=1).spawn(6, 4, "tee", "log", exec=1)
            .spawn(7, 5, "curl", "a b", exec=1, cwd="/tmp")
            .reach("files.example", pid=7, exec=1).reach("files.example", pid=7, exec=1)
            .reach("down.example", pid=7, exec=1, error="refused")
            .deny("denied.example", port=80, pid=7, exec=1, conn=5, program="curl")
            .deny("denied.example", "request", port=80, conn=5)
            .exit(1, 2).exec(2, "sleep", "9", cwd="/tmp").exit(2, 124, True)
            .add("publish", port=3000, host_port=41000)
            .add("end", exit_code=0, changes=[{"path": "/srv/project/a b", "change": "added"}],
                 changes_truncated=True, held=[{"path": "/srv/.envrc", "change": "modified"}]))


def test_each_command_is_a_tree_with_its_hosts_and_then_come_the_files(show, session):
    output = show(session, "log")
    assert tree_of(output) == [
        "$ agent  # exit 0",
        "    reached: api.example:443",
        "$ sh -c 'make | tee log'  # exit 2; exec 1; /bin/sh",
        "    make",
        "        curl 'a b'  # in /tmp",
        "            reached: files.example:443  # 2 times",
        "            could not reach: down.example:443",
        "            denied: denied.example:80  # not-allowed",
        "    tee log",
        "$ sleep 9  # timed out, exit 124; exec 2; in /tmp"]
    assert output.endswith("\nFiles changed\n  added '/srv/project/a b'\n"
                           "  (more than the log lists)\n  modified /srv/.envrc  # held\n")


def test_the_reports_have_the_same_tree(show, session):
    markdown = show(session, "report", "--markdown")
    assert "\n- $ `sh -c 'make | tee log'` — `exit 2; exec 1; " in markdown
    assert "\n      - **denied** `denied.example:80` — `not-allowed`\n  - `tee log`\n" in markdown
    assert "\n- added `'/srv/project/a b'`\n" in markdown
    page = re.sub("<[^>]*>", "", show(session, "report").replace("<i>", "."))
    assert "\n...reached files.example:443 2 times\n" in page
    assert "\nmodified /srv/.envrc held\n" in page


def test_the_options_list_records_and_no_tree(show, session):
    assert show(session, "log", "--json").encode() == session.content
    denied = show(session, "log", "--denied").splitlines()
    assert len(denied) == 2 and denied[0].endswith("program curl; pid 7; exec 1")
    lines = [" ".join(line.split()[2:]) for line in show(session, "log", "-f").splitlines()]
    assert len(lines) == len(session.lines)
    assert {"exec command sleep 9; cwd /tmp; exec 2", "exit exit code 124; timed out yes; exec 2",
            "spawn curl parent 5; command curl 'a b'; cwd /tmp; pid 7; exec 1",
            "publish 3000 at localhost:41000"} <= set(lines)


def test_without_a_trace_commands_have_their_denials(tree):
    log = (Session().begin(trace=False).exec(1, "one").deny("a.example", "dns", count=7)
           .deny("a.example", "dns", same_lookup=True).exec(2, "two")
           .deny("b.example", program="/bin/curl", pid=9, exec=2).deny("c.example").exit(2, 6))
    assert tree(log) == ["$ one  # no exit recorded; exec 1",
                         "    denied: a.example  # 7 times; not-allowed; sender unknown",
                         "$ two  # exit 6; exec 2",
                         "    /bin/curl",
                         "        denied: b.example  # not-allowed",
                         "$ (command not known)",
                         "    denied: c.example  # not-allowed"]


def test_a_shell_reads_the_arguments_back(show):
    words = ["echo", "", "a b", "it's", "a\\nb", "a\nb", "$x", "#", "(", "é", "\\u202e", "\x01f",
             MARKUP, HOSTILE.replace("\0", "").replace("\U000e0041", "")]
    output = show(Session().begin(*words), "log")
    assert_only_text(output)
    script = "printf '%s\\0' " + tree_of(output)[0].removeprefix("$ ")
    echoed = subprocess.run(["bash", "-c", script], env={"LC_ALL": "C.UTF-8"}, check=True,
                            capture_output=True).stdout
    assert echoed.decode().split("\0")[:-1] == words


def test_hostile_text_stays_text(show):
    text = MARKUP + HOSTILE
    log = (Session().begin(text, time="T<\x1b`").exec(1, text, cwd=text)
           .spawn(2, 0, text, text, cwd=text, exec=1).deny(text, pid=2)
           .deny(text, program=text, pid=3)
           .add("end", changes=[{"path": text, "change": text}, 7, None]))
    assert_only_text(show(log, "log"))
    assert_only_text(show(log, "log", "-f"))
    html, markdown = show(log, "report"), show(log, "report", "--markdown")
    assert_only_text(html + markdown)
    assert not Page(html).tags & {"script", "img", "a"}
    assert "<" not in markdown and "x.example" not in re.sub("`[^`\n]+`", "", markdown)


def test_odd_parents_do_no_harm(tree):
    log = (Session().begin("own").spawn(3, 4, "a").spawn(4, 3, "b").spawn(5, 5, "itself")
           .spawn(3, 4, "again").reach("latest.example", pid=3)
           .exec(1, "other").spawn(9, 4, "stale", exec=1).add("spawn", count=1234)
           .add("spawn", pid=-1, parent="x", program="odd", command=7))
    assert tree(log) == ["$ own  # no exit recorded", "    a", "        b", "            again",
                         "                reached: latest.example:443", "    itself",
                         "    odd  # arguments not shown",
                         "$ other  # no exit recorded; exec 1", "    stale",
                         "(programs that were only counted)  # 1,234, past the log's bound"]


def test_a_spawn_that_was_cut_or_unreadable_is_marked(tree):
    log = (Session().begin("sh", "whole").spawn(2, 0, "sh", "wh", truncated=True)
           .spawn(3, 2, "cc", "a", truncated=True).spawn(4, 2, "echo", "x" * 2000)
           .add("spawn", program="", command=[], cwd="", pid=5, parent=2, truncated=True))
    assert tree(log) == ["$ sh whole  # no exit recorded", "    cc a  # cut short",
                         f"    echo {'x' * 991}...  # cut short",
                         "    (program not known)  # arguments not shown"]


def test_a_tree_crosses_rotations_and_outlives_its_start(fwctl, host, session):
    whole = tree_of(fwctl("log", host.put("log", session.content)).stdout)
    host.put("log", b"".join(session.lines[6:]))
    assert tree_of(fwctl("log", "log").stdout)[:3] == [
        "$ (command not known)  # exit 2", "    tee log  # in /srv/project",
        "    curl 'a b'  # in /tmp"]
    host.put("log.1", b"".join(session.lines[:6]))
    assert tree_of(fwctl("log", "log").stdout) == whole


def test_each_sandbox_of_a_file_has_its_own_tree(show):
    log = Session().begin("first").spawn(2, 0, "a").end().begin("second", sandbox="other2")
    _, first, second = show(log.spawn(3, 2, "b"), "log").split("\nCommands\n")
    assert re.match(r"  \$ first .*\n      a\n\n.* start +other2", first)
    assert re.fullmatch(r"  \$ second .*\n      b\n", second)


def test_only_neighbouring_commands_are_folded(tree):
    log = Session().begin()
    for number, (word, code) in enumerate([("test", 1), ("test", 1), ("test", 2), ("fix", 0),
                                           ("test", 0)], 1):
        log.exec(number, word).spawn(2, 0, word, exec=number).exit(number, code)
    assert tree(log) == ["$ test  # 3 times; exit 1 (2); exit 2 (1); exec 1 to 3",
                         "$ fix  # exit 0; exec 4", "$ test  # exit 0; exec 5"]


def build(log):
    log.begin("sh").spawn(2, 0, "sh").spawn(3, 2, "script").spawn(4, 3, "make")
    for pid in range(10, 50_010, 2):
        log.spawn(pid, 4, "cc", f"{pid}.c").spawn(pid + 1, pid, "as", f"{pid}.s")
    log.deny("last.example", pid=pid + 1).spawn(5, 3, "install")
    return 30, ["            cc  # 24,990 times; arguments not shown", "        install"]


def execs(log):
    log.begin()
    for number in range(1, 10_001):
        log.exec(number, "echo", str(number)).exit(number, int(number == 9000))
    log.deny("last.example", exec=number)
    return 510, ["$ echo  # 9,500 times; arguments not shown; exit 0 (9,499); exit 1 (1); "
                 "exec 501 to 10000"]


def chain(log):
    log.begin("sh")
    for pid in range(2, 5002):
        log.spawn(pid, pid - 1, f"p{pid}", "x" * 2000)
    log.deny("last.example", pid=pid)
    return 30, [" " * 96 + "(other programs)  # 4,977 times"]


def spread(log):
    log.begin("sh")
    for pid in range(2, 5002):
        log.spawn(pid, 0, f"p{pid}").reach(f"{pid}.example", pid=pid)
    log.deny("last.example", pid=pid)
    return 630, ["    (other programs)  # 4,700 times",
                 "        reached: (other hosts)  # 4,680 times"]


@pytest.mark.parametrize("write", [build, execs, chain, spread])
def test_a_flood_is_folded_and_keeps_its_denial(host, program, show, write):
    log = Session()
    most, expected = write(log)
    result = host.run("/usr/bin/time", "-f", "%M", program, "log", host.put("log", log.content))
    lines = tree_of(result.check().stdout)
    assert len(lines) <= most and set(expected) <= set(lines)
    assert any("denied: last.example" in line for line in lines)
    assert "Some arguments are not shown" in result.stdout
    assert is_sanitized(program) or int(result.stderr) < 32 << 10
    assert len(show(log, "report", "--markdown").splitlines()) < 350


def test_a_statement_has_no_command_and_later_ports(fwctl, host, show):
    key = Key(host, "signer")
    log = (Session(key).begin(published=[80], host_ports=[8080]).exec(1, "true").exit(1)
           .add("publish", port=3000, host_port=41000).end().seal())
    ports = "80 at localhost:8080, 3000 at localhost:41000 from 2026-01-02T03:04:05Z"
    statement = show(log, "verify", "--key", key.public)
    assert "first1: run, with no command of its own\n" in statement
    assert f"published     {ports}\n" in statement and " 1 command," in statement
    page = Page(show(log, "report"))
    assert (page.row("Command"), page.row("Published ports")) == (["none of its own"], [ports])


def test_the_traced_sample_still_opens(fwctl, host):
    log, key = (host.put(name, (SAMPLES / name).read_bytes())
                for name in ("traced.jsonl", "traced.pub.pem"))
    assert "3000 at localhost:8080" in fwctl("verify", "--key", key, log).check().stdout
    assert "allowed.example" in fwctl("learn", log).check().stdout
    assert tree_of(fwctl("log", log).check().stdout) == [
        "$ sh -c 'sh fetch; exit 3'  # exit 3; exec 1; /usr/bin/dash",
        "    sh fetch  # /usr/bin/dash",
        "        curl -s http://allowed.example/ -o page  # /usr/bin/curl",
        "            reached: allowed.example:80",
        "        curl -s https://denied.example/  # /usr/bin/curl",
        "            denied: denied.example  # not-allowed",
        "$ sleep 90  # timed out, exit 124; exec 2; /usr/bin/sleep"]


def test_a_live_sandbox_is_shown_by_each_command(fwctl, host):
    live = Live(fwctl)
    live.exec("curl", "-s", f"http://{DENIED.ipv4}/")
    live.start("sleep", "100")
    wait_until(lambda: live.status()["execs"] == 1, "the command to start")
    port = int(fwctl("publish", live.id, "0:3000").check().stdout)
    status = fwctl("status").check().stdout
    for words in (f"detached; to end it: fwctl down {live.id}", f"folder   {host.workspace}\n",
                  "1 command running", f"3000 at localhost:{port}\n"):
        assert words in status
    lines = tree_of(fwctl("log", live.id).check().stdout)
    assert lines[0].startswith(f"$ curl -s http://{DENIED.ipv4}/  # exit ")
    assert f"denied: {DENIED.ipv4}:80" in lines[-2]
    assert lines[-1] == "$ sleep 100  # no exit recorded; exec 2"

    live.down().check()
    assert f"3000 at localhost:{port} from " in fwctl("verify", live.id).check().stdout
    assert f"{DENIED.ipv4}:80" in fwctl("learn", live.id).check().stdout
    assert fwctl("status", "--all").check().stdout.endswith("  (no command)\n")
    assert json.loads(fwctl("status", "--all", "--json").stdout)["command"] == []


def test_a_traced_run_is_shown_as_it_ran(fwctl, host):
    host.put("fetch", f"curl -s http://{ALLOWED.name}/ -o page; curl -s http://{DENIED.ipv4}/; :")
    live = Live(fwctl, "--trace", *allow(ALLOWED.name))
    assert live.exec("sh", "-c", "sh fetch; exit 3").status == 3
    live.down().check()
    output = fwctl("log", live.id).check().stdout
    assert [line.split("  # ")[0] for line in tree_of(output)] == [
        "$ sh -c 'sh fetch; exit 3'",
        "    sh fetch",
        f"        curl -s http://{ALLOWED.name}/ -o page",
        f"            reached: {ALLOWED.name}:80",
        f"        curl -s http://{DENIED.ipv4}/",
        f"            denied: {DENIED.ipv4}:80"]
    assert "# exit 3; exec 1" in output
    assert re.search(r"\nFiles changed\n  added (\S*/)?page\n", output)
