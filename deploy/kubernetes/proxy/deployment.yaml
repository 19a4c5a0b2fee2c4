apiVersion: apps/v1
kind: Deployment
metadata:
  name: fwctl-proxy
spec:
  # The autoscaler sets `replicas`; a number here would undo its work at every apply.
  selector:
    matchLabels: {app.kubernetes.io/name: fwctl-proxy}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fwctl-proxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # More than the drain's delay and timeout together, so that the log gets its last seal.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 64991
        runAsGroup: 64991
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fwctl-proxy}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fwctl-proxy}
      containers:
        - name: fwctl
          image: fwctl
          args:
            - serve
            - --listen=0.0.0.0:3128
            - --policy=/etc/fwctl-proxy/fwctl.yaml
            - --token-key=/etc/fwctl-proxy/token-keys.pem
            - --watch
            - --log=-
            # `kubectl logs` mixes standard error into the log, which would then not verify.
            - --messages=/var/lib/fwctl-proxy/messages
            - --key-folder=/etc/fwctl-keys
            - --metrics=0.0.0.0:9090
            - --drain-delay=5s
            - --drain-timeout=30s
          env:
            - {name: XDG_STATE_HOME, value: /var/lib/fwctl-proxy}
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # A replica is one event loop, so it has no use for much more than one core.
          resources:
            requests: {cpu: 500m, memory: 128Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            # No subPath: such a mount never sees a change to the ConfigMap.
            - {name: config, mountPath: /etc/fwctl-proxy, readOnly: true}
            - {name: keys, mountPath: /etc/fwctl-keys, readOnly: true}
            - {name: state, mountPath: /var/lib/fwctl-proxy}
            # For the control socket. An emptyDir is root's, so it cannot be XDG_RUNTIME_DIR.
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: fwctl-proxy}
        - name: keys
          secret: {secretName: fwctl-seal-key}
        - name: state
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
