"""A real Kubernetes API server and its etcd, on the loopback of a machine of the lab.

Alone it validates, admits and stores, but runs nothing; kubelet.py adds a node.
scripts/test --all puts the programs in build/tools.
"""

import json
import secrets

from .waiting import wait_until

ETCD, PEER, PORT = "http://127.0.0.1:2379", "http://127.0.0.1:2380", 6443
START_TIMEOUT = 240
KUBECONFIG = "/run/kubeconfig"


class Cluster:
    """`programs` is the folder that holds etcd, kube-apiserver and kubectl."""

    def __init__(self, programs, machine):
        self._programs, self._machine = programs, machine

    def boot(self):
        machine, token = self._machine, secrets.token_hex()
        machine.shell("openssl genpkey -algorithm RSA -out /run/accounts.pem")
        machine.write("/run/users.csv", f"{token},admin,admin,system:masters\n")
        machine.write(KUBECONFIG, json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "clusters": [{"name": "lab", "cluster": {
                "server": f"https://127.0.0.1:{PORT}",
                "certificate-authority": "/run/tls/apiserver.crt"}}]}))
        etcd = machine.start(
            self._programs / "etcd", "--data-dir=/run/etcd", f"--listen-client-urls={ETCD}",
            f"--advertise-client-urls={ETCD}", f"--listen-peer-urls={PEER}",
            f"--initial-advertise-peer-urls={PEER}", f"--initial-cluster=default={PEER}")
        server = machine.start(
            self._programs / "kube-apiserver", f"--etcd-servers={ETCD}", "--cert-dir=/run/tls",
            "--bind-address=127.0.0.1", f"--secure-port={PORT}", "--advertise-address=192.0.2.1",
            "--endpoint-reconciler-type=none", "--service-cluster-ip-range=198.51.100.0/24",
            "--token-auth-file=/run/users.csv", "--authorization-mode=RBAC",
            "--kubelet-preferred-address-types=InternalIP",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--service-account-issuer=https://cluster.example",
            "--service-account-key-file=/run/accounts.pem",
            "--service-account-signing-key-file=/run/accounts.pem")

        def is_ready():
            assert etcd.running and server.running, (etcd, server)
            return machine.accepts("127.0.0.1", PORT) and self.kubectl(
                "get", "--raw=/readyz").status == 0
        wait_until(is_ready, lambda: f"{server} to be ready", START_TIMEOUT, interval=0.5)

    def kubectl(self, *arguments, input=""):
        return self._machine.run(self._programs / "kubectl", *arguments, input=input,
                                 env={"HOME": "/run", "KUBECONFIG": KUBECONFIG},
                                 timeout=START_TIMEOUT)

    def apply(self, objects, *options):
        """Unknown fields and warnings are errors. Pod Security only warns of a Deployment."""
        return self.kubectl("apply", "--server-side", "--validate=strict", "--warnings-as-errors",
                            "--filename=-", *options,
                            input="\n---\n".join(map(json.dumps, objects)))

    def names(self, kind, namespace, selector):
        """The names of the objects that match a label selector, as manifests write one."""
        terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
        terms += [f"{term['key']} {term['operator'].lower()} ({','.join(term['values'])})"
                  for term in selector.get("matchExpressions", [])]
        return self.kubectl("get", kind, f"--namespace={namespace}",
                            f"--selector={','.join(terms)}",
                            "--output=jsonpath={.items[*].metadata.name}").check().stdout.split()

    def furnish(self, namespace):
        """Does what a controller would: no pod is admitted without this account."""
        self.kubectl("create", "serviceaccount", "default", f"--namespace={namespace}").check()
