"""Run a charm's workload under this project's Pebble, on stock Juju.

container = adopt(self.unit.get_container("app"))
container.apply("app", layer, files={"/etc/app.conf": text})
event.add_status(container.unit_status())
"""

from ._container import Container, adopt
from ._plan import Plan
from ._takeover import AdoptError
from ._values import (
    ApplyResult,
    HistoryEntry,
    Port,
    ProxiedProcess,
    Reason,
    Replica,
    ServiceState,
    Status,
    Step,
    Traffic,
)

__all__ = [
    "AdoptError",
    "ApplyResult",
    "Container",
    "HistoryEntry",
    "Plan",
    "Port",
    "ProxiedProcess",
    "Reason",
    "Replica",
    "ServiceState",
    "Status",
    "Step",
    "Traffic",
    "adopt",
]
