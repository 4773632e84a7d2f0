GO ?= go
BUILD := CGO_ENABLED=0 $(GO) build -trimpath -ldflags='-s -w'

# The race detector needs a C compiler. Without one the tests still run.
RACE := $(if $(filter 1,$(shell $(GO) env CGO_ENABLED)),-race)

.PHONY: build demo test lint clean

build:
	$(BUILD) -o bin/ ./cmd/pebble ./examples/admission-webhook

demo: build
	@PATH="$(CURDIR)/bin:$$PATH" examples/admission-webhook/demo.sh

test:
	$(GO) test $(RACE) -timeout 30m ./...

lint:
	$(GO) vet ./...
	$(GO) tool -modfile=.ci/tools.mod golangci-lint run

clean:
	rm -rf bin dist
