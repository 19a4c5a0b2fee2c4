apiVersion: v1
kind: ConfigMap
metadata:
  name: fwctl-policy
data:
  fwctl.yaml: |
    network:
      allow:
        - example.com
---
apiVersion: v1
kind: Pod
metadata:
  name: agent
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false
  # With the default of 5, every name is first tried under each of the cluster's search domains.
  dnsConfig:
    options:
      - {name: ndots, value: "1"}
  securityContext:
    seccompProfile: {type: RuntimeDefault}
  initContainers:
    # Later containers, other init containers among them, wait for this one's start-up probe.
    - name: fwctl
      image: registry.example/fwctl:0.1.0
      restartPolicy: Always
      args:
        - up
        - --foreground
        - --watch
        - --log=-
        # `kubectl logs` mixes standard error into the log, which would then not verify.
        - --messages=/run/messages
        - --key-folder=/run/fwctl-keys
        - --share=/run/fwctl-share
      # The values of the policy's secrets.
      envFrom:
        - secretRef: {name: fwctl-secrets, optional: true}
      startupProbe:
        exec:
          command: [fwctl, status]
        periodSeconds: 1
        timeoutSeconds: 5
        failureThreshold: 30
      livenessProbe:
        exec:
          command: [fwctl, status]
        timeoutSeconds: 5
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
          add: [NET_ADMIN, SETUID, SETGID, SETPCAP]
      resources:
        requests: {cpu: 50m, memory: 64Mi}
        limits: {memory: 512Mi}
      volumeMounts:
        # No subPath: such a mount never sees a change to the ConfigMap.
        - {name: policy, mountPath: /etc/fwctl, readOnly: true}
        - {name: run, mountPath: /run}
        - {name: keys, mountPath: /run/fwctl-keys, readOnly: true}
        - {name: share, mountPath: /run/fwctl-share}
  containers:
    - name: agent
      image: registry.example/agent:latest
      workingDir: /workspace
      env:
        - {name: HOME, value: /workspace}
        - {name: FWCTL_DENIALS, value: /run/fwctl-share/denials}
        # If the policy inspects a host or has a secret:
        # - {name: SSL_CERT_FILE, value: /run/fwctl-share/ca-bundle.pem}
        # - {name: CURL_CA_BUNDLE, value: /run/fwctl-share/ca-bundle.pem}
        # - {name: GIT_SSL_CAINFO, value: /run/fwctl-share/ca-bundle.pem}
        # - {name: REQUESTS_CA_BUNDLE, value: /run/fwctl-share/ca-bundle.pem}
        # - {name: NODE_EXTRA_CA_CERTS, value: /run/fwctl-share/ca-bundle.pem}
        # - {name: API_TOKEN, value: fwctl-placeholder-API_TOKEN}
      securityContext:
        # Any uid but 64990, which is the gate's.
        runAsUser: 1000
        runAsGroup: 1000
        runAsNonRoot: true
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
        - {name: share, mountPath: /run/fwctl-share, readOnly: true}
  volumes:
    - name: policy
      configMap: {name: fwctl-policy}
    - name: run
      emptyDir: {medium: Memory}
    - name: keys
      secret: {secretName: fwctl-seal-key}
    - name: share
      emptyDir: {medium: Memory}
    - name: workspace
      emptyDir: {}
    - name: tmp
      emptyDir: {}
