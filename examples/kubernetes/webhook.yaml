# The example webhook under Pebble, as PID 1 of its container. README.md says how to install it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: webhook-layers
data:
  001-webhook.yaml: |
    services:
      webhook:
        override: replace
        startup: enabled
        working-dir: /run/webhook
        command: admission-webhook -graceful -cert tls/tls.crt -key tls/tls.key -forbid forbidden.json ${ports.https}
        # The webhook reads Pebble's copies of these files, so a bad edit of either can be undone.
        files:
          forbidden.json: {source: /etc/webhook/config/forbidden.json}
          tls: {source: /etc/webhook/tls}
        auto-replan: true
        # Pebble serves 4443 on the pod's address, and gives each process a private port.
        ports: {https: 4443}
        proxy:
          https: {mode: tcp}
        # The API server keeps its connections open until the webhook asks it to leave, so there is no use in waiting.
        drain-timeout: 1s
        ready: {check: webhook-up}
        # Kubernetes sends traffic to the pod only while the webhook is ready.
        health: ready
        update: {order: start-first, on-failure: rollback}
        on-check-failure: {webhook-up: restart}
    checks:
      # Were its level "alive", Kubernetes would kill the container while Pebble restarts the webhook.
      webhook-up:
        override: replace
        level: ready
        period: 5s
        http:
          url: https://127.0.0.1:${ports.https}/healthz
          insecure: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: webhook-config
data:
  forbidden.json: |
    ["forbidden"]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: webhook
spec:
  selector:
    matchLabels: {app: webhook}
  template:
    metadata:
      labels: {app: webhook}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: webhook
          image: admission-webhook
          imagePullPolicy: IfNotPresent
          args: [--verbose, --http, ":38813"]
          ports:
            - {name: https, containerPort: 4443}
          livenessProbe:
            httpGet: {path: "/v1/health?level=alive", port: 38813}
            periodSeconds: 5
            timeoutSeconds: 4
          readinessProbe:
            httpGet: {path: "/v1/health?level=ready", port: 38813}
            periodSeconds: 1
            timeoutSeconds: 4
            failureThreshold: 1
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/pebble/default}
            - {name: layers, mountPath: /var/lib/pebble/default/layers}
            - {name: copies, mountPath: /run/webhook}
            # With a subPath, Kubernetes would never update these.
            - {name: config, mountPath: /etc/webhook/config}
            - {name: tls, mountPath: /etc/webhook/tls}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: layers, configMap: {name: webhook-layers}}
        - {name: copies, emptyDir: {medium: Memory}}
        - {name: config, configMap: {name: webhook-config}}
        - {name: tls, secret: {secretName: webhook-tls}}
---
apiVersion: v1
kind: Service
metadata:
  name: webhook
spec:
  selector: {app: webhook}
  ports:
    - {port: 443, targetPort: https}
