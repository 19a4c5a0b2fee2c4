# The kubelet gives its address to the namespace's pods as FWCTL_PROXY_SERVICE_HOST.
apiVersion: v1
kind: Service
metadata:
  name: fwctl-proxy
spec:
  selector: {app.kubernetes.io/name: fwctl-proxy}
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
