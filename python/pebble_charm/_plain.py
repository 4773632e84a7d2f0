"""Upstream's daemon, which goes on running the container after a takeover that was not required has failed."""

from collections.abc import Sequence

import ops

from ._compare import changes_plan
from ._daemon import RealDaemon, connection_errors
from ._values import HistoryEntry, Port, Reason, Status


class PlainDaemon(RealDaemon):
    """Answers from upstream's routes where it can."""

    def is_changed_by(self, layer: str) -> bool:
        return changes_plan(layer, self._request("/v1/plan?format=yaml"))

    @connection_errors()
    def has_unstarted_services(self) -> bool:
        """Report whether an enabled service is neither running nor being retried."""
        return any(
            service.startup == ops.pebble.ServiceStartup.ENABLED
            and service.current == ops.pebble.ServiceStatus.INACTIVE
            for service in self._client.get_services()
        )

    @connection_errors()
    def status(self) -> Status:
        return plain_status(self._client)

    def history(self, services: Sequence[str]) -> list[HistoryEntry]:
        """Return nothing, as upstream keeps no history."""
        return []

    def ports(self, services: Sequence[str]) -> list[Port]:
        """Return nothing, as upstream's services declare no ports."""
        return []


def plain_status(client: ops.pebble.Client) -> Status:
    """Derive a status from what upstream's API says of the checks and the services."""
    reasons = [
        Reason("check", check.name, "degraded", f"check {check.name} is down")
        for check in client.get_checks()
        if check.status == ops.pebble.CheckStatus.DOWN
    ]
    for service in client.get_services():
        is_enabled = service.startup == ops.pebble.ServiceStartup.ENABLED
        has_failed = service.current != ops.pebble.ServiceStatus.INACTIVE
        should_run = is_enabled or has_failed
        if should_run and not service.is_running():
            reasons.append(Reason("service", service.name, "stopped", "is not running", service=service.name))
    return Status(reasons)
