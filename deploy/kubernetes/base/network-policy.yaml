apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sketchcf
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: sketchcf}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: api}]
      from:
        - podSelector:
            matchLabels: {sketchcf-client: "true"}
        - namespaceSelector:
            matchLabels: {sketchcf-client: "true"}
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: 9092, endPort: 9098}] # Kafka
    - ports: [{port: 8081}] # a Schema Registry
