# Copy this folder beside itself, and edit the copy. docs/deploy.md walks through it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sketchcf
resources: [../base]
components:
  - ../components/prometheus-operator
  # - ../components/kafka-ca
  # - ../components/autoscaling
  # - ../components/shards # not together with autoscaling
images:
  - {name: sketchcf, newName: registry.example/sketchcf, newTag: 0.1.0}
configMapGenerator:
  - name: sketchcf
    behavior: merge
    literals:
      - SKETCHCF_BROKERS=kafka.example:9093
      - SKETCHCF_KAFKA_SECURITY_PROTOCOL=SASL_SSL
      - SKETCHCF_KAFKA_SASL_MECHANISM=SCRAM-SHA-512
      - SKETCHCF_KAFKA_SASL_USERNAME=sketchcf
