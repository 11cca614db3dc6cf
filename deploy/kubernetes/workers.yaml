apiVersion: v1
kind: Service
metadata:
  name: slatepace-workers
  labels: {app.kubernetes.io/name: slatepace}
spec:
  clusterIP: None
  # A worker that is restoring its tables is not ready, and its metrics matter most then.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: slatepace}
  ports:
    - {name: metrics, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: slatepace
spec:
  serviceName: slatepace-workers
  replicas: 2
  podManagementPolicy: Parallel
  # A volume left behind would keep users who are later erased. The changelog can refill a new one.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Delete}
  selector:
    matchLabels: {app.kubernetes.io/name: slatepace}
  template:
    metadata:
      labels: {app.kubernetes.io/name: slatepace}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: slatepace}
      containers:
        - name: worker
          image: slatepace:0.1.0
          args: [worker, --api, "0.0.0.0:8080", --listen, "0.0.0.0:9464"]
          envFrom:
            - configMapRef: {name: slatepace}
            - secretRef: {name: slatepace}
          ports:
            - {name: metrics, containerPort: 9464}
            - {name: api, containerPort: 8080}
          # The Service needs a moment to stop sending calls here.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          # Half an hour to compile, load and restore, in which liveness is not asked.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 360
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # One core serves, and a second builds fronts.
            requests: {cpu: 1500m, memory: 1536Mi}
            limits: {memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: slatepace
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: slatepace}
