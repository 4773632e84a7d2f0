# An image that holds only pebble and a CA bundle. Add programs and layers on top
# of it, or copy /usr/bin/pebble out of it. See docs/reference/containers.md.
#
#   docker build -t pebble --build-arg RELEASE="$(git describe --tags --always)" .
#   docker build -t admission-webhook --target example .

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH RELEASE=dev
ENV CGO_ENABLED=0 GOARCH=$TARGETARCH
RUN go build -trimpath -o /out/ \
      -ldflags="-s -w -X $(go list -m)/internals/version.release=${RELEASE#v}" \
      ./cmd/pebble ./examples/admission-webhook
# Any uid may keep its socket and state in the default directory, as in a rock.
RUN mkdir -p /state/pebble/default/layers && chmod 1777 /state/pebble/default

FROM scratch AS base
COPY --from=build /out/pebble /usr/bin/pebble
COPY --from=build /state/ /var/lib/
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
USER 584792:584792
ENTRYPOINT ["/usr/bin/pebble", "enter"]

# The image that examples/kubernetes runs.
FROM base AS example
COPY --from=build /out/admission-webhook /usr/bin/admission-webhook

FROM base
