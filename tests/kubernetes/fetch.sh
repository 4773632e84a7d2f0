#!/bin/bash
# Unpacks the engines in $WORK, from conda-forge and Debian, unless an earlier run has.
set -euo pipefail

# from_conda NAME PACKAGE... makes the environment $WORK/NAME.
from_conda() {
	local prefix=$WORK/$1
	shift
	[ -d "$prefix/conda-meta" ] || micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge "$@"
}

# from_debian NAME PACKAGE... unpacks packages in $WORK/NAME. Installing them would start services.
from_debian() {
	local target=$WORK/$1 downloads=$WORK/downloads package
	shift
	[ ! -d "$target" ] || return 0
	rm -rf "$downloads"
	mkdir -p "$downloads/unpacked"
	(cd "$downloads" && apt-get -qq -o APT::Sandbox::User=root download "$@")
	for package in "$downloads"/*.deb; do
		dpkg -x "$package" "$downloads/unpacked"
	done
	mv "$downloads/unpacked" "$target"
	rm -r "$downloads"
}

from_conda kubernetes kubernetes-server kubernetes-node kubernetes-client etcd
from_conda podman podman crun

mapfile -t missing < <(apt-get --simulate install --no-install-recommends qemu-system-x86 | awk '/^Inst/ {print $2}')
from_debian qemu qemu-system-x86 qemu-system-common qemu-system-data seabios "${missing[@]}"
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends/ {print $2}')
from_debian guest "$kernel" containerd runc containernetworking-plugins busybox-static catatonit

go mod download
