"""Other tools' files, and allow and deny files."""

import pathlib
import re

import pytest

from lab.plan import ALLOWED, OTHER

SEEDS = pathlib.Path(__file__).parents[2] / "fuzz/seeds/import"


def seed(name):
    return (SEEDS / name).read_text()


def meaning(policy):
    """Each list of the printed policy, under its key or its role."""
    lists, key, role = {}, None, None
    for line in policy.splitlines():
        if item := re.fullmatch(r' *- "(.*)"', line):
            lists[role or key] = f"{lists.get(role or key, '')} {item[1]}".strip()
        elif name := re.fullmatch(r'  "(.*)":', line):
            role = name[1]
        elif not line.startswith("#"):
            key = line.strip(" :")
    return lists


def imported(fwctl, host, content, *flags, name="file"):
    host.put(name, content)
    result = fwctl("import", *flags, name).check()
    notes = [line.removeprefix(f"fwctl: {name}: ") for line in result.stderr.splitlines()]
    assert [f"# {note}" for note in notes] == re.findall("^#.*", result.stdout, re.M)[1:]
    return result


SAMPLES = {
    "claude-code": ({"allow": "docs.example **.a.example b.example:8443",
                     "deny": "paste.example **.x.a.example", "write": "/var/cache/app",
                     "hide": "./.env ~/.ssh", "protect": "./ci"},
                    ["excludedCommands", "out/*.o", "Bash"]),
    "firewall": ({"use": "github github-ssh", "allow": "packages.example extra.example "
                  "second.example called.example 192.0.2.0/24:5432"},
                 ["SSH to any host", "HOST_NETWORK", "must-fail.example"]),
    "gh-aw": ({"use": "pypi", "allow": "api.example **.api.example cdn.example **.cdn.example "
               "tls.example:443 **.tls.example:443", "deny": "ads.cdn.example **.ads.cdn.example"},
              ['"defaults"']),
    "harden-runner": ({"allow": "a.example:443 **.b.example:443 git.example:22"}, ["${{ }}"]),
    "hosts": ({"deny": "ads.example track_er.example spy.example"}, ["only denies"]),
    "list": ({"allow": "a.example b.example:22 *.c.example d.example:443"}, ["--format", "--as"]),
    "sandbox-runtime": ({"allow": "a.example", "deny": "**:25", "protect": ".env",
                         "sockets": "/run/app.sock"}, ["allowLocalBinding"]),
    "smokescreen": ({"allow": "all.example", "deny": "never.example", "crawler": "**",
                     "billing": "pay.example **.bank.example", "default": "fallback.example"},
                    ["narrower"]),
    "squid": ({"allow": "a.example **.a.example b.example c.example git.example:22",
               "deny": "bad.a.example"}, ["more.txt", "fun lunch", "wider"]),
    "tinyproxy": ({"allow": "exact.example tree.example **.tree.example **.below.example "
                   "*.one.example www.x.example www.y.example x.example y.example bare.example "
                   "**.bare.example"}, [r"^cdn[0-9]+\.example$"]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_recognised_and_keeps_its_meaning(fwctl, host, name):
    lists, notes = SAMPLES[name]
    result = imported(fwctl, host, seed(name))
    assert meaning(result.stdout) == lists
    assert [note for note in notes if note not in result.stderr] == []
    fwctl("check", host.put("out.yaml", result.stdout)).check()
    windows = seed(name).replace("\n", "\r\n").encode("utf-16")
    assert imported(fwctl, host, windows).stdout == result.stdout


GRANT = 'for ip in $(dig +short "$d"); do ipset add allowed "$ip"; done'


@pytest.mark.parametrize("flags, content, lists, note", [
    ("", "a.example\n", {"allow": "a.example"}, "assumed the format list"),
    ("--format gh-aw", "A.example.\n", {"allow": "a.example **.a.example"}, "--as deny"),
    ("--as deny", ".a.example\n", {"deny": "a.example **.a.example"}, "format squid"),
    ("", "See b.example too\na.example\n", {"allow": "a.example"}, "line 1: not carried"),
    ("--as deny", "a.example\nad*.example\n", {"deny": "a.example"}, "may allow more"),
    ("", "a.example:443 *.b.example:80\n", {"allow": "a.example:443 **.b.example:80"}, "harden"),
    ("", "^.a\\.example$\n.*.b\\.example$\n", {"allow": "**.b.example"}, "line 1: not carried"),
    ("", "acl a dstdomain a.example\nhttp_access deny !a\n", {"allow": "a.example"}, "ports"),
    ("", "acl bad dstdomain a.example\n", {"deny": "a.example"}, "by its name"),
    ("", f'#!/bin/sh\nL="${{L:-a.example b.example}}"\nfor d in $L; do {GRANT}; done\n',
     {"allow": "a.example b.example"}, "ports"),
    ("", f"#!/bin/sh\nwhile read d; do {GRANT}; done <<END\na.example # b.example\nEND\n",
     {"allow": "a.example"}, "ports"),
    ("", f'#!/bin/sh\nif [ "$X" ]; then L=(a.example); fi\nfor d in ${{L[@]}} $M; do {GRANT}; done',
     {"allow": "a.example"}, "under a condition"),
    ("", "ipset add ok 192.0.2.1\nipset add blocked 192.0.2.2\n"
     "iptables -A OUTPUT -p tcp --dport 443 -m set --match-set ok dst -j ACCEPT\n",
     {"allow": "192.0.2.1:443", "deny": "192.0.2.2"}, ""),
    ("", "for n in 192.0.2.0/24; do iptables -A OUTPUT -d $n -p tcp --dport 80 -j ACCEPT\n"
     "iptables -A OUTPUT -d $n -p tcp --dport 22 -j ACCEPT; done\n",
     {"allow": "192.0.2.0/24:80 192.0.2.0/24:22"}, ""),
    ("", "a.example\tb.example:22\nc.example,for the docs\n",
     {"allow": "a.example b.example:22 c.example"}, '"for the docs" is not'),
    ("", '{"network": {"allowedDomains": ["a.example"], "allowedDomains": ["b.example"]}}',
     {"allow": "b.example"}, "replaced by a later one"),
    ("", '{"permissions": {"deny": ["Read(.env)", "Read(keys/**)", "Read(a/b)", "Edit(out/)", '
     '"Edit(/top)"]}}', {"hide": "**/.env **/keys/ a/b", "protect": "**/out/ ./top"}, ""),
    ("--format tinyproxy", "a.example\n*.b.example\n", {"allow": "a.example **.b.example"},
     "fnmatch"),
    ("", r"^\(.*\.\)\?a\.example$", {"allow": "**.a.example a.example"}, ""),
    ("", "^a\\.example$\n^b{1,3}\\.example$", {"allow": "a.example"}, r'"^b{1,3}\.example$" is'),
    ("", "acl a dstdomain a.example *.b.example\nhttp_access allow a\n", {"allow": "a.example"},
     "matches nothing in Squid"),
    ("", "acl a dstdomain a.example\nacl tls port 400-500\nhttp_access deny !tls\n"
     "http_access allow a\n", {"allow": "a.example:443"}, ""),
    ("", "acl a dstdomain a.example\nacl tls port 443\nacl p port 22 443\n"
     "http_access deny CONNECT !tls\nhttp_access allow a p\n", {"allow": "a.example:443"},
     "port 22"),
    ("", "#!/bin/sh\n. /etc/more.sh\nipset add ok 192.0.2.1\n", {"allow": "192.0.2.1"},
     '"/etc/more.sh" is another script'),
])
def test_nothing_is_guessed_or_dropped_in_silence(fwctl, host, flags, content, lists, note):
    result = imported(fwctl, host, content, *flags.split())
    assert meaning(result.stdout) == lists
    assert note in result.stderr


@pytest.mark.parametrize("flags, content, cause", [
    ("", "", "nothing to carry over"),
    ("", "Dear reader,\nthis is no list.\n", "nothing to carry over"),
    ("", b"\x1f\x8b\x08\x00\x00", "not text"),
    ("", '{"sandbox": {\n"network": [}', "line 2"),
    ("", "network:\n  allow: [a.example]\n", "a policy already"),
    ("", 'Port 8888\nFilter "/etc/filter"\n', "import its Filter"),
    ("--format nginx", "a.example", "squid, tinyproxy"),
    ("--as both", "a.example", "allow or deny"),
])
def test_what_cannot_be_imported_prints_no_policy(fwctl, host, flags, content, cause):
    result = fwctl("import", *flags.split(), host.put("file", content))
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr


def test_the_usual_guards_of_a_squid_conf_raise_no_alarm(fwctl, host):
    result = imported(fwctl, host, """
        acl web port 80 443 1025-65535
        acl tls port 443
        acl inside dst 127.0.0.0/8 ::1/128 10.0.0.0/8
        acl a dstdomain a.example
        http_access deny !web
        http_access deny CONNECT !tls
        http_access deny inside
        http_access allow a
        """)
    assert meaning(result.stdout) == {"allow": "a.example", "deny": "10.0.0.0/8"}
    assert "not carried" not in result.stderr


def test_a_name_that_claude_code_may_not_read_is_hidden_at_any_depth(fwctl, host):
    files = [".env", "app/.env", "app/keys/id", "app/open"]
    for name in files:
        host.put(name, name)
    policy = imported(fwctl, host, '{"permissions": {"deny": ["Read(.env)", "Read(keys/**)"]}}')
    assert fwctl.run("cat", *files, policy=policy.stdout).stdout == "app/open"


def test_one_slash_in_the_users_own_settings_starts_at_their_folder(fwctl, host):
    text = '{"permissions": {"deny": ["Read(/keys/**)", "Read(//etc/x)"]}}'
    for folder, keys in [(host.home, "~/.claude/keys"), (host.workspace, "./keys")]:
        path = host.put(folder / ".claude/settings.json", text)
        policy = fwctl("import", path, env={"HOME": host.home}).check().stdout
        assert meaning(policy) == {"hide": f"{keys} /etc/x"}


def fetch(name):
    return "--", "curl", "-sSf", f"https://{name}/"


def test_init_shows_a_found_file_and_carries_it_only_when_it_is_named(fwctl, host):
    host.put(".env", "secret")
    host.put(".claude/settings.json", '{"permissions": {"deny": ["Read(./.env)", '
             '"Read(~/.ssh/**)", "Edit(/absent/**)"]}, "sandbox": '
             f'{{"network": {{"allowedDomains": ["{ALLOWED.name}"]}}}}}}')
    offer = fwctl("init").check().stderr
    assert f"+ network.allow: {ALLOWED.name}" in offer
    assert fwctl("explain", ALLOWED.name).status == 1

    fwctl(*re.search("to carry it over: fwctl (.*)", offer)[1].split()).check()
    fwctl.run(*fetch(ALLOWED.name)).check()
    assert fwctl.run("cat", ".env").stdout == ""


def test_init_takes_every_format_at_once(fwctl, host):
    fwctl("init", *(f"--import={host.put(name, seed(name))}" for name in SAMPLES)).check()
    effective = fwctl("check", "--effective").check().stdout
    items = {item for lists, _ in SAMPLES.values() for text in lists.values()
             for item in text.split()}
    assert {item for item in items if f'"{item}"' not in effective} == {
        "github", "github-ssh", "pypi"}


def test_a_deny_file_is_enforced_explained_and_trusted_with_its_policy(fwctl, host):
    host.put("fwctl.yaml", "network: {allow_files: [both.txt], deny_files: [hosts]}")
    host.put("both.txt", f'"{ALLOWED.name}", \'{OTHER.name}\',\n')
    filler = "".join(f"0.0.0.0 ad{i}.example\n" for i in range(100_000))
    host.put("hosts", f"{seed('hosts')}0.0.0.0 x.example {OTHER.name}\n{filler}")
    fwctl("trust").check()
    assert "100005 deny rules" in fwctl("check").check().stdout
    assert "hosts:10" in fwctl("explain", OTHER.name).stdout
    assert fwctl.run(*fetch(OTHER.name)).status == 6

    host.put("hosts", "")
    assert fwctl.run("true").status == 125
    fwctl("trust").check()
    fwctl.run(*fetch(OTHER.name)).check()
    assert "network.deny" in fwctl("trust", "--deny-file", "both.txt").check().stdout


@pytest.mark.parametrize("flag", ["--allow-file", "--deny-file"])
@pytest.mark.parametrize("text", [
    "a.example,db:5432,,\n", '"a.example";"db:5432"', "a.example\tdb:5432",
    "'a.example, db:5432' \n\"# note\"\n", "a.example; db:5432;"])
def test_cells_and_quotes_make_no_difference(fwctl, host, flag, text):
    plain = fwctl("check", "--effective", flag, host.put("plain", "a.example\ndb:5432\n")).check()
    assert fwctl("check", "--effective", flag, host.put("list", text)).stdout == plain.stdout


@pytest.mark.parametrize("flag", ["--allow-file", "--deny-file"])
def test_every_bad_line_is_reported(fwctl, host, flag):
    host.put("list", "Domain,\na.example\n.b.example\nc.example, docs\n192.0.2.1 d.example\n"
             "; e.example\n\"f.example\ndb\nvalues,\n")
    result = fwctl("check", flag, "list")
    assert result.status == 2
    assert re.findall(r"^fwctl: list:(\d+:\d+): ", result.stderr, re.M) == [
        "1:1", "3:1", "4:12", "5:1", "6:1", "7:1", "9:1"]
    assert "(7 bad lines: 1, 3, 4, 5, 6, 7, 9)" in result.stderr


@pytest.mark.parametrize("text", ["", "\ufeff\r\n", "# Blocked\n127.0.0.1 localhost\n"])
def test_a_deny_file_with_no_entries_is_warned_of(fwctl, host, text):
    flags = ["--deny-file", host.put("full", "a.example"), "--deny-file", "list"]
    host.put("list", text)
    for result in (fwctl("check", *flags), fwctl.run(*flags, "--", "true")):
        assert re.findall(r"deny file (.*) has no entries", result.check().stderr) == ['"list"']


def test_an_edit_warns_once_of_each_file_though_it_loads_them_often(fwctl, host):
    for name in "ab":
        host.put(name, "")
    host.put("fwctl.yaml", "network: {deny_files: [a, b]}")
    fwctl("trust", "--yes").check()
    said = fwctl("allow", "a.example").check().stderr
    assert re.findall(r'(.)" has no entries', said) == ["a", "b"]


def test_a_lone_heading_does_not_stop_an_allow_file(fwctl, host):
    host.put("list", "host\na.example\n")
    allowed = fwctl("explain", "--allow-file", "list", "host").check()
    assert "warning: list:1:1: " in allowed.stderr and "heading" in allowed.stderr
    assert fwctl("check", "--deny-file", "list").status == 2
    host.put("list", "host.\na.example\n")
    assert "heading" not in fwctl("explain", "--allow-file", "list", "host").check().stderr
