#!/usr/bin/env python3
"""The admission-webhook charm: send the layer, replan, and report what the daemon says."""

import contextlib
import json

import ops

# A string, because ops drops the keys that it does not know from a dict or a Layer.
# The port is written once, and reaches both the process and its check.
LAYER = """
services:
  webhook:
    override: replace
    command: admission-webhook ${ports.https}
    startup: enabled
    ports: {https: %d}
    ready: {port: https}
    on-check-failure: {webhook-up: restart}
checks:
  webhook-up:
    override: replace
    period: 30s
    threshold: 4
    tcp:
      port: ${ports.https}
"""


class WebhookCharm(ops.CharmBase):
    def __init__(self, framework: ops.Framework):
        super().__init__(framework)
        # ops emits this at the end of every hook.
        framework.observe(self.on.collect_unit_status, self._reconcile)

    def _reconcile(self, event: ops.CollectStatusEvent):
        container = self.unit.get_container("webhook")
        port = int(self.config["port"])
        try:
            # No comparison first: the daemon restarts only what has changed.
            container.add_layer("webhook", LAYER % port, combine=True)
            with contextlib.suppress(ops.pebble.ChangeError):  # the status will say why
                container.replan()
            self.unit.set_ports(port)
            event.add_status(daemon_status(container.pebble))
        except ops.pebble.ConnectionError:
            event.add_status(ops.WaitingStatus("waiting for Pebble"))
        except ops.pebble.APIError as refusal:
            event.add_status(ops.BlockedStatus(refusal.message))


def daemon_status(client: ops.pebble.Client) -> ops.StatusBase:
    """Turn GET /v1/status, for which ops has no method, into a unit's status."""
    with client.opener.open(client.base_url + "/v1/status", timeout=client.timeout) as reply:
        status = json.load(reply)["result"]
    if status["status"] == "ok":
        return ops.ActiveStatus()
    message = "; ".join(f"{r['name']}: {r['message']}" for r in status["reasons"])
    if status["status"] in ("starting", "stale"):
        return ops.MaintenanceStatus(message)
    return ops.BlockedStatus(message)


if __name__ == "__main__":
    ops.main(WebhookCharm)
