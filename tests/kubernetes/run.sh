#!/bin/bash
# Builds the Dockerfile with podman, and tries examples/kubernetes under a real kubelet, which runs in qemu.
#
# It needs root on Debian for amd64, with Go, micromamba, iproute2, e2fsprogs and openssl, and an "apt-get update" that
# is not too old. It installs nothing: the programs are unpacked in $WORK, and kept there for the next run. Everything
# runs in new namespaces, and ends with this script. With $PEER, the path of upstream's binary, it also tries a takeover.
set -euo pipefail
cd "$(dirname "$0")/../.."

export WORK=${XDG_CACHE_HOME:-/var/tmp}/pebble-kubernetes
here=tests/kubernetes

# contained COMMAND... runs a command in new namespaces, with no network but loopback.
contained() {
	env -u http_proxy -u https_proxy -u HTTP_PROXY -u HTTPS_PROXY \
		unshare --pid --fork --net --mount --uts --ipc --mount-proc --kill-child \
		sh -c 'ip link set lo up && exec "$@"' sh "$@"
}

$here/fetch.sh
contained $here/images.sh
contained $here/cluster.sh
echo "Passed in $SECONDS s."
