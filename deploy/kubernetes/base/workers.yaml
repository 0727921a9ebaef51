apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sketchcf
spec:
  replicas: 2
  serviceName: sketchcf-workers
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: sketchcf}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sketchcf}
    spec:
      # Kubernetes would add SKETCHCF_* variables for the Services, and such variables are options.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: sketchcf}
      containers:
        - name: worker
          image: sketchcf:0.1.0
          args:
            - worker
            - --state=/var/lib/sketchcf
            # The same transactional ID after a restart ends a crashed pod's transaction at once.
            - --worker-id=$(POD_NAME)
            - --metrics-host=0.0.0.0
            - --metrics-port=9464
            - --api-host=0.0.0.0
            - --api-port=8080
          envFrom:
            - configMapRef: {name: sketchcf}
            # SKETCHCF_API_TOKEN, and perhaps SKETCHCF_KAFKA_SASL_PASSWORD and SKETCHCF_HASH_KEY.
            - secretRef: {name: sketchcf}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          ports:
            - {name: api, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            preStop:
              exec:
                command: [sleep, "3"] # until the Service has stopped sending queries here
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi} # the CPU limit also sets the number of search threads
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/sketchcf}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
  # A disk is a cache of Kafka. One that outlived its worker would keep erased users' ratings.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sketchcf
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sketchcf}
