"""Run a charm's workload under this project's Pebble, on stock Juju.

container = adopt(self.unit.get_container("app"))
container.apply("app", layer)
event.add_status(container.unit_status())
"""

from . import _ops_version  # noqa: F401
from ._container import Container, adopt
from ._files import File
from ._plan import Plan
from ._takeover import AdoptError
from ._update_layer import ErrorWithStatus, update_layer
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
    "ErrorWithStatus",
    "File",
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
    "update_layer",
]
