"""The daemon's routes, most of which ops has no method for."""

import contextlib
import http.client
import json
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

import ops

from ._plan import Plan, parse_plan
from ._takeover import workload_socket
from ._values import (
    ApplyResult,
    HistoryEntry,
    Port,
    Reason,
    Replica,
    ServiceState,
    Status,
    Step,
    decode,
    decode_port,
    parse_time,
)


class Daemon(Protocol):
    """The real daemon, or what stands in for it under ops.testing."""

    def directory(self) -> PurePosixPath: ...
    def situation(self) -> object: ...
    def is_ours(self) -> bool: ...
    def add_layer(self, label: str, layer: str, combine: bool) -> None: ...
    def replan(self, timeout: float) -> ApplyResult: ...
    def plan(self) -> Plan: ...
    def services(self) -> list[ServiceState]: ...
    def status(self) -> Status: ...
    def history(self, services: Sequence[str]) -> list[HistoryEntry]: ...
    def ports(self, services: Sequence[str]) -> list[Port]: ...
    def preview(self, label: str | None = None, layer: str | None = None) -> list[Step]: ...


@contextlib.contextmanager
def connection_errors() -> Iterator[None]:
    """Turn any lost connection into ops.pebble.ConnectionError.

    ops does this only while it sends a request. It lets other errors through while it reads the reply.
    """
    try:
        yield
    except (OSError, http.client.HTTPException) as failure:
        raise ops.pebble.ConnectionError(f"cannot reach Pebble: {failure}") from failure


class RealDaemon:
    """Talks to a real daemon through the client of ops, with raw requests for the routes that ops lacks."""

    def __init__(self, client: ops.pebble.Client) -> None:
        self._client = client

    def directory(self) -> PurePosixPath:
        """Return the socket's directory, as the workload's container has it."""
        return workload_socket(self._client.socket_path).parent

    def situation(self) -> object:
        """Return a value that changes only between hooks. A real hook is a new process, so any constant will do."""
        return None

    def is_ours(self) -> bool:
        """Report whether this project's daemon answers. Each of its releases has a status, and upstream has none."""
        try:
            self._request("/v1/status")
        except ops.pebble.APIError as refusal:
            if refusal.code != http.HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    @connection_errors()
    def add_layer(self, label: str, layer: str, combine: bool) -> None:
        self._client.add_layer(label, layer, combine=combine)

    @connection_errors()
    def replan(self, timeout: float) -> ApplyResult:
        try:
            change_id = self._client.replan_services(timeout=0)
            with contextlib.suppress(ops.pebble.TimeoutError):
                self._client.wait_change(change_id, timeout=timeout)
            change = self._client.get_change(change_id)
        except ops.pebble.APIError as refusal:
            return ApplyResult(error=refusal.message)
        if change.ready and change.status != "Done":
            return ApplyResult(error=change.err or "the replan was aborted")
        return ApplyResult(pending=not change.ready)

    def plan(self) -> Plan:
        return parse_plan(self._request("/v1/plan?format=yaml"))

    def services(self) -> list[ServiceState]:
        return [
            decode(
                ServiceState,
                service,
                next_run=parse_time(service["next-run"]) if "next-run" in service else None,
                replicas=tuple(decode(Replica, replica) for replica in service.get("replicas", ())),
            )
            for service in self._request("/v1/services")
        ]

    def status(self) -> Status:
        reply = self._request("/v1/status")
        return Status([decode(Reason, r, state=r["status"]) for r in reply["reasons"]], reply.get("note", ""))

    def history(self, services: Sequence[str]) -> list[HistoryEntry]:
        entries = self._request(f"/v1/history?{_query(services)}")
        return [decode(HistoryEntry, entry, time=parse_time(entry["time"])) for entry in entries]

    def ports(self, services: Sequence[str]) -> list[Port]:
        return [decode_port(port) for port in self._request(f"/v1/ports?{_query(services)}")]

    def preview(self, label: str | None = None, layer: str | None = None) -> list[Step]:
        body = {} if layer is None else {"label": label, "layer": layer, "combine": True}
        return [decode(Step, step) for step in self._request("/v1/preview", json.dumps(body).encode())["services"]]

    @connection_errors()
    def _request(self, path: str, body: bytes | None = None) -> Any:
        request = urllib.request.Request(self._client.base_url + path, body, {"Content-Type": "application/json"})
        try:
            with self._client.opener.open(request, timeout=self._client.timeout) as reply:
                return json.load(reply)["result"]
        except urllib.error.HTTPError as refusal:
            with refusal:
                reply_body = json.load(refusal)
            raise ops.pebble.APIError(
                reply_body, refusal.code, refusal.reason, reply_body["result"]["message"]
            ) from None


def _query(services: Sequence[str]) -> str:
    return urllib.parse.urlencode({"services": services}, doseq=True)
