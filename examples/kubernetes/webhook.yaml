# The example webhook under Pebble, as PID 1 of its container.
#
#   docker build -t admission-webhook --target example .
#   kubectl apply -f examples/kubernetes/webhook.yaml
#   kubectl edit configmap webhook-config
#   kubectl exec deploy/webhook -- pebble history
#
# Once the kubelet has delivered the edit, Pebble starts a new process, and moves the traffic to it. The pod stays.
apiVersion: v1
kind: ConfigMap
metadata:
  name: webhook-layers
data:
  001-webhook.yaml: |
    services:
      webhook:
        override: replace
        command: admission-webhook ${ports.http}
        startup: enabled
        ports: {http: 4443}
        # Pebble serves 4443 on the pod's address, and gives each process a private port.
        proxy:
          http: {mode: http}
        ready: {check: webhook-up}
        update: {order: start-first, on-failure: rollback}
        watch: [/etc/webhook/policy.yaml]
        auto-replan: true
        on-check-failure: {webhook-up: restart}
    checks:
      # Its level is "ready", so that Pebble restarts the service while Kubernetes
      # holds traffic back. Were it "alive", Kubernetes would kill the container.
      webhook-up:
        override: replace
        level: ready
        period: 5s
        start-period: 30s
        http:
          url: http://127.0.0.1:${ports.http}/healthz
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: webhook-config
data:
  # It stands for your own program's config: the example does not read it.
  policy.yaml: |
    allow: all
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
      containers:
        - name: webhook
          image: admission-webhook
          imagePullPolicy: IfNotPresent
          args: [--verbose, --http, ":38813"]
          livenessProbe:
            httpGet: {path: "/v1/health?level=alive", port: 38813}
            periodSeconds: 5
          readinessProbe:
            httpGet: {path: "/v1/health?level=ready", port: 38813}
            periodSeconds: 5
            failureThreshold: 1
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/pebble/default}
            - {name: layers, mountPath: /var/lib/pebble/default/layers}
            # With a subPath, Kubernetes would never update the file.
            - {name: config, mountPath: /etc/webhook}
      volumes:
        - {name: state, emptyDir: {}}
        - {name: layers, configMap: {name: webhook-layers}}
        - {name: config, configMap: {name: webhook-config}}
