#!/bin/bash
# Runs a cluster of one node, and the trials on it. The control plane runs here, and the node in qemu, so that the
# kubelet has a kernel and cgroups of its own. It must run in new PID and network namespaces.
set -euo pipefail

here=$(dirname "$0")
# The directory has the logs of the last run.
run=$WORK/cluster
guest=$WORK/guest
export PATH=$WORK/kubernetes/bin:$PATH KUBECONFIG=$run/kubeconfig HOME=$run

# await SECONDS COMMAND... repeats a command until it succeeds.
await() {
	local deadline=$((SECONDS + $1))
	shift
	until "$@" >/dev/null 2>&1; do
		if [ $SECONDS -ge $deadline ]; then
			echo "Gave up waiting for: $*" >&2
			return 1
		fi
		sleep 0.5
	done
}

start_control_plane() {
	# The guest reaches this host's loopback as 10.0.2.2.
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
		-addext subjectAltName=IP:127.0.0.1,IP:10.0.2.2,DNS:localhost -keyout "$run/key" -out "$run/crt" 2>/dev/null
	echo 'secret,admin,admin,system:masters' >"$run/tokens"
	cat >"$KUBECONFIG" <<-END
		clusters: [{name: test, cluster: {server: "https://127.0.0.1:6443", certificate-authority-data: $(base64 -w0 "$run/crt")}}]
		users: [{name: test, user: {token: secret}}]
		contexts: [{name: test, context: {cluster: test, user: test}}]
		current-context: test
	END
	etcd --data-dir "$run/etcd" --unsafe-no-fsync >"$run/etcd.log" 2>&1 &
	kube-apiserver --etcd-servers http://127.0.0.1:2379 --bind-address 127.0.0.1 --advertise-address 127.0.0.1 \
		--endpoint-reconciler-type none --tls-cert-file "$run/crt" --tls-private-key-file "$run/key" \
		--token-auth-file "$run/tokens" --service-cluster-ip-range 10.96.0.0/24 \
		--service-account-issuer https://localhost --service-account-key-file "$run/crt" \
		--service-account-signing-key-file "$run/key" --kubelet-preferred-address-types Hostname \
		--disable-admission-plugins ServiceAccount >"$run/apiserver.log" 2>&1 &
	await 120 kubectl get namespace default
	kube-controller-manager --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false \
		--controllers deployment,replicaset >"$run/controllers.log" 2>&1 &
	kube-scheduler --kubeconfig "$KUBECONFIG" --secure-port 0 --leader-elect=false >"$run/scheduler.log" 2>&1 &
}

# make_disk writes the node's root file system: the files of node/, the programs, the kernel's modules and the images.
make_disk() {
	local root=$run/root applet module
	mkdir -p "$root"/{bin,proc,sys,dev,run,tmp,modules,opt/cni/bin,var/log,var/lib}
	cp -R "$here/node/." "$root"
	cp "$guest"/bin/busybox "$guest"/usr/bin/{containerd,containerd-shim-runc-v2,ctr} "$guest"/usr/sbin/runc \
		"$WORK/kubernetes/bin/kubelet" /usr/bin/{mount,umount} "$root/bin/"
	cp "$guest"/usr/lib/cni/{ptp,host-local,loopback} "$root/opt/cni/bin/"
	# ldd fails for the programs that are static.
	{ ldd "$root"/bin/* 2>/dev/null || true; } | grep -o ' /lib[^ ]*\|	/lib[^ ]*' | sort -u | xargs cp --parents -L -t "$root"
	for applet in $("$root/bin/busybox" --list); do
		[ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
	done
	while read -r module; do
		find "$guest/lib/modules" -name "$module.ko" -exec cp {} "$root/modules/" \;
	done <"$root/etc/modules"
	cp "$WORK"/images/*.tar "$root/"
	cp "$run"/{crt,key} "$root/etc/"
	sed s/127.0.0.1/10.0.2.2/ "$KUBECONFIG" >"$root/etc/kubeconfig"
	mkfs.ext4 -q -d "$root" "$run/disk" 3G
	rm -r "$root"
}

start_node() {
	local qemu=$WORK/qemu
	LD_LIBRARY_PATH=$qemu/usr/lib/x86_64-linux-gnu:$qemu/lib/x86_64-linux-gnu \
		QEMU_MODULE_DIR=$qemu/usr/lib/x86_64-linux-gnu/qemu "$qemu/usr/bin/qemu-system-x86_64" \
		-L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" -accel tcg -smp 2 -m 2048 \
		-nodefaults -display none -no-reboot -serial "file:$run/console.log" -kernel "$guest"/boot/vmlinuz-* \
		-append 'console=ttyS0 quiet root=/dev/nvme0n1 rootwait rw init=/init mitigations=off panic=-1' \
		-drive "file=$run/disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=1 \
		-netdev user,id=net,ipv6=off,hostfwd=tcp:127.0.0.1:10250-:10250 -device virtio-net-pci,netdev=net,romfile= &
	await 400 kubectl wait node/localhost --for condition=Ready --timeout 5s
	# The controller that would remove this taint does not run.
	kubectl taint node localhost node.kubernetes.io/not-ready-
}

rm -rf "$run"
mkdir -p "$run"
trap 'rm -rf "$run/disk" "$run/etcd"' EXIT
start_control_plane
make_disk
start_node

# shellcheck source=tests/kubernetes/trial_webhook.sh
. "$here/trial_webhook.sh"
if [ -n "${PEER:-}" ]; then
	# shellcheck source=tests/kubernetes/trial_takeover.sh
	. "$here/trial_takeover.sh"
else
	echo "Skipped the takeover: PEER does not name upstream's binary."
fi
