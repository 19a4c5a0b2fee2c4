"""deploy/kubernetes: a real API server judges the manifests, and Docker runs the proxy's container.

test_kubelet.py runs the pods themselves.
"""

import contextlib
import copy
import json
import re
import shutil
import subprocess

import pytest
import yaml
from test_deploy import project_config_map

from lab.docker import DEPLOY
from lab.kubernetes import Cluster
from lab.machine import Machine
from lab.plan import ALLOWED, OTHER
from lab.waiting import select, wait_until

pytest_plugins = ["lab.docker"]
pytestmark = pytest.mark.kubernetes

MANIFESTS, NAMESPACE = DEPLOY / "kubernetes", "agents"


def read(name):
    return list(yaml.safe_load_all((MANIFESTS / name).read_text()))


def find(objects, kind, name="fwctl-proxy"):
    [found] = [item for item in select(objects, kind=kind) if item["metadata"]["name"] == name]
    return copy.deepcopy(found)


def pod_of(deployment):
    template = deployment["spec"]["template"]
    return {"apiVersion": "v1", "kind": "Pod", "spec": template["spec"],
            "metadata": {"name": "replica", "namespace": NAMESPACE, **template["metadata"]}}


def container_of(deployment):
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    return container


@pytest.fixture(scope="module")
def programs(installation):
    return installation.tool("kubernetes/env/bin")


@pytest.fixture(scope="module")
def base(programs):
    return list(yaml.safe_load_all(subprocess.check_output(
        [programs / "kubectl", "kustomize", MANIFESTS / "proxy"], env={})))


@pytest.fixture(scope="module")
def cluster(programs, base):
    """Has the base applied, and holds a replica's pod and the example agent."""
    with contextlib.closing(Machine()) as machine:
        cluster = Cluster(programs, machine)
        cluster.boot()
        cluster.apply(base).check()
        cluster.furnish(NAMESPACE)
        cluster.apply([pod_of(find(base, "Deployment")), *read("agent.yaml")]).check()
        yield cluster


def test_selectors_and_ports_lead_to_the_proxy_alone(cluster, base):
    deployment, service = find(base, "Deployment"), find(base, "Service")["spec"]
    agents, proxy = (find(base, "NetworkPolicy", name)["spec"]
                     for name in ("agents", "fwctl-proxy"))
    [way_out] = agents["egress"]
    [peer], [service_port] = way_out["to"], service["ports"]
    spread = deployment["spec"]["template"]["spec"]["topologySpreadConstraints"]

    for selector in ({"matchLabels": service["selector"]}, peer["podSelector"],
                     proxy["podSelector"], find(base, "PodDisruptionBudget")["spec"]["selector"],
                     *(constraint["labelSelector"] for constraint in spread)):
        assert cluster.names("pods", NAMESPACE, selector) == ["replica"]
    assert cluster.names("pods", NAMESPACE, agents["podSelector"]) == ["agent-1"]
    assert agents["policyTypes"] == ["Ingress", "Egress"] and "ingress" not in agents

    [port] = select(container_of(deployment)["ports"], name=service_port["targetPort"])
    only_the_proxy = [{"protocol": "TCP", "port": port["containerPort"]}]
    assert way_out["ports"] == proxy["ingress"][0]["ports"] == only_the_proxy
    target = find(base, "HorizontalPodAutoscaler")["spec"]["scaleTargetRef"]
    assert find(base, target["kind"], target["name"]) == deployment


@pytest.mark.parametrize("change, complaint", [
    ({"readynessProbe": {}}, "readynessProbe"),
    ({"ports": [{"containerPort": 70000}]}, "must be between 1 and 65535"),
    ({"volumeMounts": [{"name": "absent", "mountPath": "/absent"}]}, "Not found"),
    ({"securityContext": {}}, 'violate PodSecurity "restricted'),
])
def test_a_broken_deployment_is_refused(cluster, base, change, complaint):
    deployment = find(base, "Deployment")
    container_of(deployment).update(change)
    result = cluster.apply([deployment], "--dry-run=server")
    assert result.status != 0 and complaint in result.stderr, result


def test_the_sidecar_pod_is_valid_but_not_restricted(cluster):
    cluster.furnish("default")
    cluster.apply(read("pod.yaml"), "--namespace=default").check()

    refused = cluster.apply(read("pod.yaml"), f"--namespace={NAMESPACE}", "--dry-run=server")
    assert refused.status != 0 and "violates PodSecurity" in refused.stderr, refused
    assert "NET_ADMIN" in refused.stderr


def test_the_shipped_policy_draws_no_warning(fwctl, host):
    fwctl("check", "--strict", shutil.copy(MANIFESTS / "proxy/fwctl.yaml", host.scratch)).check()


def start_replica(docker, deployment, config):
    """Runs the Deployment's container under Docker, with `config` as its ConfigMap's folder."""
    pod, container = deployment["spec"]["template"]["spec"], container_of(deployment)
    user, context = pod["securityContext"], container["securityContext"]
    assert context["readOnlyRootFilesystem"] and not context["allowPrivilegeEscalation"]
    options = ["--read-only", "--security-opt=no-new-privileges",
               f"--user={user['runAsUser']}:{user['runAsGroup']}",
               f"--stop-timeout={pod['terminationGracePeriodSeconds']}",
               *(f"--cap-drop={name}" for name in context["capabilities"]["drop"]),
               *(f"--env={item['name']}={item['value']}" for item in container["env"])]
    for mount in container["volumeMounts"]:
        [volume] = select(pod["volumes"], name=mount["name"])
        options.append(f"--volume={config}:{mount['mountPath']}:ro" if "configMap" in volume
                       else f"--tmpfs={mount['mountPath']}:mode=1777")
    return docker.container(*options, command=["fwctl", *container["args"]])


def passes_probe(host, address, container, name):
    probe = container[name]["httpGet"]
    [port] = select(container["ports"], name=probe["port"])
    return host.run("curl", "-fsS", "--max-time", "5",
                    f"http://{address}:{port['containerPort']}{probe['path']}").status == 0


def agent_options(base, address, token):
    """agent.yaml's variables and DNS, as the kubelet would expand them, for `docker run`."""
    [pod], service = read("agent.yaml"), find(base, "Service")
    prefix = service["metadata"]["name"].upper().replace("-", "_")
    known = {f"{prefix}_SERVICE_HOST": address,
             f"{prefix}_SERVICE_PORT": str(service["spec"]["ports"][0]["port"])}
    for item in pod["spec"]["containers"][0]["env"]:
        known[item["name"]] = token if "valueFrom" in item else re.sub(
            r"\$\((\w+)\)", lambda reference: known[reference[1]], item["value"])
    return [*(f"--env={name}={value}" for name, value in known.items()),
            *(f"--dns={server}" for server in pod["spec"]["dnsConfig"]["nameservers"])]


def test_the_proxy_does_not_start_until_it_is_given_a_key(docker, host, base):
    project_config_map(host.scratch / "config", "..1", find(base, "ConfigMap")["data"])
    replica = start_replica(docker, find(base, "Deployment"), host.scratch / "config")
    assert docker.output("wait", replica.name) != "0"
    assert "token-keys.pem" in replica.said()


def test_the_deployments_container_serves_reloads_and_drains(docker, fwctl, host, internet, base):
    deployment, files = find(base, "Deployment"), find(base, "ConfigMap")["data"]
    container, config = container_of(deployment), host.scratch / "config"
    key = host.put("key.pem", host.shell("openssl genpkey -algorithm ed25519"), 0o600)
    files["token-keys.pem"] = host.shell('openssl pkey -pubout -in "$1"', key)
    # The shipped policy, with the lab's names for its two.
    files["fwctl.yaml"] = (files["fwctl.yaml"].replace("app.example", ALLOWED.name)
                           .replace("registry.example", OTHER.name))
    project_config_map(config, "..1", files)
    replica = start_replica(docker, deployment, config)
    address = replica.address
    wait_until(lambda: passes_probe(host, address, container, "startupProbe"), replica.said)
    assert passes_probe(host, address, container, "livenessProbe")
    assert passes_probe(host, address, container, "readinessProbe")

    def agent(*claims):
        token = fwctl("token", "--key", key, *claims).check().stdout.strip()
        return docker.container(*agent_options(base, address, token))

    plain, builder = agent("--name", "agent-1"), agent("--name", "agent-2", "--role", "ci")
    assert plain.reaches(ALLOWED), replica.said()
    assert "403" in plain.fetch(OTHER.name).stderr
    assert host.packets.to(*OTHER.addresses) == []
    assert builder.reaches(OTHER)

    files["fwctl.yaml"] = files["fwctl.yaml"].replace("revoked: []", "revoked: [agent-2]")
    project_config_map(config, "..2", files)
    wait_until(lambda: "407" in builder.fetch(OTHER.name).stderr, replica.said)
    assert plain.reaches(ALLOWED)

    docker.output("stop", replica.name)
    assert replica.inspect()["State"]["ExitCode"] == 0, replica.said()
    records = [json.loads(line) for line in docker.output("logs", replica.name).splitlines()]
    assert select(records, event="connect", client="agent-2", host=OTHER.name, verdict="allow")
    assert [record["event"] for record in records[-2:]] == ["end", "seal"]
