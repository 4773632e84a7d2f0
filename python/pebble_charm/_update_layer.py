"""A replacement for the helper `update_layer` of charmed-kubeflow-chisme, which never sends a changed check."""

import importlib
import logging

import ops

from ._container import Layer, adopt
from ._summary import describe_error


class _OwnErrorWithStatus(Exception):
    """An error that carries the status which the unit should have."""

    def __init__(self, msg: str, status_type: type[ops.StatusBase]) -> None:
        super().__init__(msg)
        self.msg = msg
        self.status_type = status_type

    @property
    def status(self) -> ops.StatusBase:
        return self.status_type(self.msg)


def _error_type() -> type[_OwnErrorWithStatus]:
    """Return the type that the charm catches, which is its own library's if it has that library."""
    try:
        theirs: type[_OwnErrorWithStatus] = importlib.import_module(
            "charmed_kubeflow_chisme.exceptions"
        ).ErrorWithStatus
    except ImportError:
        return _OwnErrorWithStatus
    return theirs


ErrorWithStatus = _error_type()


def update_layer(container_name: str, container: ops.Container, new_layer: Layer, logger: logging.Logger) -> None:
    """Combine a layer into the plan under the label `container_name`, and replan.

    This project's daemon takes over the container if it can. Under either daemon, a change to any part of the layer
    takes effect, and an unchanged layer restarts nothing.

    Raises:
        ErrorWithStatus: with `MaintenanceStatus` if the container cannot be reached, and with `BlockedStatus` if the
            layer is refused or the replan fails.
    """
    try:
        result = adopt(container, required=False).apply(container_name, new_layer)
    except ops.pebble.ConnectionError as failure:
        raise _error_type()(f"waiting for Pebble in container {container.name}", ops.MaintenanceStatus) from failure
    except ops.pebble.APIError as refusal:
        logger.error("Container %r refuses layer %r: %s", container.name, container_name, refusal.message)
        raise _error_type()(describe_error(refusal.message), ops.BlockedStatus) from refusal
    if result.error is not None:
        logger.error("The replan of container %r has failed: %s", container.name, result.error)
        raise _error_type()(describe_error(result.error), ops.BlockedStatus)
    for step in result.steps:
        logger.info("Replanned container %r: %s %s", container.name, step.action, step.name)
