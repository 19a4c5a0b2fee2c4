"""Which policy applies, and why a project's own needs `fwctl trust`."""

import os
import pathlib
import shutil

import pytest

from lab import entrances
from lab.plan import ALLOWED, OTHER, TESTER
from lab.waiting import wait_until

POLICY = f"network: {{allow: [{ALLOWED.name}]}}\n"
WIDER = f"network: {{allow: [{ALLOWED.name}, {OTHER.name}]}}\n"


def fetch(name):
    return "curl", "-sSf", f"https://{name}/"


def test_a_found_policy_shows_its_grants_and_stops_until_it_is_trusted(fwctl, host):
    host.put("fwctl.yaml", POLICY)
    refused = fwctl.run("echo", "ran")
    assert (refused.status, refused.stdout) == (125, "")
    assert f"+ network.allow: {ALLOWED.name}" in refused.stderr
    assert "fwctl trust" in refused.stderr

    assert f"+ network.allow: {ALLOWED.name}" in fwctl("trust").check().stdout
    fwctl.run(*fetch(ALLOWED.name), cwd=host.put("deep/er/file", "").parent).check()
    fwctl("trust", "--revoke").check()
    assert fwctl.run("true").status == 125


@pytest.mark.parametrize("changed", ["fwctl.yaml", "team.yaml", "names.txt"])
def test_a_change_to_any_included_file_ends_the_trust(fwctl, host, changed):
    files = {"fwctl.yaml": "use: [./team.yaml]\n", "names.txt": "",
             "team.yaml": "network: {allow_files: [names.txt]}\n"}
    for name, text in files.items():
        host.put(name, text)
    fwctl("trust").check()
    fwctl.run("true").check()
    host.put(changed, files[changed] + "# a comment\n")
    assert fwctl.run("true").status == 125


def test_trust_shows_only_what_changed_and_forgets_the_old_content(fwctl, host):
    host.put("fwctl.yaml", WIDER)
    fwctl("trust").check()
    host.put("fwctl.yaml", POLICY)
    assert fwctl("trust").stdout.splitlines()[1:] == [f"  - network.allow: {OTHER.name}"]
    host.put("fwctl.yaml", WIDER)
    assert fwctl.run("true").status == 125


def test_trust_holds_for_a_linked_worktree_but_not_for_a_copy(fwctl, host):
    host.put("fwctl.yaml", POLICY)
    script = ("git init -q && git add . && git -c user.name=t -c user.email=t@example commit -qm x"
              " && git worktree add -q $1/linked && cp -r $1/linked $1/copy")
    host.run("sh", "-c", script, "sh", host.scratch, user=TESTER, cwd=host.workspace).check()
    fwctl("trust").check()
    assert fwctl.run("true", cwd=host.scratch / "linked").status == 0
    assert "not trusted" in fwctl.run("true", cwd=host.scratch / "copy").stderr


def test_layers_add_up_and_a_named_policy_replaces_the_middle_two(fwctl, host):
    host.shell("mkdir /etc/fwctl; echo 'network: {allow: [system.example]}' >/etc/fwctl/fwctl.yaml")
    host.put(host.home / ".config/fwctl/fwctl.yaml", "network: {allow: [user.example]}")
    host.put("fwctl.yaml", "network: {allow: [project.example]}")
    named = host.put("named.yaml", "network: {allow: [named.example]}")
    fwctl("trust").check()

    def allowed(*flags):
        return [name for name in ("system", "user", "project", "named")
                if fwctl("explain", *flags, f"{name}.example").status == 0]

    assert allowed() == ["system", "user", "project"]
    assert allowed("--policy", named) == ["system", "named"]


def test_what_the_workload_writes_is_not_reloaded_until_it_is_trusted(fwctl):
    sandbox = fwctl.sandbox()
    sandbox.run("sh", "-c", 'printf %s "$0" >fwctl.yaml', POLICY).check()
    assert "not trusted" in fwctl("reload").stderr
    assert not entrances.by_sni(sandbox, ALLOWED.name)
    fwctl("trust").check()
    assert entrances.by_sni(sandbox, ALLOWED.name)


def test_a_workload_cannot_drop_deny_rules_by_removing_their_file(fwctl, host):
    host.put("fwctl.yaml", "")
    fwctl("trust").check()
    sandbox = fwctl.sandbox("--allow", ALLOWED.name)
    fwctl("deny", ALLOWED.name).check()
    with sandbox.gap_held_open():
        os.replace(host.put("draft", (host.workspace / "fwctl.yaml").read_text()),
                   host.workspace / "fwctl.yaml")
        sandbox.run("rm", "fwctl.yaml").check()
    assert "could have removed" in fwctl("reload").stderr
    assert not entrances.by_sni(sandbox, ALLOWED.name)


def test_a_workload_can_read_neither_the_key_nor_the_trust_records(fwctl, host):
    host.put("fwctl.yaml", "")
    fwctl("trust").check()
    script = "cat ~/.local/state/fwctl/keys/* ~/.local/state/fwctl/trust/*"
    assert fwctl.run("--read", "~", "sh", "-c", script).stdout == ""
    assert "PRIVATE KEY" in host.run("sh", "-c", script, env={"HOME": host.home}).stdout


def test_a_version_1_trust_record_still_holds(fwctl, host):
    sample = pathlib.Path(__file__).parents[2] / "samples/state-v1"
    shutil.copytree(sample / "project", host.path("/run/project"))
    assert fwctl.run("true", cwd="/run/project").status == 125
    for record in (sample / "trust").iterdir():
        host.put(host.home / ".local/state/fwctl/trust" / record.name, record.read_bytes())
    assert fwctl.run("true", cwd="/run/project").status == 0


def test_a_removed_policy_is_not_replaced_by_a_blank_one(fwctl, host):
    policy = host.put("fwctl.yaml", POLICY)
    fwctl("trust").check()
    policy.unlink()
    assert "is gone" in fwctl.run("true").stderr
    assert fwctl("allow", OTHER.name).status == 1
    assert not policy.exists()
    fwctl("trust", "--revoke", "fwctl.yaml").check()
    fwctl("allow", OTHER.name).check()


def test_a_long_list_of_hosts_hides_no_other_grant(fwctl, host):
    hosts = ", ".join(f"h{number}.example" for number in range(60))
    host.put("fwctl.yaml", f"{{network: {{allow: [{hosts}, '**']}}, filesystem: {{read: [~/a]}}}}")
    shown = fwctl.run("true").stderr
    assert all(words in shown for words in ("allow: **", "read: ~/a", "20 more single hosts"))


def test_the_remedy_works_for_a_named_policy_in_the_workspace(fwctl, host):
    host.put("named.yaml", "")
    sandbox = fwctl.sandbox("--policy", "named.yaml")
    fwctl("allow", ALLOWED.name, "--policy", "named.yaml").check()
    assert entrances.by_sni(sandbox, ALLOWED.name)

    with sandbox.gap_held_open():
        os.replace(host.put("draft", ""), host.workspace / "named.yaml")
        sandbox.run("sh", "-c", 'printf %s "$0" >named.yaml', WIDER).check()
    wait_until(lambda: sandbox.run("test", "-w", "named.yaml").status, "the mount to be back")
    assert "could have written" in fwctl("reload").stderr
    assert fwctl("allow", "third.example", "--policy", "named.yaml").status == 1
    assert not entrances.by_sni(sandbox, OTHER.name)


def test_a_planted_link_leads_no_edit_to_the_users_own_policy(fwctl, host):
    own = host.put(host.home / ".config/fwctl/fwctl.yaml", POLICY)
    fwctl.run("ln", "-s", own, "named.yaml").check()
    assert fwctl("allow", OTHER.name, "--policy", "named.yaml").status == 1
    assert own.read_text() == POLICY


def test_trust_shows_secrets_and_covers_the_roots(fwctl, host):
    pem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    roots = host.put("ca.pem", pem)
    host.put("fwctl.yaml", "network: {ca_file: ca.pem}\n"
                           "secrets: [{env: KEY, file: /keys/a, hosts: [a.example]}]\n")
    shown = fwctl("trust").check().stdout
    assert f"+ network.ca_file: {roots}" in shown
    assert '+ secrets: {env: "KEY", file: "/keys/a", hosts: ["a.example"]' in shown
    assert "untrusted" not in fwctl("check").check().stderr
    host.put("ca.pem", pem * 2)
    assert "untrusted" in fwctl("check").check().stderr
