apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: fwctl-proxy
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: fwctl-proxy}
  minReplicas: 3
  maxReplicas: 20
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
  behavior:
    # A replica that goes cuts the connections that outlast its drain, so they go slowly.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
