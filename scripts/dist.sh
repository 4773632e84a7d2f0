#!/bin/sh
# Builds the release archives, the Python wheels and their checksums into $DIST (by default dist/).
# The same commit, Go release and zlib give the same bytes, wherever it is checked out.
set -eu
cd "$(dirname "$0")/.."

: "${GO:=go}" "${PYTHON:=python3}" "${DIST:=dist}" "${ARCHES:=amd64 arm64 ppc64le s390x riscv64}"
: "${RELEASE:=$(git describe --tags --always --dirty --abbrev=12 2>/dev/null || echo dev)}"
: "${SOURCE_DATE_EPOCH:=$(git log -1 --format=%ct 2>/dev/null || echo 0)}"
RELEASE=${RELEASE#v}

# Override the Go settings of whoever runs this, as they would change the binaries.
export CGO_ENABLED=0 GOFLAGS=-mod=readonly GOWORK=off LC_ALL=C
export GOAMD64=v1 GOARM64=v8.0 GOPPC64=power8 GORISCV64=rva20u64
unset GOOS GOARCH GOEXPERIMENT GZIP TAR_OPTIONS

build() {
	"$GO" build -trimpath -buildvcs=false -o "$1" \
		-ldflags="-s -w -X $("$GO" list -m)/internals/version.release=$RELEASE" ./cmd/pebble
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$DIST" "$work/extras/completions"
rm -f "$DIST"/pebble_*.tar.gz "$DIST"/pebble_*.whl

wheels=yes
if ! "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
	wheels=
	echo "warning: no wheels are built, as $PYTHON is not Python 3.9 or later" >&2
fi

build "$work/native"
"$work/native" help --man >"$work/extras/pebble.8"
"$work/native" completion bash >"$work/extras/completions/pebble.bash"
"$work/native" completion zsh >"$work/extras/completions/_pebble"
"$work/native" completion fish >"$work/extras/completions/pebble.fish"
for file in LICENSE NOTICE README.md docs/layer.schema.json; do
	[ ! -e "$file" ] || cp "$file" "$work/extras"
done

for arch in $ARCHES; do
	name=pebble_${RELEASE}_linux_$arch
	cp -R "$work/extras" "$work/$name"
	(export GOOS=linux GOARCH="$arch" && build "$work/$name/pebble")
	tar -C "$work" -cf "$work/$name.tar" --format=ustar --sort=name --mtime="@$SOURCE_DATE_EPOCH" \
		--owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX,a-s "$name"
	gzip -9n <"$work/$name.tar" >"$DIST/$name.tar.gz"
	if [ -n "$wheels" ]; then
		RELEASE=$RELEASE PEBBLE_BINARY=$work/$name/pebble "$PYTHON" -B python/backend/build_backend.py "$DIST"
	fi
done

cd "$DIST"
sha256sum pebble_*.tar.gz ${wheels:+pebble_*.whl} | tee SHA256SUMS
