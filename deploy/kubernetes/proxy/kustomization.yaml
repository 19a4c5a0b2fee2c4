apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agents
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policies.yaml
images:
  - {name: fwctl, newName: registry.example/fwctl, newTag: 0.1.0}
configMapGenerator:
  - name: fwctl-proxy
    files: [fwctl.yaml, token-keys.pem]
    # With a fixed name, a change is a reload. A restart would cut connections and refill budgets.
    options: {disableNameSuffixHash: true}
