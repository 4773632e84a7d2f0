"""The daemon under ops.testing, whose simulated Pebble knows only upstream's keys and routes."""

import copy
import dataclasses
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, cast

import ops
import yaml

from ._plain import plain_status
from ._plan import SECTIONS, Plan, layer_text, parse_plan
from ._values import ApplyResult, HistoryEntry, Port, Reason, ServiceState, Status, Step

# The fakes whose `with` blocks are open, the innermost last.
_fakes: list["FakeDaemon"] = []


@dataclasses.dataclass(eq=False)
class FakeDaemon:
    """Chooses what the daemon of the named container answers, inside a `with` block.

    with FakeDaemon("app", replan_error="no space left") as daemon:
        state = context.run(context.on.config_changed(), state)
    assert daemon.layers["app"]["services"]["app"]["ports"] == {"http": 8080}
    """

    container: str
    status: Status | None = None
    """The status to report. By default it is derived from the services and checks of the test's state."""
    history: Sequence[HistoryEntry] = ()
    ports: Sequence[Port] = ()
    preview: Sequence[Step] = ()
    refusal: str | None = None
    """If set, every layer is refused with this message."""
    replan_error: str | None = None
    """If set, every replan fails with this message."""
    layers: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict, init=False)
    """The last layer that the charm sent under each label, with every key."""

    def __enter__(self) -> "FakeDaemon":
        _fakes.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _fakes.remove(self)


class SimulatedDaemon:
    """Passes on what ops.testing can simulate, and takes the rest from a FakeDaemon."""

    def __init__(self, container: ops.Container) -> None:
        self._client = container.pebble
        self._can_connect = container.can_connect
        self._default = FakeDaemon(container.name)

    def _connect(self) -> FakeDaemon:
        """Return the container's FakeDaemon, or raise as ops does if the test does not let the charm connect."""
        self._client.get_system_info()
        return self._fake()

    def _fake(self) -> FakeDaemon:
        return next((fake for fake in reversed(_fakes) if fake.container == self._default.container), self._default)

    def _accept(self) -> FakeDaemon:
        """Do as _connect does, but also raise if the test has the daemon refuse layers."""
        fake = self._connect()
        if fake.refusal is not None:
            raise ops.pebble.APIError({}, 400, "Bad Request", fake.refusal)
        return fake

    def directory(self) -> PurePosixPath:
        return PurePosixPath("/charm/container")

    def situation(self) -> object:
        """Return what the test has set up. Harness keeps one container for all hooks, and changes this between them."""
        fake = self._fake()
        return fake, fake.status, fake.replan_error, self._can_connect()

    def is_ours(self) -> bool:
        self._connect()
        return True

    def add_layer(self, label: str, layer: str, combine: bool) -> None:
        fake = self._accept()
        sent = yaml.safe_load(layer) or {}
        # ops.testing cannot remove an entry, and fails on an attempt or on an empty section.
        kept = {
            section: {name: entry for name, entry in (sent.get(section) or {}).items() if not _removes(entry)}
            for section in SECTIONS
        }
        # The daemon ignores "x-" keys whatever they hold, even a value such as a date, which layer_text refuses.
        known = {key: value for key, value in sent.items() if not str(key).startswith("x-")}
        self._client.add_layer(label, layer_text(known | kept), combine=combine)
        fake.layers[label] = sent

    def replan(self, timeout: float) -> ApplyResult:
        error = self._connect().replan_error
        if error is None:
            self._client.replan_services()
        return ApplyResult(error=error)

    def plan(self) -> Plan:
        """Return the plan of ops.testing, with the keys that it dropped put back from the charm's layers."""
        layers = self._connect().layers.values()
        plan = cast(dict[str, Any], parse_plan(self._client.get_plan().to_yaml()))
        for section in SECTIONS:
            for layer in reversed(layers):
                for name, entry in (layer.get(section) or {}).items():
                    if name in plan[section]:
                        plan[section][name] = copy.deepcopy(entry) | plan[section][name]
        return cast(Plan, plan)

    def services(self) -> list[ServiceState]:
        services = self._client.get_services()
        return [ServiceState(service.name, "active" if service.is_running() else "inactive") for service in services]

    def status(self) -> Status:
        fake = self._connect()
        if fake.status is not None:
            return fake.status
        # The error is reported alone, as it matters more than the services that the failed replan left stopped.
        if fake.replan_error is not None:
            return Status([Reason("daemon", "replan", "failed", fake.replan_error)])
        return plain_status(self._client)

    def history(self, services: Sequence[str]) -> list[HistoryEntry]:
        return [entry for entry in self._connect().history if not services or entry.service in services]

    def ports(self, services: Sequence[str]) -> list[Port]:
        return [port for port in self._connect().ports if not services or port.service in services]

    def preview(self, label: str | None = None, layer: str | None = None) -> list[Step]:
        return list((self._connect() if layer is None else self._accept()).preview)


def _removes(entry: dict[str, object]) -> bool:
    return entry.get("override") == "remove"
