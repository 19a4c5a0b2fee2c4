# An agent behind the shared proxy. It has no DNS, so it finds the proxy by a variable that the
# kubelet sets, and the proxy resolves every other name.
apiVersion: v1
kind: Pod
metadata:
  name: agent-1
  namespace: agents
spec:
  automountServiceAccountToken: false
  enableServiceLinks: true
  # Nothing listens here, so a stray lookup fails at once, and does not wait for a timeout.
  dnsPolicy: None
  dnsConfig:
    nameservers: [127.0.0.1]
  securityContext:
    runAsNonRoot: true
    runAsUser: 1000
    runAsGroup: 1000
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: agent
      image: registry.example/agent:latest
      workingDir: /workspace
      env:
        - name: PROXY_TOKEN
          valueFrom:
            secretKeyRef: {name: agent-1, key: token}
        - name: https_proxy
          value: http://agent:$(PROXY_TOKEN)@$(FWCTL_PROXY_SERVICE_HOST):$(FWCTL_PROXY_SERVICE_PORT)
        - {name: http_proxy, value: $(https_proxy)}
        - {name: HTTPS_PROXY, value: $(https_proxy)}
        - {name: HTTP_PROXY, value: $(https_proxy)}
        - {name: no_proxy, value: "localhost,127.0.0.1,::1"}
        - {name: NO_PROXY, value: $(no_proxy)}
        # Without it, Node's fetch and https ignore the variables above.
        - {name: NODE_USE_ENV_PROXY, value: "1"}
        - {name: HOME, value: /workspace}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      resources:
        requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 1Gi}
        limits: {cpu: "2", memory: 4Gi, ephemeral-storage: 10Gi}
      volumeMounts:
        - {name: workspace, mountPath: /workspace}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: workspace
      emptyDir: {}
    - name: tmp
      emptyDir: {}
