"""The keys by which a preset suits a sandbox to its agent: filesystem.files, a secret's prefix."""

import json

import pytest

from lab.fwctl import allowing
from lab.origin import PORT, Origin
from lab.plan import ALLOWED, ROOT, TESTER


def adding(files, **keys):
    return {"filesystem": {"files": files, **keys}}


def secret(**keys):
    return {"secrets": [{"env": "KEY", "hosts": [ALLOWED.name], **keys}]}


@pytest.mark.parametrize("user", [TESTER, ROOT], ids=["user", "root"])
def test_files_are_added_beside_the_machines_own(fwctl, host, user):
    host.write("/etc/tool/own.conf", "own\n")
    host.shell("install -m 600 /etc/tool/own.conf /etc/tool/private.conf")
    policy = adding({"/etc/tool/own.conf": "lost\n", "/etc/tool/more.d/a.conf": "a=1\n",
                     "/etc/new/b.conf": "b\n"})
    script = "cd /etc; cat tool/*.conf tool/*/* new/*; echo >new/b.conf"
    result = fwctl.run("--", "sh", "-c", script, policy=policy, user=user)
    assert result.stdout == "own\na=1\nb\n" and "Read-only" in result.stderr
    assert "not adding /etc/tool/own.conf" in result.stderr
    assert not host.path("/etc/new").exists() and not host.path("/etc/tool/more.d").exists()


def test_a_file_behind_a_link_is_left_out_with_a_notice(fwctl, host):
    host.shell("ln -s /usr/share /etc/tool")
    result = fwctl.run("--", "test", "!", "-e", "/etc/tool/a", policy=adding({"/etc/tool/a": ""}))
    assert "not adding /etc/tool/a" in result.check().stderr


def test_a_file_in_the_home_gives_way_to_a_kept_or_a_copied_one(fwctl, host):
    def read(**keys):
        policy = adding({"~/.tool/rc": "first\n"}, home="kept", **keys)
        return fwctl.run("--", "sh", "-c", "cat ~/.tool/rc; echo more >>~/.tool/rc",
                         policy=policy).check().stdout

    host.put(host.home / ".tool/rc", "mine\n")
    assert read() == "first\n"
    assert read() == "first\nmore\n"
    assert read(copy=["~/.tool/rc"]) == "mine\n"


def test_up_refuses_files_that_it_cannot_add(fences, host):
    policy = host.put("policy.yaml", json.dumps(adding({"/etc/a": ""})))
    result = fences.as_root("up", "--policy", policy, "--user", "tester", "--", "true")
    assert result.status != 0 and "filesystem.files" in result.stderr


def test_a_placeholder_with_a_prefix_is_replaced_whole(fwctl, internet):
    origin = Origin(internet)
    script = f'echo $KEY; curl -fo page -H "Authorization: $KEY" https://{ALLOWED.name}:{PORT}'
    result = fwctl.run("--", "sh", "-c", script, env={"KEY": "pat_real"},
                       policy=allowing(f"{ALLOWED.name}:{PORT}", **secret(prefix="pat_")))
    assert result.check().stdout == "pat_fwctl-placeholder-KEY\n"
    assert origin.requests[0].values("authorization") == ["pat_real"]


@pytest.mark.parametrize("policy, message", [
    *[(adding({path: ""}), "does not name a file in /etc or the home")
      for path in ["/usr/a", "a", "/etc/", "/etc/a/", "/etc//a", "~/../a", "/etc/a=b"]],
    (adding({"/etc/a": ["b"]}), "needs text"),
    (secret(prefix="a b"), "a prefix is up to 32"),
    (secret(prefix="a" * 33), "a prefix is up to 32"),
    (allowing({"host": "a.example", "fallback": True}), "fallback is for one name"),
    (allowing({"host": "*.a.example", "methods": ["GET"], "fallback": True}), "fallback is for"),
])
def test_a_bad_value_is_refused(fwctl, host, policy, message):
    result = fwctl("check", host.put("policy.yaml", json.dumps(policy)))
    assert result.status != 0 and message in result.stderr


def test_the_effective_policy_keeps_these_keys(fwctl, host):
    text = fwctl("check", "--effective", "--use", "copilot-key", "--use", "codex", "--use", "go")
    assert all(part in text.check().stdout
               for part in ['prefix: "github_pat_"', "fallback: true", "/etc/codex/config.toml"])
    assert fwctl("check", "--effective", host.put("copy.yaml", text.stdout)).stdout == text.stdout
