apiVersion: v1
kind: Namespace
metadata:
  name: agents
  labels:
    # Among other things this forbids hostNetwork, which no NetworkPolicy binds.
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
