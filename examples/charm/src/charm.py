#!/usr/bin/env python3
"""A charm for an unmodified nginx. A change to its config costs no request, and a bad one is undone."""

import contextlib

import ops

from pebble_charm import adopt

CONFIG_PATH = "/etc/nginx/nginx.conf"
# The daemon fills in ${ports.web} with each process's private port, and the charm fills in SITE.
CONFIG = """\
daemon off;
user nobody nogroup;
pid /run/nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    server {
        listen 127.0.0.1:${ports.web};
        location / { SITE }
    }
}
"""


def layer(port: int, site: str) -> dict[str, object]:
    """Build the layer. It holds nginx's config too, so that a rollback restores the file with the process."""
    return {
        "services": {
            "nginx": {
                "override": "replace",
                "command": f"nginx -c {CONFIG_PATH}",
                "startup": "enabled",
                "files": {CONFIG_PATH: {"content": CONFIG.replace("SITE", site), "expand": True}},
                "ports": {"web": port},
                "proxy": {"web": {"mode": "http"}},
                "ready": {"check": "site-up", "timeout": "5s"},
                "on-check-failure": {"site-up": "restart"},
                "update": {"order": "start-first", "on-failure": "rollback"},
                "health": "ready",
            }
        },
        "checks": {
            "site-up": {"override": "replace", "period": "5s", "http": {"url": "http://127.0.0.1:${ports.web}/"}},
        },
    }


class NginxCharm(ops.CharmBase):
    def __init__(self, framework: ops.Framework) -> None:
        super().__init__(framework)
        # ops emits this at the end of every hook.
        framework.observe(self.on.collect_unit_status, self._reconcile)

    def _reconcile(self, event: ops.CollectStatusEvent) -> None:
        port = int(self.config["port"])
        container = adopt(self.unit.get_container("nginx"))
        # If the container is not up yet, or the daemon refuses the layer, unit_status reports that below.
        with contextlib.suppress(ops.pebble.ConnectionError, ops.pebble.APIError):
            if container.apply("nginx", layer(port, str(self.config["site"]))).ok:
                self.unit.set_ports(port)
        event.add_status(container.unit_status())


if __name__ == "__main__":
    ops.main(NginxCharm)
