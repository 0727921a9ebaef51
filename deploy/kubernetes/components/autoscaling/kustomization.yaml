# Needs the custom metrics API to serve sketchcf_lag_records for each pod, as Prometheus Adapter does.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [autoscaler.yaml]
patches:
  - target: {kind: StatefulSet, name: sketchcf}
    # The test fails after the component shards: counting pods alone would remove a shard's last one.
    patch: |-
      - {op: test, path: /spec/podManagementPolicy, value: Parallel}
      - {op: remove, path: /spec/replicas}
