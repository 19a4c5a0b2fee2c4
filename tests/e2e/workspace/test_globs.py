"""Globs in `hide` and `protect`."""

import json

import pytest

FILES = [".env", ".env.local", ".env.example", "a.key", "b.key", "src/.env", "src/deep/c.key",
         "secrets/one", "secrets/sub/two", "src/secrets/three", "app/[id]/page", "app/i/page"]


@pytest.fixture
def files(host):
    for name in FILES:
        host.put(name, "content\n")


def policy(host, name="policy.yaml", **filesystem):
    text = json.dumps({"version": 1, "filesystem": filesystem})
    return "--policy", host.put(host.scratch / name, text)


def failing(sh, test, *flags):
    """Those of FILES for which a test of "$f" fails inside."""
    return sh(f"set -f; for f in {' '.join(FILES)}; do {test} || echo $f; done",
              *flags).check().stdout.split()


CASES = [
    (["*.key"], ["a.key", "b.key", "src/deep/c.key"]),
    (["./*.key"], ["a.key", "b.key"]),
    ([".env"], [".env"]),
    ([".env*", "!.env.example"], [".env", ".env.local", "src/.env"]),
    (["*.key", "![ab].key", "b*"], ["b.key", "src/deep/c.key"]),
    (["a.key", "*.key", "!*.key"], ["a.key"]),
    (["*.key", "!src/deep/c.key"], ["a.key", "b.key"]),
    (["secrets/**"], ["secrets/one", "secrets/sub/two"]),
    (["secrets/*", "!sub/"], ["secrets/one"]),
    (["**/secrets/"], ["secrets/one", "secrets/sub/two", "src/secrets/three"]),
    (["src/*/?.key"], ["src/deep/c.key"]),
    (["app/[id]/page"], ["app/[id]/page"]),
    (["app/[hi]/page"], ["app/i/page"]),
    ([r"app/\[id]/*"], ["app/[id]/page"]),
]


@pytest.mark.parametrize("entries, matches", CASES)
def test_each_match_is_hidden_and_nothing_else(sh, host, files, entries, matches):
    assert failing(sh, "test -s $f", *policy(host, hide=entries)) == matches


@pytest.mark.parametrize("mode", ["write", "overlay", "review"])
@pytest.mark.parametrize("entries, matches", [CASES[0], CASES[3], CASES[7]])
def test_each_match_is_protected_and_nothing_else(sh, host, files, mode, entries, matches):
    assert failing(sh, "echo more >>$f", *policy(host, protect=entries, workspace=mode)) == matches


def test_a_glob_may_start_at_a_home_with_a_wildcard_in_its_name(sh, host):
    home = host.scratch / "ho[m]e"
    for name in "a.pem", "b.txt", "sub/c.pem":
        host.put(home / "x" / name, name + "\n")
    shown = sh("cd ~/x; cat a.pem b.txt sub/c.pem", "--read", "~/x", "--hide", "~/x/*.pem",
               env={"HOME": str(home)})
    assert shown.check().stdout == "b.txt\nsub/c.pem\n"


def test_an_exception_takes_nothing_from_another_layer(sh, host, files):
    result = sh("cat a.key", *policy(host, hide=["*.key"]), "--hide", "*.pem", "--hide", "!a.key")
    assert result.check().stdout == ""
    assert sh("cat a.key", "--hide", "*.key", "--hide", "!a.key").check().stdout == "content\n"


def test_the_effective_policy_hides_the_same(fwctl, sh, host, files):
    flags = [*policy(host, hide=["a.*"]), *policy(host, "more.yaml", hide=["*.key", "![ab].key"])]
    text = fwctl("check", "--effective", *flags).check().stdout
    again = "--policy", host.put(host.scratch / "effective.yaml", text)
    assert fwctl("check", "--effective", *again).check().stdout == text
    for given in flags, again:
        assert failing(sh, "test -s $f", *given) == ["a.key", "src/deep/c.key"]


@pytest.mark.parametrize("keys, notice", [
    ({"protect": ["*.pem"]}, "not protecting *.pem: it matches nothing"),
    ({"hide": ["absent/*"]}, "not hiding absent/*: it matches nothing"),
    ({"hide": ["$UNSET/*"]}, "not hiding $UNSET/*: a variable in it has no value"),
    ({"hide": ["a[b"]}, "not hiding a[b: it does not exist"),
    ({"hide": ["secrets", "!secrets/one"]}, "not heeding !secrets/one"),
])
def test_an_entry_with_no_effect_is_reported(sh, host, files, keys, notice):
    assert notice in sh("true", *policy(host, **keys)).check().stderr


def test_other_names_of_each_match_are_hidden(sh, outside, files):
    outside("ln a.key one; ln b.key src/two; ln -s secrets/one link.key").check()
    assert sh("cat one src/two secrets/one", "--hide", "*.key").check().stdout == ""


def test_gits_own_files_are_not_matched(sh, outside, files):
    outside("git init -q; git commit -qm first --allow-empty; git branch new.key").check()
    sh("git rev-parse --verify new.key", "--hide", "*.key").check()


@pytest.mark.parametrize("mode", ["write", "review"])
def test_a_new_match_of_a_protected_glob_is_reported(sh, host, files, mode):
    result = sh("mkdir new; touch new/d.key spared.key other",
                *policy(host, protect=["*.key", "!spared.key"], workspace=mode)).check()
    assert result.log.records(event="end")[0]["appeared"] == [f"{host.workspace}/new/d.key"]
    assert "new/d.key appeared" in result.stderr


def test_new_matches_cannot_pass_unseen(sh, host):
    flags = policy(host, protect=["*.key"])
    assert "and 10 more" in sh("touch $(seq -f %g.key 60)", *flags).check().stderr
    assert "shut was closed" in sh("mkdir shut; touch shut/a.key; chmod 0 shut", *flags).stderr


def test_a_file_named_as_the_glob_is_reported_when_made_and_when_met(sh, host, files):
    assert "*.key appeared" in sh("touch '*.key'", "--hide", "*.key").check().stderr
    host.put("*.key", "content\n")
    assert "hiding only the file that is named *.key" in sh("true", "--hide", "*.key").stderr


@pytest.mark.parametrize("key", ["hide", "protect"])
@pytest.mark.parametrize("mode", [0o000, 0o300, 0o600])
def test_a_closed_folder_stops_the_start_if_a_glob_reaches_it(sh, host, files, key, mode):
    (host.workspace / "src/deep").chmod(mode)
    refused = sh("echo ran", *policy(host, **{key: ["*.key"]}))
    assert (refused.status, refused.stdout) == (125, "")
    assert "src/deep" in refused.stderr and "chmod u+rx" in refused.stderr
    sh("true", *policy(host, **{key: ["./*.key", "secrets/**"]})).check()


def test_anothers_folder_that_cannot_be_listed_is_hidden_whole(sh, host):
    host.shell(f"cd {host.workspace}; mkdir -m 711 theirs; echo content >theirs/a.key")
    result = sh("cat theirs/a.key", "--hide", "*.key")
    assert result.stdout == "" and "hiding all of" in result.stderr
    assert sh("cat theirs/a.key").stdout == "content\n"


@pytest.mark.slow
def test_thousands_of_matches_are_covered(sh, host, outside):
    outside("seq 3000 | while read n; do echo x >$n.key; echo x >$n.cfg; done").check()
    result = sh("cat *.key; find . -name '*.cfg' -writable",
                *policy(host, hide=["*.key"], protect=["*.cfg"]))
    assert result.check().stdout == ""
