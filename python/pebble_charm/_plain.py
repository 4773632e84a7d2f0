"""Upstream's daemon, which goes on running the container after a takeover that was not required has failed."""

import hashlib
from collections.abc import Sequence

import ops

from ._compare import changes_plan
from ._daemon import RealDaemon, connection_errors
from ._memo import Memo
from ._summary import describe_error
from ._values import ApplyResult, HistoryEntry, Port, Reason, Status

# These are names in the memo of what was sent.
_PLAN = "plan"
_OWES_REPLAN = "owes replan"


class PlainDaemon(RealDaemon):
    """Answers from upstream's routes where it can."""

    def __init__(self, client: ops.pebble.Client) -> None:
        super().__init__(client)
        # This has a digest of each layer that was sent, and one of the plan as those layers left it.
        self._sent = Memo(client, self.directory() / "pebble-charm-sent.json")
        # This names the services that a failed replan has stopped. Upstream shows those only as inactive.
        self._lost = Memo(client, self.directory() / "pebble-charm-lost.json")

    def add_layer_if_changed(self, label: str, layer: str) -> None:
        """Add a layer, unless that would change nothing, and record that a replan is owed for it."""
        plan = self._request("/v1/plan?format=yaml")
        sent = self._sent.read()
        if sent.get(_PLAN) != _digest(plan):
            # Somebody else has changed the plan, or the container is new.
            sent = {name: text for name, text in sent.items() if name == _OWES_REPLAN}
        # A layer that a higher one overrides differs from the plan for good, so the plan alone cannot tell.
        if sent.get(f"layer {label}") == _digest(layer) or not changes_plan(layer, plan):
            return
        # The debt is recorded first, as the layer may arrive although its request fails.
        sent = sent | {_OWES_REPLAN: "yes"}
        self._sent.write(sent)
        self.add_layer(label, layer, True)
        plan = self._request("/v1/plan?format=yaml")
        self._sent.write(sent | {f"layer {label}": _digest(layer), _PLAN: _digest(plan)})

    def needs_replan(self) -> bool:
        return _OWES_REPLAN in self._sent.read() or self._has_unstarted_services()

    def replan(self, timeout: float) -> ApplyResult:
        ran_before = self._running()
        result = super().replan(timeout)
        if result.error is not None:
            for name in ran_before - self._running():
                self._lost.set(name, result.error)
        self._sent.set(_OWES_REPLAN, None)
        return result

    @connection_errors()
    def _has_unstarted_services(self) -> bool:
        """Report whether an enabled service is neither running nor being retried."""
        return any(
            service.startup == ops.pebble.ServiceStartup.ENABLED
            and service.current == ops.pebble.ServiceStatus.INACTIVE
            for service in self._client.get_services()
        )

    def _running(self) -> set[str]:
        return {service.name for service in self.services() if service.current == "active"}

    @connection_errors()
    def status(self) -> Status:
        reasons = list(plain_status(self._client).reasons)
        for name, error in self._lost.read().items():
            if any(service.name == name and service.current != "active" for service in self.services()):
                reasons.append(
                    Reason(
                        "service",
                        name,
                        "failed",
                        f"was stopped by a replan that failed: {describe_error(error)}",
                        service=name,
                    )
                )
            else:
                self._lost.set(name, None)
        return Status(reasons)

    def history(self, services: Sequence[str]) -> list[HistoryEntry]:
        """Return nothing, as upstream keeps no history."""
        return []

    def ports(self, services: Sequence[str]) -> list[Port]:
        """Return nothing, as upstream's services declare no ports."""
        return []


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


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
