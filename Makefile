GO ?= go
PYTHON ?= python3
BUILD := CGO_ENABLED=0 $(GO) build -trimpath -ldflags='-s -w'

# The race detector needs a C compiler. Without one the tests still run.
RACE := $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)

.PHONY: build bench dist demo test test-short test-ops test-python test-apiserver test-kubernetes simulate soak endurance lint lint-python clean

build:
	$(BUILD) -o bin/ ./cmd/pebble ./examples/admission-webhook/...

# ARCHES and RELEASE narrow and name it: make dist ARCHES=amd64 RELEASE=1.0.0
dist:
	GO="$(GO)" PYTHON="$(PYTHON)" scripts/dist.sh

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" examples/admission-webhook/demo.sh

test:
	$(GO) test $(RACE) -timeout 30m ./...

# Skips the slow tests, and most of the end-to-end suites.
test-short:
	$(GO) test -short ./...

# OPS_DIR is a checkout of canonical/operator, and PYTHON one that can run its tests.
test-ops:
	$(GO) test ./tests -count=1 -v -run Test/opsSuite

# It needs kube-apiserver, kubectl, etcd and openssl on the PATH.
test-apiserver:
	$(GO) test ./tests -count=1 -v -run Test/apiServerSuite

# It runs a real kubelet in qemu, and needs root. tests/kubernetes/run.sh says what else. PEER adds a takeover.
test-kubernetes:
	tests/kubernetes/run.sh

# Tests that need ops skip without OPS_DIR, and those of a takeover without PEER.
test-python:
	$(PYTHON) -B -m pytest -q python examples/charm -c python/pyproject.toml

# HISTORIES is how many random histories the core is held to, and SEED the first.
HISTORIES ?= 1000000
simulate:
	HISTORIES=$(HISTORIES) GOGC=800 $(GO) test ./internals/supervise -count=1 -timeout 0 -v -check.vv -check.f simulatorSuite

# SOAK is how long the model test runs, and SEED repeats its requests.
SOAK ?= 10m
soak:
	SOAK=$(SOAK) $(GO) test $(RACE) ./tests -count=1 -timeout 0 -v -run Test/modelSuite

endurance:
	ENDURANCE=full $(GO) test ./tests -count=1 -timeout 1h -v -run Test/enduranceSuite

# PEER is the path of another pebble to measure beside ours. CASES picks some.
# The proxy case needs wrk, and HAPROXY and KAMAL_PROXY are the paths of proxies to measure beside ours.
bench: build
	$(BUILD) -o bin/ ./bench
	bin/bench bin/pebble $(CASES)

lint:
	$(GO) vet ./...
	$(GO) tool -modfile=.ci/tools.mod golangci-lint run

# Without OPS_DIR the types of ops are unknown, and the rest is still checked.
lint-python:
	$(PYTHON) -m ruff check --config .ci/ruff.toml .
	$(PYTHON) -m ruff format --config .ci/ruff.toml --check .
	$(if $(OPS_DIR),,@echo "OPS_DIR is not set, so the calls to ops are not type-checked")
	MYPYPATH="$(OPS_DIR)" $(PYTHON) -m mypy --config-file python/pyproject.toml \
		$(if $(OPS_DIR),,--ignore-missing-imports --allow-subclassing-any --no-warn-return-any) \
		python/pebble_charm python/backend examples/charm/src

clean:
	rm -rf bin dist
