apiVersion: apps/v1
kind: Deployment
metadata:
  name: prmonitor
  labels:
    app.kubernetes.io/name: prmonitor
spec:
  replicas: 3
  # Time for a new pod to restore its shards before the next one is replaced.
  minReadySeconds: 30
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: prmonitor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: prmonitor
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: prmonitor
      containers:
        - name: prmonitor
          # Build it from deploy/Dockerfile and push it to your registry.
          image: prmonitor:0.1.0
          args: [run, /etc/prmonitor/config.yaml]
          # Values for ${VAR} in the config.
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          envFrom:
            - secretRef: {name: prmonitor, optional: true}
          ports:
            - {name: web, containerPort: 8990}
          # Only readiness needs Kafka, until the pod has read its counts.
          startupProbe:
            httpGet: {path: /-/healthy, port: web}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /-/healthy, port: web}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /-/ready, port: web}
            periodSeconds: 5
            timeoutSeconds: 5
          # Held events may take half of the limit. Leave room for twice a replica's share.
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/prmonitor, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: prmonitor}
        - name: tmp
          emptyDir: {}
