apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: sketchcf
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: sketchcf}
  minReplicas: 2
  maxReplicas: 6 # workers beyond --partitions get no users
  metrics:
    - type: Pods
      pods:
        metric:
          name: sketchcf_lag_records
          selector:
            matchLabels: {topic: input}
        target: {type: AverageValue, averageValue: 100k}
  # Slowly, because a new worker first copies every sketch.
  behavior:
    scaleUp:
      stabilizationWindowSeconds: 300
      policies: [{type: Pods, value: 1, periodSeconds: 300}]
    scaleDown:
      stabilizationWindowSeconds: 1800
      policies: [{type: Pods, value: 1, periodSeconds: 900}]
