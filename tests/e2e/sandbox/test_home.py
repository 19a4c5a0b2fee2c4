"""filesystem.copy and per_project; the user's name, terminal and company roots."""

import json
import re

import pytest

from lab.fwctl import allowing
from lab.plan import ALLOWED, TESTER

TOKEN = "planted-secret"
KEPT = ["--home", "kept"]
HOMES = pytest.mark.parametrize("home", [[], KEPT], ids=["ephemeral", "kept"])


@pytest.fixture
def sh(fwctl):
    def run(script, *flags, files=None, **options):
        return fwctl.run(*flags, "--", "sh", "-c", script, policy={"filesystem": files or {}},
                         **options)
    return run


def state(host):
    return host.home / ".local/state/fwctl"


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@HOMES
def test_a_copy_is_private_and_fresh(sh, host, home):
    real = host.put(host.home / "dotfiles/rc", "mine\n")
    host.put(host.home / "dotfiles/skills/a/run", "#!/bin/sh\necho skill\n").chmod(0o755)
    (host.home / ".rc").symlink_to("dotfiles/rc")
    (host.home / ".skills").symlink_to("dotfiles/skills")
    (host.home / "dotfiles/skills/up").symlink_to("..")
    for _ in range(2):
        result = sh("set -e; cd; cat .rc; .skills/a/run; ls .skills; echo more >>.rc; "
                    "echo new >new; mv new .rc; cat .rc; rm -r .skills/a; touch .skills/b",
                    *home, "--copy", "~/.rc", "--copy", "~/.skills").check()
        assert (result.stdout, result.stderr) == ("mine\nskill\na\nnew\n", "")
    assert real.read_text() == "mine\n"
    assert sh("ls -A ~", *home).stdout.split() in ([], [host.workspace.name])


def test_a_kept_homes_own_files_come_back(sh, host):
    sh("mkdir -p ~/.a/skills; cd ~/.a; echo kept | tee settings skills/old skills/both",
       *KEPT).check()
    for name in "settings", "skills/new", "skills/both":
        host.put(host.home / ".a" / name, "real\n")
    result = sh("cd ~/.a; cat settings settings.kept skills/new skills/old skills/both; "
                "sed -i s/real/changed/ settings", *KEPT,
                files={"copy": ["~/.a/settings", "~/.a/skills"]}).check()
    assert result.stdout.split() == ["real", "kept", "real", "kept", "real"]
    assert "settings.kept" in result.stderr and "homes/kept/.a/skills/both" in result.stderr
    assert sh("cd ~/.a; grep -r . | sort", *KEPT).stdout.split() == [
        "settings:kept", "skills/both:kept", "skills/old:kept"]


def test_a_grant_leaves_nothing_in_a_kept_home(sh, host):
    host.put(host.home / ".a/b/notes", "notes\n")
    assert sh("cat ~/.a/b/notes; echo login >~/.a/login", *KEPT, "--read",
              "~/.a/b/notes").stdout == "notes\n"
    assert names(state(host) / "homes/kept") == [".a", ".a/login"]


@pytest.mark.parametrize("hidden", ["~/.a/b/private", "~/.a/**/priv*", "~/.a/b", "~/other"])
def test_hide_wins_over_copy(sh, host, hidden):
    host.put(host.home / ".a/shown", "shown\n")
    (host.home / "other").hardlink_to(host.put(host.home / ".a/b/private", TOKEN))
    result = sh("grep -rh . ~/.a", "--copy", "~/.a", "--hide", hidden)
    assert (result.stdout, result.stderr) == ("shown\n", "")


def test_what_cannot_be_copied_is_refused(sh, host):
    with host.put(host.home / "large", "").open("w") as file:
        file.truncate(65 << 20)
    for path, words in ("~/large", "64 MiB"), ("/etc/hosts", "the home"), ("~/..", "the home"):
        result = sh("echo ran", "--copy", path)
        assert result.stdout == "" and words in result.stderr
    assert "not copying" in sh("true", "--copy", "~/absent").check().stderr


def test_only_the_user_can_name_a_credential(fwctl, sh, host):
    settings = host.put(host.home / ".a/settings.json", json.dumps({"env": {"ANY": TOKEN}}))
    login = host.put(host.home / ".a/auth.json", TOKEN + "\n")
    host.put(host.home / ".a/notes.md", "notes\n")
    result = sh("ls ~/.a", "--copy", "~/.a")
    assert result.stdout.split() == ["notes.md", "settings.json"]
    assert f"--copy {login}" in result.stderr

    host.put("fwctl.yaml", "filesystem: {copy: [~/.a, ~/.a/auth.json, ~/.absent]}\n")
    fwctl("trust").check()
    result = fwctl("run", "--", "sh", "-c", "ls ~/.a")
    assert result.stdout == "notes.md\n"
    assert f"--copy {settings}" in result.stderr and "absent" not in result.stderr
    result = fwctl("run", "--copy", str(settings), "--", "sh", "-c", "ls ~/.a")
    assert result.stdout.split() == ["notes.md", "settings.json"]


PER_PROJECT = {"per_project": ["~/.a/history/", "~/.a/prompts.jsonl"]}
READ = "cat ~/.a/history/* ~/.a/prompts.jsonl"


@HOMES
def test_each_project_has_its_own(sh, host, home):
    other = host.put(host.scratch / "other/file", "").parent
    sh(f"git init -q . && git -c user.name=a -c user.email=a@example commit -qm a --allow-empty && "
       f"git worktree add -q {other}/tree && echo one | tee ~/.a/history/1 >>~/.a/prompts.jsonl",
       *home, "--write", str(other), files=PER_PROJECT).check()
    sub = host.put("sub/file", "").parent
    for cwd, seen in (sub, "one\none\n"), (other / "tree", "one\none\n"), (other, ""):
        assert sh(READ, *home, files=PER_PROJECT, cwd=cwd).stdout == seen


def test_shared_history_is_moved_out_of_a_kept_home(sh, host):
    sh("mkdir -p ~/.a/history; cd ~/.a; echo old | tee history/1 prompts.jsonl; echo in >login",
       *KEPT).check()
    result = sh("grep -rh . ~/.a", *KEPT, files=PER_PROJECT)
    moved = state(host) / "earlier/kept/1/.a"
    assert result.stdout == "in\n" and f"{moved}/history" in result.stderr
    assert (moved / "history/1").read_text() == (moved / "prompts.jsonl").read_text() == "old\n"
    assert names(state(host) / "homes/kept") == [".a", ".a/login"]


def test_a_projects_earlier_history_returns_to_it(sh, host):
    own = re.sub("[^A-Za-z0-9]", "-", str(host.workspace))
    sh(f"mkdir -p ~/.a/history; cd ~/.a/history; mkdir ./{own} ./-other", *KEPT).check()
    other = host.put(host.scratch / "other/file", "").parent
    assert sh("ls ~/.a/history", *KEPT, files=PER_PROJECT, cwd=other).stdout == ""
    assert sh("ls ~/.a/history", *KEPT, files=PER_PROJECT).stdout == own + "\n"


def test_history_is_never_moved_through_a_workloads_link(sh, host):
    sh(f"ln -s {host.scratch} ~/.a", *KEPT).check()
    sh("true", *KEPT, files={"per_project": ["~/.a/"]}).check()
    sh("mkdir -p ~/.a/planted; touch ~/.a/planted/b; chmod 555 ~/.a/planted", *KEPT).check()
    sh("true", *KEPT, files={"per_project": ["~/.a/planted/"]}).check()
    assert not (host.scratch / "planted").exists()
    assert (state(host) / "earlier/kept/2/.a/planted/b").exists()


def test_a_workloads_link_in_a_mount_points_place_stays(sh, host):
    host.put(host.home / ".a/rc", "mine\n")
    sh("mv ~/.a ~/b; ln -s b ~/.a", *KEPT, "--copy", "~/.a/rc").check()
    assert (state(host) / "homes/kept/.a").is_symlink()


def test_long_settings_stop_no_start(sh, host):
    long = "a" * 3900
    host.put(host.home / ".gitconfig",
             f'[user]\nsigningKey = {long}z\n[url "{long}"]\ninsteadOf = https://a.example/\n')
    sh(f"""printf '[user]\\n\\tname = "{long}' >~/.gitconfig""", *KEPT).check()
    sh("true", *KEPT).check()


def test_prune_removes_a_projects_files(fwctl, sh, host):
    sandbox = fwctl.sandbox(*KEPT, policy={"filesystem": PER_PROJECT})
    assert "end it first" in fwctl("prune", "--project", ".").stderr
    sandbox.stop()
    for flags in ["--project", "."], KEPT:
        sh("echo one >~/.a/history/1", *KEPT, files=PER_PROJECT).check()
        fwctl("prune", *flags, "--dry-run").check()
        assert sh(READ, *KEPT, files=PER_PROJECT).stdout == "one\n"
        fwctl("prune", *flags).check()
        assert sh(READ, *KEPT, files=PER_PROJECT).stdout == ""
    assert "nothing is kept" in fwctl("prune", "--project", "/usr").stderr


def test_status_names_a_project_that_fills_the_disk(fwctl, sh, host):
    disk = host.put(host.scratch / "disk/file", "").parent
    host.shell(f"mount -t tmpfs -o size=4m,uid={TESTER.uid},mode=700 none {disk}")
    env = {"XDG_STATE_HOME": str(disk)}
    sh("head -c 3M /dev/zero >~/.a/history/1", files=PER_PROJECT, env=env).check()
    assert f"`fwctl prune --project {host.workspace}`" in fwctl("status", env=env).stderr


def test_two_sandboxes_have_a_copy_each(fwctl, sh, host):
    sh("echo kept >~/.rc", *KEPT).check()
    rc = host.put(host.home / ".rc", "real\n")
    first = fwctl.sandbox(*KEPT, "--copy", "~/.rc")
    first.run("sh", "-c", "echo first >>~/.rc").check()
    assert sh("echo second >>~/.rc; cat ~/.rc", *KEPT, "--copy", "~/.rc").stdout == "real\nsecond\n"
    assert first.run("cat", str(rc)).stdout == "real\nfirst\n"
    assert sh("cat ~/.rc; echo third >>~/.rc", *KEPT).stdout == "kept\n"
    first.stop()
    assert (state(host) / "homes/kept/.rc").read_text() == "kept\nthird\n"


def test_the_next_start_tidies_up_after_a_killed_one(fwctl, sh, host):
    sh("echo kept >~/.rc", *KEPT).check()
    host.put(host.home / ".rc", "real\n")
    process = fwctl.start(*KEPT, "--copy", "~/.rc", "--", "sleep", "infinity")
    process.log.wait_for(event="start")
    process.popen.kill()
    process.wait()
    assert sh("cat ~/.rc*", *KEPT).stdout == "kept\n"


@pytest.mark.tools
def test_a_user_that_only_nss_knows_has_a_name(sh, host):
    user = {"userName": "ann", "realName": "Ann A", "uid": TESTER.uid, "gid": TESTER.uid}
    group = {"groupName": "staffers", "gid": TESTER.uid}
    host.shell("""sed -i "/:$1:/d" /etc/passwd /etc/group; mkdir -p /run/userdb; cd /run/userdb
                  printf '%s: files systemd\\n' passwd group >/etc/nsswitch.conf
                  echo "$2" | tee ann.user >$1.user; echo "$3" | tee staffers.group >$1.group""",
               TESTER.uid, json.dumps(user), json.dumps(group))
    result = sh("whoami; id -gn; echo $USER $LOGNAME; getent passwd ann | cut -d: -f5,6",
                env={"HOME": str(host.home)})
    assert result.stdout == f"ann\nstaffers\nann ann\nAnn A:{host.home}\n"


@pytest.mark.parametrize("variable", [None, "TERMINFO", "TERMINFO_DIRS"])
def test_the_terminal_has_its_entry(sh, host, variable):
    folder = host.home / ("entries" if variable else ".terminfo")
    host.run("tic", "-o", folder, "-", input="odd|an odd one,\n\tcolors#77,\n", user=TESTER).check()
    env = {"TERM": "odd"} | ({variable: str(folder)} if variable else {})
    assert sh("tput colors", env=env).stdout == "77\n"


@pytest.mark.parametrize("inspect", [False, True], ids=["relayed", "inspected"])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"])
def test_a_company_root_is_trusted_and_its_key_stays_outside(fwctl, host, internet, variable,
                                                             inspect):
    key = f"-----BEGIN PRIVATE KEY-----\n{TOKEN}\n-----END PRIVATE KEY-----\n"
    root = host.put(host.home / "roots/company.pem",
                    key + internet.authority.certificate.read_text())
    host.shell('ln -s "$1" "${1%/*}/$(openssl x509 -noout -hash -in "$1").0"', root)
    host.shell("rm -rf /etc/ssl/certs/*; : >/etc/ssl/certs/ca-certificates.crt")
    fetch = ["/usr/bin/python3", "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1])",
             f"https://{ALLOWED.name}/"]
    if variable == "CURL_CA_BUNDLE":
        fetch = ["curl", "-fsS", fetch[-1]]
    policy = allowing({"host": ALLOWED.name, "inspect": inspect})
    assert fwctl.run("--", *fetch, policy=policy).status != 0
    sandbox = fwctl.sandbox(policy=policy, env={
        variable: str(root.parent if variable == "SSL_CERT_DIR" else root)})
    sandbox.run(*fetch).check()
    assert sandbox.run("grep", "-rls", TOKEN, "/run", "/etc/ssl", str(host.home)).stdout == ""


def test_a_cloned_skills_link_brings_no_file_of_the_users(sh, host):
    host.shell("""mkdir -p .claude/.git .claude/skills clone/.git clone/skill mine
        echo a | tee notes clone/common mine/skill
        ln -s ../../clone/skill ../../mine .claude/skills
        ln -s ../common ../../notes clone/skill""", user=TESTER, cwd=host.home)
    result = sh("cd ~/.claude/skills; ls -d */*", "--use", "claude-code").check()
    assert result.stdout.split() == ["mine/skill", "skill/common"]
    assert "notes: it is a link out of a clone" in result.stderr
    assert sh("ls ~/clone/skill", "--copy", "~/clone").check().stdout == "common\n"
