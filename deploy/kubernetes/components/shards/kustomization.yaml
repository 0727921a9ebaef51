# Two shards of two workers. For other numbers, see docs/deploy.md#shards.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: sketchcf
    behavior: merge
    literals: [SKETCHCF_SHARDS=2]
patches:
  - path: workers.yaml
  # This fails after the component autoscaling, which counts pods and would remove a shard's last one.
  - target: {kind: StatefulSet, name: sketchcf}
    patch: '[{"op": "remove", "path": "/spec/replicas"}, {"op": "add", "path": "/spec/replicas", "value": 4}]'
