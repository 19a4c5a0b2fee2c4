"""deploy/kubernetes on a real kubelet, by the commands of its README.

It is one test, so that however the tests are spread over workers, only one cluster starts.
"""

import contextlib
import json
import shutil

import pytest
import yaml
from test_deploy import (INVALID_POLICY, SECRET_POLICY, TOKEN, USE_TOKEN, documented,
                         uncomment_variables)

from lab.docker import DEPLOY, policy
from lab.kubelet import AGENT_IMAGE, Node
from lab.kubernetes import KUBECONFIG, START_TIMEOUT
from lab.machine import PATH
from lab.origin import BODY, PORT, Origin
from lab.plan import ALLOWED, DENIED, OTHER
from lab.web import page

pytest_plugins = ["lab.docker"]
pytestmark = pytest.mark.kubernetes

AGENTS = "--namespace=agents"
FETCH = f"fetch('https://{ALLOWED.name}/').then(r => r.text()).then(t => process.stdout.write(t))"


class Operator:
    """Has a copy of the manifests, with the lab's image and names, and a shell in its folder."""

    def __init__(self, node, host, installation):
        self.node, self._host = node, host
        self.folder = shutil.copytree(DEPLOY / "kubernetes", host.scratch / "manifests")
        kubectl = installation.tool("kubernetes/env/bin")
        self._environment = {"PATH": f"{installation.program.parent}:{kubectl}:{PATH}",
                             "HOME": self.folder, "KUBECONFIG": KUBECONFIG, "API_TOKEN": TOKEN}
        for name in ("pod.yaml", "agent.yaml"):
            self.edit(name, "registry.example/agent:latest", AGENT_IMAGE)
        self.edit("proxy/fwctl.yaml", "app.example", ALLOWED.name)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def run(self, script):
        return self._host.run("sh", "-ec", script, cwd=self.folder, env=self._environment,
                              timeout=START_TIMEOUT)

    def follow(self, heading):
        return self.run(documented("kubernetes", heading))

    def verify(self, text):
        """The outcome for a log with this text."""
        (self.folder / "copy.jsonl").write_text(text)
        return self.run("fwctl verify --key seal.pub.pem copy.jsonl").stdout.split(":")[0]

    def wait_until_ready(self, *pod):
        self.node.wait_until(lambda: self.node.kubectl(
            "wait", "pod", *pod, "--for=condition=Ready", "--timeout=5s").status == 0, pod)


def check_the_sidecar(operator, host, internet):
    node, origin = operator.node, Origin(internet)

    def agent(script):
        return node.kubectl("exec", "agent", "--container=agent", "--", "sh", "-c", script)

    def sidecar():
        return node.get("pod", "agent")["status"]["initContainerStatuses"][0]

    def restart(signal):
        before = sidecar()
        node.ctr("tasks", "kill", f"--signal={signal}", before["containerID"].split("//")[1])
        node.wait_until(lambda: (now := sidecar())["restartCount"] > before["restartCount"]
                        and now["started"], "a new sidecar")

    file = operator.folder / "pod.yaml"
    config_map, pod = yaml.safe_load_all(uncomment_variables(file.read_text()))
    config_map["data"] = {"fwctl.yaml": SECRET_POLICY,
                          "ceiling.yaml": policy(f"{ALLOWED.name}:{PORT}", OTHER.name)}
    file.write_text(yaml.safe_dump_all([config_map, pod]))
    operator.follow("Secrets and inspection").check()
    operator.follow("A sidecar").check()
    operator.wait_until_ready("agent")

    assert agent(USE_TOKEN).check().stdout == BODY
    assert origin.requests[0].values("authorization") == [f"Bearer {TOKEN}"]
    assert TOKEN not in agent("env; cat /run/fwctl-share/*").check().stdout
    assert agent("find /run /etc /var -name 'seal*' -o -type s").stdout == ""
    assert "Read-only" in agent('touch "$FWCTL_DENIALS"').stderr

    fetch = f"curl -sS https://{OTHER.name}/"
    assert agent(fetch).status == 6
    assert agent(f"{fetch} --resolve {OTHER.name}:443:{OTHER.ipv4}").status in (7, 35)
    assert host.packets.to(*OTHER.addresses) == [] and OTHER.name not in internet.dns.names()
    assert OTHER.name in agent('cat "$FWCTL_DENIALS"').check().stdout
    assert "warning" not in operator.run(
        "kubectl exec agent -c fwctl -- cat /run/messages").check().stdout
    node.kubectl("patch", "configmap", "fwctl-policy", "--patch",
                 json.dumps({"data": {"fwctl.yaml": policy(OTHER.name, DENIED.name)}})).check()
    node.wait_until(lambda: agent(fetch).stdout == page(OTHER.name), "the new policy")
    assert agent(f"curl -sS https://{DENIED.name}/").status == 6
    assert "past the ceiling" in agent('cat "$FWCTL_DENIALS"').check().stdout
    assert DENIED.name not in internet.dns.names()

    restart("SIGTERM")
    assert operator.follow("Verify after a restart").check().stdout.startswith("verified")
    log = (operator.folder / "previous.jsonl").read_text()
    assert operator.verify(log.replace('"deny"', '"allow"', 1)) == "broken"
    assert operator.verify(log.replace("\n", "\nfwctl: all is well\n", 1)) == "broken"

    restart("SIGKILL")
    assert operator.follow("Verify after a restart").stdout.startswith("incomplete")
    node.wait_until(lambda: agent(fetch).stdout == page(OTHER.name), "the new sidecar to serve")

    assert "\nverified: " in operator.follow("Verify after removal").check().stdout
    assert OTHER.name in (operator.folder / "agent.jsonl").read_text()


def check_the_proxy(operator, host):
    node = operator.node

    def agent(*command):
        return node.kubectl("exec", AGENTS, "agent-1", "--", *command)

    def three_replicas():
        ready = {endpoint["targetRef"]["name"]: endpoint["addresses"][0]
                 for part in node.get("endpointslices", AGENTS)["items"]
                 for endpoint in part["endpoints"] or [] if endpoint["conditions"]["ready"]}
        return len(ready) == 3 and ready

    operator.follow("A shared proxy").check()
    name, address = node.wait_until(three_replicas, "the autoscaler's replicas").popitem()
    node.route(node.get("service", AGENTS, "fwctl-proxy"), f"{address}:3128")
    operator.wait_until_ready(AGENTS, "agent-1")

    host.packets.clear()
    assert agent("curl", "-sS", f"https://{ALLOWED.name}/").check().stdout == page(ALLOWED.name)
    assert "403" in agent("curl", "-sS", f"https://{OTHER.name}/").stderr
    assert host.packets.to(*OTHER.addresses) == []
    assert agent("node", "-e", FETCH).check().stdout == page(ALLOWED.name)
    assert "getaddrinfo" in agent("env", "-u", "NODE_USE_ENV_PROXY", "node", "-e", FETCH).stderr

    def apply(text, outcome):
        (operator.folder / "proxy/fwctl.yaml").write_text(text)
        operator.run("kubectl apply -k proxy").check()
        node.wait_until(lambda: f"\nfwctl_last_reload_successful {outcome}\n" in host.shell(
            f"curl -sS http://{address}:9090/metrics"), "the reload")

    apply(INVALID_POLICY, 0)
    apply(policy(OTHER.name), 1)
    assert agent("curl", "-sS", f"https://{OTHER.name}/").check().stdout == page(OTHER.name)

    # As a collector does: it holds the node's file, whose lines are "TIME STREAM TAG TEXT".
    [file] = host.path("/var/log/pods").glob(f"agents_{name}_*/fwctl/*.log")
    with open(file) as lines:
        node.kubectl("delete", "pod", AGENTS, name).check()
        log = "".join(line.split(" ", 3)[3] for line in lines)
    assert operator.verify(log) == "verified" and '"client":"agent-1"' in log


def test_the_pod_and_the_proxy_run_as_the_manual_says(installation, host, internet):
    with contextlib.closing(Node(installation, host)) as node:
        node.boot(internet.authority.certificate)
        operator = Operator(node, host, installation)
        check_the_sidecar(operator, host, internet)
        check_the_proxy(operator, host)
