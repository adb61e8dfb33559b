# Three workers. NOT RUN on a cluster: this file has only been checked against Kubernetes' schemas.
# docs/guides/production.md says what to change in it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: driftline
data:
  driftline.toml: |
    name = "driftline"

    [kafka]
    bootstrap_servers = "kafka-1.example.com:9093,kafka-2.example.com:9093"
    security_protocol = "SASL_SSL"
    sasl_mechanism = "SCRAM-SHA-512"
    sasl_username = "driftline"
    replication_factor = 3

    [streams.sensors]
    task = "regression"
    features = ["temperature", "load"]
    target = "power"
    keyed = true
---
# A StatefulSet needs one. It also lets Prometheus find each worker, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: driftline
  labels: { app.kubernetes.io/name: driftline }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: driftline }
  ports:
    - { name: monitoring, port: 9464, targetPort: monitoring }
---
# A worker that returns under its own name does not wait for its session to lapse, and one that
# finds its volume restores only what has changed. Kafka has all the state, so a volume may be lost.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: driftline
spec:
  serviceName: driftline
  replicas: 3 # More than the input has partitions would idle.
  podManagementPolicy: Parallel # Updates still go one pod at a time.
  minReadySeconds: 10
  selector:
    matchLabels: { app.kubernetes.io/name: driftline }
  template:
    metadata:
      labels: { app.kubernetes.io/name: driftline }
    spec:
      terminationGracePeriodSeconds: 30 # A worker gives up on an orderly stop after 20.
      enableServiceLinks: false # Variables that start with DRIFTLINE_ can be settings.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: registry.example.com/driftline:0.1.0
          args: [run, /etc/driftline/driftline.toml, --json-logs, --http-host, 0.0.0.0, --http-port, "9464"]
          env:
            - name: DRIFTLINE_WORKER_NAME
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - { name: DRIFTLINE_STATE_DIR, value: /var/lib/driftline }
            - name: DRIFTLINE_KAFKA__SASL_PASSWORD
              valueFrom:
                secretKeyRef: { name: driftline, key: password }
          ports:
            - { name: monitoring, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: monitoring }
            periodSeconds: 2
            failureThreshold: 60
          # It passes through an outage of Kafka, which a restart would not mend.
          livenessProbe:
            httpGet: { path: /healthz, port: monitoring }
            timeoutSeconds: 5
            failureThreshold: 6
          # An update goes on to the next pod once this one has restored its models.
          readinessProbe:
            httpGet: { path: /readyz, port: monitoring }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 3Gi } # State is on the volume; memory holds a cache for each stream.
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/driftline, readOnly: true }
            - { name: state, mountPath: /var/lib/driftline }
            - { name: cache, mountPath: /home/driftline/.cache } # compiled code
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: settings, configMap: { name: driftline } }
        - { name: cache, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 10Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: driftline
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: { app.kubernetes.io/name: driftline }
