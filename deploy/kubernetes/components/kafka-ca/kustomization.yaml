# Trust the brokers' own certificate authority, from ca.crt in the Secret kafka-ca.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: sketchcf}
      spec:
        template:
          spec:
            containers:
              - name: worker
                env:
                  - {name: SKETCHCF_KAFKA_SSL_CA_LOCATION, value: /etc/kafka-ca/ca.crt}
                volumeMounts:
                  - {name: kafka-ca, mountPath: /etc/kafka-ca, readOnly: true}
            volumes:
              - name: kafka-ca
                secret: {secretName: kafka-ca}
