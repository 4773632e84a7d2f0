name: nginx-example
type: charm
summary: An unmodified nginx, whose config changes with no lost request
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
  nginx:
    resource: image
resources:
  image:
    type: oci-image
    description: An image with nginx on its PATH, such as the official one
config:
  options:
    port:
      type: int
      default: 8080
      description: The port on which the site is served.
    site:
      type: string
      default: return 200 "hello\n";
      description: The directives of nginx's "location /", such as a proxy_pass.
