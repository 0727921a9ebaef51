apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
  - pairs: {app.kubernetes.io/name: sketchcf}
resources: [workers.yaml, services.yaml, network-policy.yaml]
configMapGenerator:
  # Any option of `sketchcf worker`, as its variable. A change restarts the workers one by one.
  - name: sketchcf
    literals:
      - SKETCHCF_BROKERS=kafka:9092
      - SKETCHCF_INPUT=ratings
      - SKETCHCF_OUTPUT=similarities
