name: admission-webhook
type: charm
summary: The example webhook, under Pebble
description: Applies its layer on every hook, and reports the daemon's status as its own.
base: ubuntu@24.04
platforms:
  amd64:
parts:
  charm:
    plugin: charm
    source: .
    # pebble-charm comes from git, and builds its binary as it is installed.
    build-packages: [git]
    build-snaps: [go]
containers:
  webhook:
    resource: image
resources:
  image:
    type: oci-image
    description: An image with admission-webhook on its PATH
config:
  options:
    port:
      type: int
      default: 4443
      description: The port that the webhook listens on.
