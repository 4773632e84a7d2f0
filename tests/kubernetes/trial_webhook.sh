# shellcheck shell=bash
# cluster.sh sources this. The example's pod must stay Ready through a good edit of its ConfigMap, and a bad one.

in_example() { kubectl --namespace webhook-example "$@"; }
in_webhook() { in_example exec deployment/webhook -- "$@"; }
edit_config() { in_example patch configmap webhook-config --patch "{\"data\": {\"forbidden.json\": \"$1\"}}"; }
webhook_has_logged() { in_example logs deployment/webhook | grep -F "$1"; }

# pod_history changes if the pod becomes unready for a moment, or its container restarts.
pod_history() {
	in_example get pod --output jsonpath='{..conditions[?(@.type=="Ready")]} {..containerID} {..restartCount}'
}

examples/kubernetes/install.sh
in_example rollout status deployment/webhook --timeout 200s
before=$(pod_history)

edit_config '[]'
await 150 webhook_has_logged 'Service "webhook" stopped.'
in_webhook pebble status --wait 30s

edit_config 'not JSON'
await 150 webhook_has_logged 'Service "webhook" rolled back'
# The status is "degraded", so its exit code is 1.
status=$(in_webhook pebble status || true)
echo "$status"
grep -q 'cannot read the forbidden names' <<<"$status"
in_webhook pebble health --level ready

if [ "$(pod_history)" != "$before" ]; then
	printf 'The pod has not stayed Ready:\n%s\n%s\n' "$before" "$(pod_history)" >&2
	exit 1
fi
echo "The pod has stayed Ready through a good edit and a bad one."
