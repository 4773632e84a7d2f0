# A workload container as Juju lays it out, with a user that is not root. The test puts upstream's binary in /charm/bin.
apiVersion: v1
kind: Pod
metadata:
  name: juju
spec:
  securityContext: {fsGroup: 170}
  initContainers:
    - name: init
      image: with-shell
      imagePullPolicy: Never
      command: [sh, -c, "until [ -e /charm/bin/pebble ]; do sleep 1; done; sleep 2"]
      volumeMounts:
        - {name: charm-data, mountPath: /charm/bin, subPath: charm/bin}
  containers:
    - name: workload
      image: with-shell
      imagePullPolicy: Never
      command: [/charm/bin/pebble, run, --create-dirs, --hold, --http, ":38813", --verbose]
      env:
        - {name: PEBBLE_SOCKET, value: /charm/container/pebble.socket}
        - {name: PEBBLE, value: /charm/container/pebble}
        - {name: PEBBLE_COPY_ONCE, value: /var/lib/pebble/default}
      securityContext: {runAsUser: 1000, runAsGroup: 1000}
      # The timeouts are longer than Juju's, as the node is emulated.
      livenessProbe:
        httpGet: {path: "/v1/health?level=alive", port: 38813}
        initialDelaySeconds: 30
        periodSeconds: 5
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: "/v1/health?level=ready", port: 38813}
        periodSeconds: 2
        timeoutSeconds: 5
        failureThreshold: 1
      volumeMounts:
        - {name: charm-data, mountPath: /charm/bin, subPath: charm/bin, readOnly: true}
        - {name: charm-data, mountPath: /charm/container, subPath: charm/containers/workload}
  volumes:
    - {name: charm-data, emptyDir: {}}
