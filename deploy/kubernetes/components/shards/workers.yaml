apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sketchcf
spec:
  # Under Parallel, an update would stop a pod while its replica with a lower ordinal is down.
  podManagementPolicy: OrderedReady
  # Time for a new pod to take over partitions, or to fail, before the next one is stopped.
  minReadySeconds: 10
  template:
    spec:
      # No label can hold a pod's shard, so all pods keep apart.
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: sketchcf}
      containers:
        - name: worker
          env:
            # The image's entry point makes --shard of this, modulo SKETCHCF_SHARDS.
            - name: POD_ORDINAL
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
