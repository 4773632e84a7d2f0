#!/bin/bash
# Builds the project's Dockerfile, unchanged, and saves the images that the node needs in $WORK/images.
# It must run in a mount namespace of its own.
set -euo pipefail

podman_prefix=$WORK/podman
scratch=$WORK/podman-scratch
GOMODCACHE=$(go env GOMODCACHE)
GOCACHE=$(go env GOCACHE)
GOROOT=$(go env GOROOT)

# confine_podman keeps podman from changing the machine's cgroups, and from writing outside $WORK.
confine_podman() {
	local mount settings=$scratch/.config/containers
	for mount in $(awk '$3 ~ /^cgroup/ || $2 == "/sys/fs/cgroup" {print $2}' /proc/mounts); do
		mount -o remount,bind,ro "$mount"
	done
	for mount in /run /dev/shm /var/lib; do
		mount -t tmpfs none $mount
	done
	mkdir -p "$settings" "$scratch/tmp"
	cat >"$settings/containers.conf" <<-END
		[containers]
		cgroups = "disabled"
		netns = "none"
		default_ulimits = []
		[engine]
		runtime = "crun"
		cgroup_manager = "cgroupfs"
		events_logger = "file"
		conmon_path = ["$podman_prefix/bin/conmon"]
		helper_binaries_dir = ["$podman_prefix/bin", "$podman_prefix/lib/podman", "$podman_prefix/libexec/podman"]
		[engine.runtimes]
		crun = ["$podman_prefix/bin/crun"]
	END
	cat >"$settings/storage.conf" <<-END
		[storage]
		driver = "vfs"
		graphroot = "$scratch/storage"
		runroot = "/run/containers"
	END
	echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$settings/policy.json"
	: >"$settings/registries.conf"
	export HOME=$scratch TMPDIR=$scratch/tmp PATH=$podman_prefix/bin:$PATH PODMAN_IGNORE_CGROUPSV1_WARNING=1
	export CONTAINERS_CONF=$settings/containers.conf CONTAINERS_STORAGE_CONF=$settings/storage.conf
	export CONTAINERS_REGISTRIES_CONF=$settings/registries.conf

	# The helper of a build's chroot ignores conda's path for libraries, so it is shown them in the usual place.
	local libraries=/usr/lib/x86_64-linux-gnu
	mkdir /run/lib
	cp -L "$podman_prefix"/lib/lib{gpgme.so.11,seccomp.so.2,assuan.so.?,gpg-error.so.0} /run/lib
	mount -t overlay none -o lowerdir=/run/lib:$libraries $libraries
}

# import_golang stands in for the Dockerfile's base image, so that no registry is needed. The stand-in has busybox and
# a CA bundle, and the build mounts this machine's Go and its caches.
import_golang() {
	local root=$scratch/golang applet
	mkdir -p "$root"/{bin,tmp,etc/ssl/certs}
	cp "$WORK/guest/bin/busybox" "$root/bin/"
	for applet in $("$root/bin/busybox" --list); do
		[ -e "$root/bin/$applet" ] || ln -s busybox "$root/bin/$applet"
	done
	cp /etc/ssl/certs/ca-certificates.crt "$root/etc/ssl/certs/"
	tar -C "$root" -c . | podman import --quiet --change 'ENV PATH=/usr/local/go/bin:/bin' --change 'ENV GOPROXY=off' \
		--change 'ENV GOMODCACHE=/mod' --change 'ENV GOCACHE=/cache' - docker.io/library/golang:1.26
}

# import_pause stands in for the image that holds a pod's namespaces.
import_pause() {
	mkdir "$scratch/pause"
	cp "$WORK/guest/usr/bin/catatonit" "$scratch/pause/pause"
	tar -C "$scratch/pause" -c . | podman import --quiet --change 'ENTRYPOINT ["/pause", "-P"]' - localhost/pause:1
}

# build uses a chroot, as a build in a container cannot do without cgroups. The host's network is only loopback here.
build() {
	podman build --quiet --pull=never --network=host --isolation=chroot --format=docker \
		--ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \
		--volume "$GOROOT:/usr/local/go:ro" --volume "$GOMODCACHE:/mod:ro" --volume "$GOCACHE:/cache" "$@"
}

rm -rf "$scratch" "$WORK/images"
mkdir -p "$WORK/images"
trap 'rm -rf "$scratch"' EXIT
confine_podman
import_golang
import_pause
build --tag admission-webhook --target example .
# The takeover's pod needs a shell.
printf 'FROM admission-webhook\nCOPY --from=golang:1.26 /bin /bin\n' | build --tag with-shell --file - "$scratch/pause"
podman save --quiet --multi-image-archive --output "$WORK/images/webhook.tar" admission-webhook with-shell
podman save --quiet --output "$WORK/images/pause.tar" localhost/pause:1
