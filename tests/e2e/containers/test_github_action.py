"""The steps of deploy/github-action/action.yml, run as GitHub documents that its runner does."""

import json
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from lab.docker import DEPLOY, REPOSITORY, TOOLS
from lab.fwctl import ALARMS, SANITIZER_OPTIONS, allowing
from lab.machine import PATH
from lab.plan import ALLOWED, OTHER, TESTER
from lab.web import page

ACTION = yaml.safe_load((DEPLOY / "github-action/action.yml").read_text())
TOKEN = "made-up-job-token"
FILES = ["GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY"]
COMMIT = "git add -A; git -c user.name=a -c user.email=a@b.example commit -qm a; git rev-parse HEAD"

# Both stand in for the real ones, which would read and change this machine's setting.
SYSCTL = '#!/bin/sh\necho "$RESTRICTED"\n'
SUDO = '#!/bin/sh\necho "$*" >>"$HOME/sudo"\n'


def fetch(site):
    return f"curl -sS https://{site.name}/"


class Job:
    """`base` is the commit that a pull request is against. Each run sets the rest anew."""

    def __init__(self, fwctl, host):
        self.host, self.program, self.base = host, fwctl.program, ""
        self.source, self.temp = host.scratch / "source", host.scratch / "temp"
        shutil.copytree(DEPLOY / "github-action", self.source / "deploy/github-action")
        for name, text in {"sysctl": SYSCTL, "sudo": SUDO}.items():
            host.put(host.scratch / "bin" / name, text, 0o755)
        self.env = SANITIZER_OPTIONS | {
            "PATH": f"{host.scratch}/bin:{PATH}", "HOME": host.home, "CI": "true",
            "RUNNER_OS": "Linux", "RUNNER_TEMP": self.temp, "RUNNER_ENVIRONMENT": "github-hosted",
            "GITHUB_JOB": "test", "GITHUB_SHA": "abc", "GITHUB_WORKSPACE": host.workspace,
            "GITHUB_ACTION_PATH": self.source / "deploy/github-action",
            "GITHUB_SERVER_URL": f"file://{host.workspace.parent}",
            "GITHUB_REPOSITORY": host.workspace.name, "ACTIONS_RUNTIME_TOKEN": TOKEN,
            **{name: self.temp / "_runner_file_commands" / name for name in FILES}}

    def shell(self, script):
        return self.host.shell(script, user=TESTER, cwd=self.host.workspace).strip()

    def start(self, run, **given):
        def expand(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda match: context[match[1]], text)

        given = {"run": run, "program": str(self.program),
                 **{name.replace("_", "-"): value for name, value in given.items()}}
        assert given.keys() <= ACTION["inputs"].keys()
        context = {"github.token": TOKEN, "github.event.pull_request.base.sha": self.base}
        context |= {f"inputs.{name}": given.get(name, expand(about.get("default", "")))
                    for name, about in ACTION["inputs"].items()}
        for name in FILES:
            self.host.put(self.env[name], "")
        step = ACTION["runs"]["steps"][0]
        assert step["shell"] == "bash" and "${{" not in step["run"]
        self.process = self.host.start(
            "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"], user=TESTER,
            cwd=self.host.workspace,
            env=self.env | {name: expand(value) for name, value in step["env"].items()})
        return self

    def finish(self, timeout=60):
        self.status, self.said = self.process.wait(timeout).status, self.process.stdout
        assert not any(alarm in self.said + self.process.stderr for alarm in ALARMS), self.said
        self.summary = self.env["GITHUB_STEP_SUMMARY"].read_text()
        self.outputs = dict(line.split("=", 1)
                            for line in self.env["GITHUB_OUTPUT"].read_text().splitlines())
        self.artifact = self._upload(ACTION["runs"]["steps"][1])
        return self

    def run(self, run, **given):
        return self.start(run, **given).finish()

    def _upload(self, step):
        def output(text):
            return self.outputs[re.fullmatch(r"\$\{\{ steps\.run\.outputs\.(\w+) }}", text)[1]]

        assert step["if"] == "always() && steps.run.outputs.folder != ''"
        assert step["uses"].startswith("actions/upload-artifact@")
        if "folder" in self.outputs:
            return shutil.copytree(output(step["with"]["path"]), copy_function=shutil.copyfile,
                                   dst=self.host.scratch / output(step["with"]["name"]))

    def obeyed(self):
        """The workflow commands that the runner would act on."""
        commands, resume = [], None
        for line in self.said.splitlines():
            match = re.match(r"\s*::([\w-]+).*?::(.*)", line) or re.search(r"##\[([\w-]+)()", line)
            if match and resume:
                resume = None if match[1] == resume else resume
            elif match and match[1] == "stop-commands":
                resume = match[2]
            elif match:
                commands.append(match[1])
        assert resume is None and "::" not in self.process.stderr
        return commands

    def verify(self):
        """With the manual's command, as somebody who has only the artifact."""
        [command] = re.findall(r"^fwctl verify --key seal.*",
                               (REPOSITORY / "docs/ci.md").read_text(), re.MULTILINE)
        self.artifact.chmod(0o755)
        return self.host.run("/bin/sh", "-c", command, cwd=self.artifact, user=TESTER,
                             env=SANITIZER_OPTIONS | {"PATH": self.program.parent}).check()


@pytest.fixture
def job(fwctl, host):
    return Job(fwctl, host)


def test_observe_suggests_the_policy_that_enforce_then_holds(job, host, internet):
    assert job.run(fetch(ALLOWED), mode="observe").status == 0, job.said
    assert page(ALLOWED.name) in job.said
    learned = (job.artifact / "learned.yaml").read_text()
    assert f"    - {ALLOWED.name}:443" in job.summary.partition("Suggested policy")[2]
    job.verify()

    host.put("fwctl.yaml", learned)
    host.packets.clear()
    assert job.run(f"{fetch(ALLOWED)}\n{fetch(OTHER)}\necho went on").status == 6, job.said
    assert page(ALLOWED.name) in job.said and "\nwent on" not in job.said
    assert host.packets.to(*OTHER.addresses) == [] and OTHER.name not in internet.dns.names()
    assert job.outputs["exit-code"] == "6" and f"fwctl allow {OTHER.name}" in job.summary
    assert {file.name for file in job.artifact.iterdir()} == {
        "audit.jsonl", "seal.pub.pem", "report.html"}
    job.verify()
    assert not list(job.temp.rglob("seal.pem"))

    assert job.run(f"{fetch(OTHER)} || true", fail_on_deny="true").status == 123
    assert job.run(fetch(OTHER), allow=f"\n {OTHER.name}\n", fail_on_deny="true").status == 0


def test_a_pull_request_runs_under_the_policy_of_its_base(job, host):
    host.put("fwctl.yaml", json.dumps({"network": {"allow_files": ["hosts.txt"]}}))
    host.put("hosts.txt", ALLOWED.name)
    job.base = job.shell(f"git init -q; {COMMIT}")
    assert job.run(fetch(ALLOWED)).status == 0, job.said
    assert job.obeyed() == [] and job.base in job.summary

    host.put("hosts.txt", OTHER.name)
    host.put("fwctl.yaml", json.dumps(allowing(OTHER.name)))
    job.shell(COMMIT)
    assert job.run(fetch(OTHER)).status == 6
    assert host.packets.to(*OTHER.addresses) == []
    assert job.obeyed() == ["warning"] and "changes fwctl.yaml" in job.summary
    assert job.run(fetch(OTHER), policy_commit="").status == 0


def test_a_ceiling_bounds_the_policy_and_the_inputs(job, host):
    host.put("ceiling.yaml", json.dumps(allowing(ALLOWED.name)))
    host.put("fwctl.yaml", json.dumps(allowing(ALLOWED.name)))
    job.base = job.shell(f"git init -q; {COMMIT}")
    host.put("ceiling.yaml", json.dumps(allowing(ALLOWED.name, OTHER.name)))
    job.run(f"{fetch(ALLOWED)}; {fetch(OTHER)}", ceiling="ceiling.yaml", allow=OTHER.name)
    assert job.status == 6 and page(ALLOWED.name) in job.said, job.said
    assert host.packets.to(*OTHER.addresses) == []
    assert '"reason":"ceiling"' in (job.artifact / "audit.jsonl").read_text()


def test_the_command_gets_a_builds_variables_and_nothing_of_the_runners(job, host):
    host.put("fwctl.yaml", json.dumps({"process": {"env": {"pass": [
        "ACTIONS_RUNTIME_TOKEN", "FWCTL_INPUT_TOKEN", *FILES]}}}))
    job.env["PATH"] = f"{host.workspace}/tools:{job.env['PATH']}"
    job.run(f"""
        env >seen
        mkdir tools; ln -s /usr/bin/false tools/cp
        for file in {" ".join(f"${name}" for name in FILES)} {job.temp}/*/audit.jsonl; do
            echo planted=1 >>"$file" || true
        done
        echo "::set-output name=a::b"; echo "::error::a" >&2; printf 'a ##[add-mask]b'
        """, env="ODD=$(touch expanded) `touch expanded` \"'")
    assert job.status == 0, job.said
    seen = (host.workspace / "seen").read_text()
    assert {"CI=true", "GITHUB_SHA=abc", "RUNNER_TEMP=/tmp",
            "ODD=$(touch expanded) `touch expanded` \"'"} <= set(seen.splitlines())
    assert TOKEN not in seen + job.said + job.summary
    assert not (host.workspace / "expanded").exists()
    assert not any("planted=1" in job.env[name].read_text().splitlines() for name in FILES)
    assert "\n::error::a" in job.said and job.obeyed() == []
    job.verify()


@pytest.mark.parametrize("given, words", [
    ({"mode": "ask\n::debug::a"}, "enforce or observe"),
    ({"fail_on_deny": "yes"}, "true or false"),
    ({"policy": "missing.yaml"}, "missing.yaml"),
    ({"ceiling": "missing.yaml"}, "missing.yaml"),
    ({"program": "missing"}, "no file missing"),
    ({"policy_commit": "0" * 40}, "cannot fetch the policy"),
])
def test_a_bad_input_is_named_and_nothing_runs(job, host, given, words):
    assert job.run("touch ran", **given).status != 0
    assert words in job.said and job.obeyed() == ["error"] and job.artifact is None
    assert not (host.workspace / "ran").exists()


def test_a_token_that_checkout_left_is_refused(job):
    job.shell(f"git init -q; git config http.https://forge.example/.extraheader {TOKEN}")
    assert job.run("cat .git/config").status == 125
    assert "persist-credentials: false" in job.said and TOKEN not in job.said


def test_a_cancelled_job_leaves_a_sealed_log(job):
    job.start("echo started; sleep 600").process.wait_for_stdout("\nstarted")
    job.process.popen.send_signal(signal.SIGINT)
    assert job.finish().status == 128 + signal.SIGTERM
    job.verify()


def test_only_a_hosted_runner_has_its_apparmor_restriction_lifted(job, host):
    for runner, restricted in [("self-hosted", 1), ("github-hosted", 0), ("github-hosted", 1)]:
        assert not (host.home / "sudo").exists()
        job.env |= {"RUNNER_ENVIRONMENT": runner, "RESTRICTED": restricted}
        assert job.run("true").status == 0
    assert (host.home / "sudo").read_text() == (
        "-n sysctl -w kernel.apparmor_restrict_unprivileged_userns=0\n")


@pytest.mark.slow
def test_with_no_program_the_action_compiles_its_own_source(job):
    if b"__asan_init" in job.program.read_bytes():
        pytest.skip("it makes its own build, so the one with AddressSanitizer adds nothing")
    shutil.copytree(REPOSITORY, job.source, dirs_exist_ok=True, symlinks=True,
                    ignore=shutil.ignore_patterns("build", ".git", "node_modules"))
    job.env["CMAKE_BUILD_TYPE"] = "Debug"  # which compiles sooner
    assert job.start("echo built", program="").finish(timeout=900).status == 0, job.process
    job.verify()


def test_the_commands_for_other_systems_keep_the_status_and_a_log(job, host):
    [script] = re.findall(r"## Other CI.*?```sh\n(.*?)```", (REPOSITORY / "docs/ci.md").read_text(),
                          re.DOTALL)
    host.put("fwctl.yaml", json.dumps(allowing(ALLOWED.name)))
    result = host.run("sh", "-ec", script.replace("make test", fetch(OTHER)), user=TESTER,
                      cwd=host.workspace, env=SANITIZER_OPTIONS | {
                          "HOME": host.home, "TMPDIR": host.scratch,
                          "PATH": f"{job.program.parent}:{PATH}"})
    assert result.status == 6, result
    job.artifact = host.workspace / result.stdout.split()[-1]
    job.verify()


@pytest.mark.tools
def test_actionlint_passes(tmp_path):
    """It reads workflows, so the action's steps are also given to it as one."""
    actionlint = TOOLS / "actionlint/env/bin/actionlint"
    if not actionlint.exists():
        pytest.skip("build/tools/actionlint is missing; scripts/test --all fetches it")
    shutil.copytree(DEPLOY / "github-action", tmp_path / "action")
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    example = (DEPLOY / "github-action/example.yml").read_text()
    (workflows / "example.yml").write_text(example)
    (workflows / "local.yml").write_text(re.sub(r"uses: OWNER\S+", "uses: ./action", example))
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    (workflows / "steps.yml").write_text(yaml.safe_dump({
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"action": {"runs-on": "ubuntu-24.04", "steps": ACTION["runs"]["steps"],
                            "outputs": {name: output["value"]
                                        for name, output in ACTION["outputs"].items()}}}}))

    def lint():
        return subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True)

    assert lint().returncode == 0, lint()
    (workflows / "local.yml").write_text((workflows / "local.yml").read_text() + "          x: y\n")
    assert 'input "x" is not defined' in lint().stdout
