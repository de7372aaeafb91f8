# Two nodes on an existing bus. Set the image and the bus's URL; docs/containers.md has the rest.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mesh-tools
data:
  mesh-tools.toml: |
    [bus]
    url = "nats://nats:4222"

    [http]
    listen = "0.0.0.0:9464"

    [modules.time]
    command = "uvx"
    args = ["mcp-server-time==2026.10.19"]
    inherit_env = false
    handshake_timeout = "2m"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mesh-tools
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: mesh-tools }
  template:
    metadata:
      labels: { app.kubernetes.io/name: mesh-tools }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9464" }
    spec:
      # More than shutdown_timeout and the longest stop_timeout together.
      terminationGracePeriodSeconds: 45
      # Bundles could read the token, and services named nats or mesh-tools would set NATS_* and MESH_TOOLS_*.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: node
          image: mesh-tools:full
          env:
            - { name: MESH_TOOLS_CONFIG, value: /etc/mesh-tools/mesh-tools.toml }
            - { name: MESH_TOOLS_LOG_FORMAT, value: json }
            # No two nodes on a bus may share a name.
            - name: MESH_TOOLS_NODE
              valueFrom:
                fieldRef: { fieldPath: metadata.name }
            - name: MESH_TOOLS_BUS__TOKEN
              valueFrom:
                secretKeyRef: { name: mesh-tools, key: bus-token, optional: true }
          ports:
            - { name: http, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 30
          # Not /readyz: a restart would not bring a lost bus back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 256Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/mesh-tools, readOnly: true }
            - { name: state, mountPath: /var/lib/mesh-tools }
            - { name: home, mountPath: /home/mesh }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: mesh-tools } }
        - { name: state, emptyDir: {} }
        - { name: home, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: mesh-tools
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: mesh-tools }
