# Every pod here but the proxy is an agent, so a forgotten label opens nothing. Port 53 stays shut:
# the cluster's DNS forwards any name, and a name can carry data out. Nothing may connect in either,
# since the replies would pass.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: agents
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: NotIn, values: [fwctl-proxy]}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: fwctl-proxy}
      ports:
        - {protocol: TCP, port: 3128}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fwctl-proxy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fwctl-proxy}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - {protocol: TCP, port: 3128}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - {protocol: TCP, port: 9090}
