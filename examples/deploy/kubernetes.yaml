# A job of tables with a scheduler, 3 servers and 2 to 16 workers. docs/deployment.md explains it.
# It needs Kubernetes 1.33 or later, and the secret `train`, which that page makes.
apiVersion: v1
kind: ConfigMap
metadata: {name: train}
data:
  DMLC_PS_ROOT_URI: train-scheduler
  DMLC_PS_ROOT_PORT: "9000"
  DMLC_NUM_SERVER: "3"
  # The number that the job starts with. It stays as it is when workers come and go.
  DMLC_NUM_WORKER: "4"
  PS_RECOVERY_TIMEOUT: 5m
  PS_LOG_FORMAT: json
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: train-checkpoints}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
---
# Its address outlasts the scheduler's pod, so the members find a restarted scheduler where the first one was.
apiVersion: v1
kind: Service
metadata: {name: train-scheduler}
spec:
  selector: {app: train, role: scheduler}
  # The scheduler must be reachable most of all while its job is not ready.
  publishNotReadyAddresses: true
  ports:
    - {name: control, port: 9000}
    - {name: metrics, port: 9100}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train-scheduler}
spec:
  completionMode: Indexed
  completions: 1
  parallelism: 1
  # The delay before a new pod doubles from 10 s, and a sixth would exceed PS_RECOVERY_TIMEOUT.
  backoffLimitPerIndex: 5
  template:
    metadata:
      labels: {app: train, role: scheduler}
    spec:
      restartPolicy: Never
      # Otherwise each program would be process 1, which ignores a SIGTERM that it has no handler for.
      shareProcessNamespace: true
      initContainers:
        # A sidecar: it runs beside the scheduler, and does not keep the Job from completing.
        - name: monitor
          restartPolicy: Always
          image: your-image
          command: [pslite, monitor, --root, 127.0.0.1, --listen, "0.0.0.0:9100"]
          envFrom: [configMapRef: {name: train}, secretRef: {name: train}]
          ports:
            - {name: metrics, containerPort: 9100}
      containers:
        - name: scheduler
          image: your-image
          command: [pslite, serve]
          envFrom: [configMapRef: {name: train}, secretRef: {name: train}]
          env:
            - {name: DMLC_ROLE, value: scheduler}
            - {name: PS_MIN_WORKERS, value: "2"}
            - {name: PS_MAX_WORKERS, value: "16"}
          ports:
            - {name: control, containerPort: 9000}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
          # Without --check, these two ask only whether the scheduler answers.
          startupProbe:
            exec: {command: [pslite, status, --root, 127.0.0.1]}
            periodSeconds: 10
            timeoutSeconds: 25
            failureThreshold: 30
          livenessProbe:
            exec: {command: [pslite, status, --root, 127.0.0.1]}
            periodSeconds: 30
            timeoutSeconds: 25
            failureThreshold: 3
          # A failed or stalled job shows as a pod that is not ready, and nothing is killed for it.
          readinessProbe:
            exec: {command: [pslite, status, --root, 127.0.0.1, --check]}
            periodSeconds: 30
            timeoutSeconds: 25
---
apiVersion: batch/v1
kind: Job
metadata: {name: train-server}
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  backoffLimitPerIndex: 5
  maxFailedIndexes: 0
  template:
    metadata:
      labels: {app: train, role: server}
    spec:
      restartPolicy: Never
      # The time in which a server must write its checkpoint.
      terminationGracePeriodSeconds: 120
      affinity:
        podAntiAffinity:
          # Each pod has a host name of its own, so only Kubernetes can keep two copies of a shard off one machine.
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app: train, role: server}
      containers:
        - name: server
          image: your-image
          command: [pslite, serve, --replicas, "2", --checkpoints, /checkpoints, --fall-back]
          envFrom: [configMapRef: {name: train}, secretRef: {name: train}]
          env:
            - {name: DMLC_ROLE, value: server}
            - name: DMLC_RANK
              valueFrom:
                fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}
          resources:
            requests: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: checkpoints, mountPath: /checkpoints}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: train-checkpoints}
---
# A drain takes one server at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: train-server}
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: train, role: server}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train-worker}
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  backoffLimitPerIndex: 5
  template:
    metadata:
      labels: {app: train, role: worker}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: worker
          image: your-image
          command: [python, -u, train.py]
          envFrom: [configMapRef: {name: train}, secretRef: {name: train}]
          env:
            - {name: DMLC_ROLE, value: worker}
          resources:
            requests: {cpu: "4", memory: 8Gi}
