apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sketchcf
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sketchcf}
  podMetricsEndpoints:
    - {port: metrics, interval: 15s}
