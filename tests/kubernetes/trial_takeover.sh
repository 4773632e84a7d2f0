# shellcheck shell=bash
# cluster.sh sources this. It takes over from upstream's daemon, $PEER, in a pod that is laid out as Juju's are. The
# readiness of our daemon must then reach the kubelet, which still probes upstream's.

in_pod() { kubectl exec --stdin juju --container workload -- "$@"; }
upstream() { in_pod /charm/bin/pebble "$@"; }
await_ready() { kubectl wait pod/juju --for "condition=Ready=$1" --timeout 90s; }

kubectl apply --filename "$here/juju-pod.yaml"
await 90 kubectl exec juju --container init -- true
kubectl exec --stdin juju --container init -- sh -c 'cat >/charm/bin/new && chmod 755 /charm/bin/new &&
	mv /charm/bin/new /charm/bin/pebble' <"$PEER"
await_ready true

add_layer() {
	in_pod sh -c 'cat >/charm/container/layer.yaml' <<<"$1"
	upstream add app /charm/container/layer.yaml --combine </dev/null
}
add_layer 'services: {web: {override: replace, startup: enabled, command: admission-webhook 4443}}'
upstream replan </dev/null
upstream exec -w / -- /usr/bin/pebble takeover </dev/null
in_pod /usr/bin/pebble status --wait 30s </dev/null

add_layer 'services: {web: {override: merge, health: ready}}'
upstream stop web </dev/null
await_ready false
upstream start web </dev/null
await_ready true

[ "$(kubectl get pod juju --output jsonpath='{.status.containerStatuses[0].restartCount}')" = 0 ]
echo "After a takeover, the pod's readiness follows our daemon's."
