"""The container that a charm works with."""

import contextlib
import dataclasses
import logging
import os
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import ops

from ._apply import Application
from ._daemon import Daemon, RealDaemon, connection_errors
from ._files import Files
from ._memo import Memo
from ._plain import PlainDaemon
from ._plan import Plan, layer_text
from ._simulated import SimulatedDaemon
from ._summary import describe_error, summarize
from ._takeover import PACKAGED_BINARY, AdoptError, describe_attempt, take_over
from ._values import ApplyResult, HistoryEntry, Port, Reason, ServiceState, Status, Step

logger = logging.getLogger(__package__)

Layer: TypeAlias = str | Mapping[str, object] | ops.pebble.Layer

_STATUSES = {"active": ops.ActiveStatus, "maintenance": ops.MaintenanceStatus, "blocked": ops.BlockedStatus}

# All the handlers of a hook get the same Container, so that unit_status in one handler can report an apply that
# failed in another.
_adopted: "weakref.WeakKeyDictionary[ops.Container, Container]" = weakref.WeakKeyDictionary()


def adopt(
    container: ops.Container, *, binary: str | os.PathLike[str] | None = None, required: bool = True
) -> "Container":
    """Make this project's daemon run the container, in place of the one that Juju started. This is the takeover.

    Once the takeover is done, a call costs one request.

    A container that is not up yet is no error: the takeover is left to the first call that reaches it.

    Args:
        container: what `unit.get_container` returned.
        binary: a file in the charm's container to run, in place of the one in this package.
        required: if false, a takeover that fails is logged, and Juju's daemon is used until the container restarts.

    Raises:
        AdoptError: a takeover that is required has failed, or there is no binary for it.
    """
    adopted = container if isinstance(container, Container) else _adopted.get(container)
    if adopted is None:
        adopted = _adopted[container] = Container(container)
    if binary is not None:
        adopted._binary = Path(binary)
    adopted._is_required = required
    adopted.can_connect()
    return adopted


@dataclasses.dataclass
class _HookOutcome:
    """How the applies of one hook have failed, where the daemon's own status may not show it."""

    situation: object
    """What `Daemon.situation` returned in that hook."""
    unreached: set[str] = dataclasses.field(default_factory=set)
    """The labels of the layers that did not reach the daemon."""
    was_unanswered: bool = False
    """True if `is_adopted` last said no only because no daemon answered."""
    replan_error: str | None = None
    retried: Sequence[Reason] = ()
    """The failures that the latest replan was still retrying when apply stopped waiting."""


class Container(ops.Container):
    """An `ops.Container` with methods for this daemon's own features. Get one from `adopt`."""

    def __init__(self, container: ops.Container) -> None:
        # ops has no public way to construct a Container, so this copies the attributes of an existing one.
        self.__dict__.update(vars(container))
        client = container.pebble
        # Under ops.testing the client is simulated, and has no HTTP opener.
        self._ours: Daemon = RealDaemon(client) if hasattr(client, "opener") else SimulatedDaemon(container)
        self._binary = PACKAGED_BINARY
        self._is_required = True
        # The daemon that is known to answer, or None if that has yet to be found out.
        self._answering: Daemon | None = None
        self._outcome = _HookOutcome(situation=None)
        # Why each layer was not applied, by its label. The daemon's status says nothing of a layer that it lacks.
        self._not_applied = Memo(client, self._ours.directory() / "pebble-charm-layers.json")
        # The last takeover that has failed though it was not required, under the name "attempt".
        self._failed_takeover = Memo(client, self._ours.directory() / "pebble-charm-takeover.json")

    def _daemon(self) -> Daemon:
        """Return the daemon that answers, after running the takeover if that is still needed."""
        if self._answering is None:
            with connection_errors():
                is_ours = self._ours.is_ours() or self._take_over()
            self._answering = self._ours if is_ours else PlainDaemon(self.pebble)
        return self._answering

    def _take_over(self) -> bool:
        """Run the takeover, unless it has failed before and is not required. Report whether it has succeeded."""
        attempt = describe_attempt(self.pebble.socket_path, self._binary)
        if not self._is_required and self._failed_takeover.read().get("attempt") == attempt:
            return False
        try:
            take_over(self.pebble, self._binary)
        except AdoptError as failure:
            if self._is_required:
                raise
            logger.warning("Container %r keeps Juju's own Pebble until it restarts: %s", self.name, failure)
            self._failed_takeover.set("attempt", attempt)
            return False
        return True

    def _this_hook(self) -> _HookOutcome:
        situation = self._ours.situation()
        if situation != self._outcome.situation:
            self._outcome = _HookOutcome(situation)
        return self._outcome

    def can_connect(self) -> bool:
        """Report whether a daemon answers, after a takeover if one is due."""
        self._answering = None
        with contextlib.suppress(ops.pebble.ConnectionError, ops.pebble.APIError):
            self._daemon()
        return self._answering is not None

    def is_adopted(self) -> bool:
        """Report whether this project's daemon answers. It is false under Juju's own, and while none answers."""
        self._this_hook().was_unanswered = not self.can_connect()
        return self._answering is self._ours

    def add_layer(self, label: str, layer: Layer, *, combine: bool = False) -> None:
        """Add a layer as ops does, but keep every key of a dict."""
        self._daemon().add_layer(label, _text(layer), combine)

    def apply(
        self, label: str, layer: Layer, *, files: Files | None = None, timeout: float | None = None
    ) -> ApplyResult:
        """Push files, combine a layer into the plan, and replan. Only what has changed is restarted.

        A push or a replan that fails is in the result, and in `unit_status`.

        Args:
            label: the layer's name.
            layer: YAML, a dict or an `ops.pebble.Layer`.
            files: by path, a file's content, a `File`, or None to delete it. A rollback cannot restore these, as it
                can the `files` of a service in the layer.
            timeout: the seconds to wait for the replan. By default, as long as the plan lets its steps take.

        Raises:
            ops.pebble.APIError: the layer is refused. Nothing was pushed or changed.
            ops.pebble.ConnectionError: the daemon cannot be reached.
        """
        try:
            with connection_errors():
                result = self._apply_and_record(label, _text(layer), files or {}, timeout)
        except ops.pebble.ConnectionError:
            # The container may have been replaced, and a new container has Juju's daemon again.
            self._answering = None
            self._this_hook().unreached.add(label)
            raise
        if result.error is not None:
            logger.warning("Cannot apply layer %r to container %r: %s", label, self.name, result.error)
        return result

    def _apply_and_record(self, label: str, layer: str, files: Files, timeout: float | None) -> ApplyResult:
        """Apply a layer, and record for `unit_status` whether the daemon has it."""
        if self._this_hook().was_unanswered:
            # The charm may have made the layer for Juju's daemon, and ours would then drop its proxy and its copies.
            raise ops.pebble.ConnectionError("cannot reach Pebble: it did not answer when is_adopted asked")
        self._this_hook().unreached.discard(label)
        daemon = self._daemon()
        application = Application(self, label, layer, files, timeout)
        try:
            if isinstance(daemon, PlainDaemon):
                result = application.send_to_plain(daemon)
            else:
                result, self._this_hook().retried = application.send_to_ours(daemon)
        except ops.pebble.PathError as failure:
            result = ApplyResult(error=f"cannot push a file: {failure.message}")
            self._not_applied.set(label, result.error)
            return result
        except ops.pebble.APIError as refusal:
            self._not_applied.set(label, refusal.message)
            raise
        self._not_applied.set(label, None)
        self._this_hook().replan_error = result.error
        return result

    def unit_status(self) -> ops.StatusBase:
        """Sum up the daemon's status, and any `apply` that has failed, in one short line."""
        try:
            with connection_errors():
                return self._unit_status()
        except ops.pebble.ConnectionError:
            return self._waiting()

    def _unit_status(self) -> ops.StatusBase:
        outcome = self._this_hook()
        if outcome.unreached:
            return self._waiting()
        reasons = list(self.status().reasons)
        for error in self._not_applied.read().values():
            return ops.BlockedStatus(describe_error(error))
        # While a failed service is being retried, the daemon says only "starting", so the earlier failure is added.
        unsettled = {reason.name for reason in reasons if reason.kind == "service"}
        level, message = summarize(reasons + [r for r in outcome.retried if r.name in unsettled], outcome.replan_error)
        if level == "active" and _is_empty(self.plan()):
            return ops.WaitingStatus(f"container {self.name} has no services yet")
        return _STATUSES[level](message)

    def _waiting(self) -> ops.StatusBase:
        return ops.WaitingStatus(f"waiting for Pebble in container {self.name}")

    def status(self) -> Status:
        """Say whether what runs is what the plan says, and why not."""
        return self._daemon().status()

    def services(self) -> list[ServiceState]:
        """List every service, with its counts and what comes next."""
        return self._daemon().services()

    def history(self, *services: str) -> list[HistoryEntry]:
        """List why the named services, or all, started and stopped. The oldest comes first."""
        return self._daemon().history(services)

    def ports(self, *services: str) -> list[Port]:
        """List the ports that the named services, or all, declare or hold."""
        return self._daemon().ports(services)

    def preview(self, label: str | None = None, layer: Layer | None = None) -> list[Step]:
        """Say what a replan would do, with this layer combined in if one is given. Nothing is changed."""
        if (label is None) != (layer is None):
            raise TypeError("preview takes a label and a layer, or neither")
        return self._daemon().preview(label, None if layer is None else _text(layer))

    def plan(self) -> Plan:
        """Get the combined plan with every key, where `get_plan` has only those that ops knows."""
        return self._daemon().plan()


def _is_empty(plan: Plan) -> bool:
    """Report whether a plan has nothing to run. Juju may add log targets before the charm has added anything."""
    return not plan["services"] and not plan["checks"]


def _text(layer: Layer) -> str:
    if isinstance(layer, Mapping):
        return layer_text(layer)
    if isinstance(layer, ops.pebble.Layer):
        return layer.to_yaml()
    if not isinstance(layer, str):
        raise TypeError(f"a layer must be a str, a dict or an ops.pebble.Layer, not {type(layer).__name__}")
    return layer
