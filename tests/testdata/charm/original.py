"""A charm with the shape of the admission-webhook charm: its port stands only in its check.

The one change is where update_layer comes from.
"""

import logging
import os

import ops
from charmed_kubeflow_chisme.exceptions import ErrorWithStatus

from pebble_charm import update_layer

logger = logging.getLogger(__name__)


class OriginalCharm(ops.CharmBase):
    def __init__(self, framework: ops.Framework) -> None:
        super().__init__(framework)
        for event in (self.on.install, self.on.config_changed, self.on.update_status, self.on.webhook_pebble_ready):
            framework.observe(event, self._reconcile)

    def _layer(self) -> ops.pebble.Layer:
        return ops.pebble.Layer(
            {
                "services": {
                    "webhook": {
                        "override": "replace",
                        "command": os.environ["WORKLOAD_COMMAND"],
                        "startup": "enabled",
                        "kill-delay": "300s",
                        "on-check-failure": {"webhook-up": "restart"},
                    }
                },
                "checks": {
                    "webhook-up": {
                        "override": "replace",
                        "period": "500ms",
                        "timeout": "20s",
                        "tcp": {"port": int(self.config["port"])},
                    }
                },
            }
        )

    def _reconcile(self, _: ops.EventBase) -> None:
        container = self.unit.get_container("webhook")
        try:
            update_layer("webhook", container, self._layer(), logger)
            if container.get_check("webhook-up").status != ops.pebble.CheckStatus.UP:
                raise ErrorWithStatus("the check is down", ops.MaintenanceStatus)
        except ErrorWithStatus as error:
            self.unit.status = error.status
        else:
            self.unit.status = ops.ActiveStatus()


if __name__ == "__main__":
    ops.main(OriginalCharm)
