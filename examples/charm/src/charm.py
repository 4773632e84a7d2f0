#!/usr/bin/env python3
"""The admission-webhook charm: apply the layer on every hook, and report what the daemon says."""

import contextlib

import ops

from pebble_charm import adopt


def layer(port: int) -> dict[str, object]:
    """Build the webhook's layer. The port is declared once, and the command and the check both refer to it."""
    return {
        "services": {
            "webhook": {
                "override": "replace",
                "command": "admission-webhook ${ports.https}",
                "startup": "enabled",
                "ports": {"https": port},
                "ready": {"port": "https", "timeout": "10s"},
                "on-check-failure": {"webhook-up": "restart"},
            }
        },
        "checks": {"webhook-up": {"override": "replace", "period": "5s", "tcp": {"port": "${ports.https}"}}},
    }


class WebhookCharm(ops.CharmBase):
    def __init__(self, framework: ops.Framework) -> None:
        super().__init__(framework)
        # ops emits this at the end of every hook.
        framework.observe(self.on.collect_unit_status, self._reconcile)

    def _reconcile(self, event: ops.CollectStatusEvent) -> None:
        port = int(self.config["port"])
        container = adopt(self.unit.get_container("webhook"))
        # If the container is not up yet, or the daemon refuses the port, unit_status reports that below.
        with contextlib.suppress(ops.pebble.ConnectionError, ops.pebble.APIError):
            container.apply("webhook", layer(port))
            self.unit.set_ports(port)
        event.add_status(container.unit_status())


if __name__ == "__main__":
    ops.main(WebhookCharm)
