# Needs the custom metrics API to serve sketchcf_lag_records for each pod, as Prometheus Adapter does.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [autoscaler.yaml]
patches:
  - target: {kind: StatefulSet, name: sketchcf}
    patch: '[{"op": "remove", "path": "/spec/replicas"}]'
