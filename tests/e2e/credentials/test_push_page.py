"""docs/push.md, followed with real git; `init --push`; and git's set-up inside."""

import base64
import pathlib
import re
import shlex

import pytest

from lab.forge import HOME
from lab.fwctl import allowing
from lab.origin import PORT, Origin
from lab.plan import ALLOWED, GIT, TESTER

PAGE = pathlib.Path(__file__).parents[3] / "docs/push.md"
TOKEN = "made-up-token-0123456789abcdef"
FORGE, REPO = ALLOWED.name, "git/project"
RULE = {"host": f"{FORGE}:443", "git": {"repos": [REPO], "push": ["agent/**"]}}


@pytest.fixture(autouse=True)
def no_client_is_set_up(host):
    host.shell("cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip")


@pytest.fixture
def gh(host):
    """The environment of a user whose gh is logged in to the forge."""
    host.put(host.home / "bin/gh", f'#!/bin/sh\ntest "$1 $2" = "auth token" && echo {TOKEN}\n',
             0o755)
    host.put(host.home / ".config/gh/hosts.yml", f"{FORGE}:\n    user: tester\n")
    return {"PATH": f"{host.home}/bin:/usr/bin:/bin", "HOME": str(host.home)}


@pytest.fixture
def at_forge(internet):
    def git(*words):
        return internet.run("git", "-C", f"{HOME}/project.git", *words, user=GIT).check().stdout

    yield git
    git("update-ref", "-d", "refs/heads/agent/x")


def remotes(host, **urls):
    host.put(".git/config", "".join(f'[remote "{name}"]\n\turl = {url}\n'
                                    for name, url in urls.items()))


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL)


def test_the_page_leads_to_a_push_of_one_branch_alone(fwctl, host, gh, at_forge):
    host.shell('git clone -q "https://$1/$2.git" .; git remote set-url origin "git@$1:$2.git"\n'
               "git -c user.name=T -c user.email=t@host.example commit -q --allow-empty -m Work",
               FORGE, REPO, user=TESTER, cwd=host.workspace)
    settings = (host.workspace / ".git/config").read_text()
    main = at_forge("rev-parse", "main")

    init, pushed, refused, log = [fwctl(*shlex.split(line, comments=True)[1:], env=gh)
                                  for line in "".join(blocks("sh")).splitlines()]

    init.check()
    fwctl("check", "--strict", env=gh).check()
    pushed.check()
    assert at_forge("log", "-1", "--format=%s", "agent/x") == "Work\n"
    assert refused.status != 0 and "rejected] HEAD -> main" in refused.stderr
    assert at_forge("rev-parse", "main") == main
    assert "git-ref" in log.check().stdout and "refs/heads/main" in log.stdout
    assert "0 allowed, 1 denied" in fwctl("verify", env=gh).check().stdout
    assert (host.workspace / ".git/config").read_text() == settings


def test_init_writes_what_the_page_shows(fwctl, host, gh):
    remotes(host, origin="git@github.com:acme/app.git")
    written = fwctl("init", "--push", env=gh).check().stdout
    assert set(blocks("yaml")[0].splitlines()) <= set(written.splitlines())
    fwctl("check", "--strict", env=gh).check()
    assert fwctl("explain", "github.com:22", env=gh).status == 1


def test_plain_init_only_offers_it(fwctl, host, gh):
    remotes(host, origin="https://github.com/acme/app")
    init = fwctl("init", env=gh).check()
    assert "acme/app" in init.stderr and "fwctl init --force --push" in init.stderr
    assert "TOKEN" not in init.stdout and "- github " in init.stdout


def test_other_remotes_and_hosts_are_no_way_round(fwctl, host, gh):
    remotes(host, upstream="https://github.com/acme/app/", origin="ssh://git@github.com/me/app")
    host.put("build.gradle", "")
    host.put("yarn.lock", '  resolved "https://codeload.github.com/a/b"\n'
                          '  resolved "git+ssh://git@github.com/a/c"\n')
    fwctl("init", "--push", env=gh).check()
    fwctl("check", "--strict", env=gh).check()
    fwctl("explain", "codeload.github.com", env=gh).check()
    shown = fwctl("explain", "github.com", env=gh).check().stdout
    assert "fetch me/app; push agent/**" in shown and "fetch acme/app; push nothing" in shown
    assert "gradle-distributions" in shown


def test_gh_is_not_asked_about_a_host_that_it_does_not_know(fwctl, host, gh):
    remotes(host, origin="git@other.example:acme/app.git")
    init = fwctl("init", "--push", env=gh).check()
    assert "command" not in init.stdout and "set GIT_TOKEN" in init.stderr
    fwctl("check", "--strict", env=gh).check()


@pytest.mark.parametrize("url", [
    None, "../app", "git@forge.example:**", "http://forge.example/a/b", "git@db.internal:a/b",
    "https://forge.example:9000/a/b", "git@192.0.2.1:a/b", "git@forge.example:a/../b",
    'git@forge.example:a\\"], push: [main'])
def test_a_remote_that_cannot_have_a_rule_is_refused(fwctl, host, url):
    remotes(host, **{"origin": url} if url else {})
    init = fwctl("init", "--push")
    assert init.status == 1 and "cannot apply --push" in init.stderr
    assert not (host.workspace / "fwctl.yaml").exists()
    assert "--push" not in fwctl("init").check().stderr


@pytest.mark.parametrize("files", [{}, {"home": "kept"}, {"bare_home": True}], ids=str)
def test_git_sends_the_token_with_no_set_up(fwctl, internet, files):
    origin = Origin(internet)
    policy = allowing({**RULE, "host": f"{FORGE}:{PORT}"}, filesystem=files,
                      secrets=[{"env": "TOKEN", "hosts": [FORGE]}])
    fwctl.run("--", "git", "ls-remote", f"git@{FORGE}:{REPO}", policy=policy, env={"TOKEN": TOKEN})
    login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    assert origin.requests[0].target.startswith(f"/{REPO}/info/refs")
    assert origin.requests[0].values("authorization") == [f"Basic {login}"]


def test_git_asks_for_no_password_when_the_token_is_refused(fwctl, internet):
    Origin(internet, answer=lambda _: ([("www-authenticate", 'Basic realm="git"')], [], 401))
    policy = allowing({**RULE, "host": f"{FORGE}:{PORT}"},
                      secrets=[{"env": "TOKEN", "hosts": [FORGE]}])
    said = fwctl.run("--", "git", "ls-remote", f"https://{FORGE}:{PORT}/{REPO}", policy=policy,
                     env={"TOKEN": TOKEN}).stderr
    assert "did not accept the secret TOKEN" in said and "Username" not in said


def test_a_login_in_the_url_does_not_have_the_secret_blamed(fwctl, internet):
    kind = "application/x-git-upload-pack-advertisement"
    Origin(internet, answer=lambda _: ([("content-type", kind)],
                                       [b"001e# service=git-upload-pack\n00000000"], 200))
    policy = allowing({**RULE, "host": f"{FORGE}:{PORT}"},
                      secrets=[{"env": "TOKEN", "hosts": [FORGE]}])
    result = fwctl.run("--", "git", "ls-remote", f"https://me:pw@{FORGE}:{PORT}/{REPO}",
                       policy=policy, env={"TOKEN": TOKEN})
    assert "secret" not in result.check().stderr


def test_ssh_remotes_go_over_https_unless_ssh_is_allowed(fwctl, host):
    own = f"ssh://forgejo@{FORGE}:2222/a/b"
    host.shell('git init -q; git remote add origin "$1"', own, user=TESTER, cwd=host.workspace)
    host.put(host.home / ".gitconfig", f'[url "git@{FORGE}:"]\n\tinsteadOf = short:\n')
    urls = [f"git@{FORGE}:a/b", f"ssh://git@{FORGE}/a/b", f"ssh://git@{FORGE}:22/a/b", "short:a/b",
            own, "git@other.example:a/b"]

    def rewritten(*rules):
        return fwctl.run("--", "sh", "-c", 'for url; do git ls-remote --get-url "$url"; done', "-",
                         *urls, policy=allowing(RULE, *rules)).check().stdout.split()

    assert rewritten() == [f"https://{FORGE}/a/b"] * 5 + urls[5:]
    assert rewritten(f"{FORGE}:22", f"{FORGE}:2222") == [*urls[:3], urls[0], *urls[4:]]
