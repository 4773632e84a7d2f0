"""The container that a charm works with."""

import contextlib
import dataclasses
import logging
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import ops

from ._daemon import Daemon, RealDaemon, connection_errors
from ._plan import Plan, layer_text
from ._simulated import SimulatedDaemon
from ._summary import level_of, one_line, summarize
from ._takeover import PACKAGED_BINARY
from ._timeout import replan_timeout
from ._values import ApplyResult, HistoryEntry, Port, Reason, ServiceState, Status, Step

logger = logging.getLogger(__package__)

Layer: TypeAlias = str | Mapping[str, object] | ops.pebble.Layer

# The seconds to wait for a replan that only retries a config that had already failed. This is enough for a plain
# start, or for a quick failure.
_RETRY_WAIT = 2.0
# The seconds to wait for a replan that has nothing to do. Without this limit, the wait would last as long as any start
# that is already under way.
_IDLE_WAIT = 0.5

_STATUSES = {"active": ops.ActiveStatus, "maintenance": ops.MaintenanceStatus, "blocked": ops.BlockedStatus}

# All the handlers of a hook get the same Container, so that unit_status in one handler can report an apply that
# failed in another.
_adopted: "weakref.WeakKeyDictionary[ops.Container, Container]" = weakref.WeakKeyDictionary()


def adopt(container: ops.Container, *, binary: str | os.PathLike[str] | None = None) -> "Container":
    """Make this project's daemon run the container, in place of the one that Juju started. This is the takeover.

    Once the takeover is done, a call costs one request.

    A container that is not up yet is no error: the takeover is left to the first call that reaches it.

    Args:
        container: what `unit.get_container` returned.
        binary: a file in the charm's container to run, in place of the one in this package.

    Raises:
        AdoptError: the takeover failed, or there is no binary for it.
    """
    adopted = container if isinstance(container, Container) else _adopted.get(container)
    if adopted is None:
        adopted = _adopted[container] = Container(container)
    if binary is not None:
        adopted._binary = Path(binary)
    adopted.can_connect()
    return adopted


class Container(ops.Container):
    """An `ops.Container` with methods for this daemon's own features. Get one from `adopt`."""

    def __init__(self, container: ops.Container) -> None:
        # ops has no public way to construct a Container, so this copies the attributes of an existing one.
        self.__dict__.update(vars(container))
        client = container.pebble
        # Under ops.testing the client is simulated, and has no HTTP opener.
        self._routes: Daemon = RealDaemon(client) if hasattr(client, "opener") else SimulatedDaemon(container)
        self._binary = PACKAGED_BINARY
        # True if this project's daemon is known to answer, so that no takeover is needed.
        self._is_ours = False
        # The statuses of this hook's applies that failed before their replan, by the layer's label. The daemon's
        # own status does not show these failures.
        self._not_applied: dict[str, ops.StatusBase] = {}
        # The error of the latest replan, if it failed.
        self._replan_error: str | None = None
        # The failures that the latest replan was still retrying when apply stopped waiting.
        self._retried: list[Reason] = []

    def _daemon(self) -> Daemon:
        """Return the daemon, after running the takeover if that is still needed."""
        if not self._is_ours:
            self._routes.take_over(self._binary)
            self._is_ours = True
        return self._routes

    def can_connect(self) -> bool:
        """Report whether this project's daemon answers, after a takeover if one is due."""
        self._is_ours = False
        with contextlib.suppress(ops.pebble.ConnectionError, ops.pebble.APIError):
            self._daemon()
        return self._is_ours

    def add_layer(self, label: str, layer: Layer, *, combine: bool = False) -> None:
        """Add a layer as ops does, but keep every key of a dict."""
        self._daemon().add_layer(label, _text(layer), combine)

    def apply(
        self, label: str, layer: Layer, *, files: Mapping[str, str | bytes] | None = None, timeout: float | None = None
    ) -> ApplyResult:
        """Push files, combine a layer into the plan, and replan. Only what has changed is restarted.

        A push or a replan that fails is in the result, and in `unit_status`.

        Args:
            label: the layer's name.
            layer: YAML, a dict or an `ops.pebble.Layer`.
            files: contents by path. Each gets mode 644, and any directories that it lacks.
            timeout: the seconds to wait for the replan. By default, as long as the plan lets its steps take.

        Raises:
            ops.pebble.APIError: the layer is refused. Nothing was pushed or changed.
            ops.pebble.ConnectionError: the daemon cannot be reached.
        """
        self._not_applied.pop(label, None)
        try:
            result = self._apply(label, _text(layer), files or {}, timeout)
        except ops.pebble.PathError as failure:
            result = ApplyResult(error=f"cannot push a file: {failure.message}")
            self._not_applied[label] = ops.BlockedStatus(one_line(result.error or ""))
        except ops.pebble.APIError as refusal:
            self._not_applied[label] = ops.BlockedStatus(one_line(refusal.message))
            raise
        except ops.pebble.ConnectionError:
            # The container may have been replaced, and a new container has Juju's daemon again.
            self._is_ours = False
            self._not_applied[label] = self._waiting()
            raise
        if result.error is not None:
            logger.warning("Cannot apply layer %r to container %r: %s", label, self.name, result.error)
        return result

    def _apply(self, label: str, layer: str, files: Mapping[str, str | bytes], timeout: float | None) -> ApplyResult:
        daemon = self._daemon()
        problems = [r for r in daemon.status().reasons if r.kind == "service" and r.state not in ("stale", "stopped")]
        failing_config = (daemon.plan(), _hashes(daemon)) if problems else None
        if files:
            # The preview raises if the daemon would refuse the layer, before any file has been changed.
            daemon.preview(label, layer)
        with connection_errors():
            for path, contents in files.items():
                self.push(path, contents, make_dirs=True)
        daemon.add_layer(label, layer, True)
        # A preview rereads the watched files, which also brings the hashes below up to date.
        steps = daemon.preview()
        plan = daemon.plan()

        # If this same config was already failing or starting, a full wait for it would hold up every hook.
        retry = failing_config is not None and failing_config == (plan, _hashes(daemon))
        if timeout is None:
            if not steps:
                timeout = _IDLE_WAIT
            elif retry:
                timeout = _RETRY_WAIT
            else:
                timeout = replan_timeout(plan, steps)
        result = daemon.replan(timeout)
        self._replan_error = result.error
        self._retried = [r for r in problems if retry and result.pending and level_of(r) == "blocked"]
        return dataclasses.replace(result, steps=steps)

    def unit_status(self) -> ops.StatusBase:
        """Sum up the daemon's status, and any `apply` of this hook that failed, in one short line."""
        for status in self._not_applied.values():
            return status
        try:
            reasons = list(self.status().reasons)
        except ops.pebble.ConnectionError:
            return self._waiting()
        # While a failed service is being retried, the daemon says only "starting", so the earlier failure is added.
        unsettled = {reason.name for reason in reasons if reason.kind == "service"}
        level, message = summarize(reasons + [r for r in self._retried if r.name in unsettled], self._replan_error)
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


def _hashes(daemon: Daemon) -> dict[str, str]:
    """Map each service to the hash of the config that the plan gives it."""
    return {service.name: service.plan_hash for service in daemon.services()}


def _text(layer: Layer) -> str:
    if isinstance(layer, Mapping):
        return layer_text(layer)
    if isinstance(layer, ops.pebble.Layer):
        return layer.to_yaml()
    if not isinstance(layer, str):
        raise TypeError(f"a layer must be a str, a dict or an ops.pebble.Layer, not {type(layer).__name__}")
    return layer
