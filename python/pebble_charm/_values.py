"""What the daemon reports, as typed values."""

import dataclasses
import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar, get_args

State = Literal["ok", "stale", "starting", "stopped", "degraded", "failed"]


def severity(state: State) -> int:
    """Rank a state from best to worst. An unknown state, which a newer daemon may report, counts as the worst."""
    states = get_args(State)
    return states.index(state) if state in states else len(states)


@dataclasses.dataclass(frozen=True)
class Reason:
    """One way in which a service, a check, a log target or the daemon is not as planned."""

    kind: Literal["service", "check", "log-target", "daemon"]
    name: str
    state: State
    message: str
    hint: str = ""
    """What a person can do about it."""
    service: str = ""
    """The service that this reason is about, directly or through one of its checks."""
    cause: str = ""
    """The name of another service, if that service's trouble is the cause of this reason."""


@dataclasses.dataclass(frozen=True)
class Status:
    """Whether what runs is what the plan says, and every reason why not."""

    reasons: Sequence[Reason] = ()
    note: str = ""
    """Something that is no fault, such as that the plan is empty."""

    @property
    def state(self) -> State:
        """The worst state of any part."""
        return max((reason.state for reason in self.reasons), key=severity, default="ok")


@dataclasses.dataclass(frozen=True)
class Replica:
    """One copy of a service that has `replicas`."""

    index: int
    current: str
    pid: int | None = None


@dataclasses.dataclass(frozen=True)
class ServiceState:
    """What a service is doing, with the fields that `ops.pebble.ServiceInfo` lacks."""

    name: str
    current: str
    restarts: int = 0
    crashes: int = 0
    """How many of the restarts followed an exit or a failed check."""
    stale: bool = False
    plan_hash: str = ""
    """The hash of the config that a start would use now."""
    next: str = ""
    """What the daemon will do next about the service by itself, in words for a person."""
    next_run: datetime.datetime | None = None
    replicas: Sequence[Replica] = ()


@dataclasses.dataclass(frozen=True)
class HistoryEntry:
    """Why a service started or stopped."""

    time: datetime.datetime
    service: str
    event: Literal["start", "reload", "signal", "stop", "exit"]
    reason: str
    output: str = ""
    replica: int | None = None


@dataclasses.dataclass(frozen=True)
class ProxiedProcess:
    """One of the processes behind a proxied port."""

    pid: int
    private_port: int
    state: Literal["starting", "serving", "draining", "stopping"]
    open: int
    """Its open requests in mode http, and its connections in mode tcp."""
    replica: int | None = None


@dataclasses.dataclass(frozen=True)
class Traffic:
    """The traffic on a proxied port."""

    mode: Literal["http", "tcp"]
    clients: int
    waiting: int
    """How many of the clients wait for a process."""
    processes: Sequence[ProxiedProcess] = ()


@dataclasses.dataclass(frozen=True)
class Port:
    """A port that a service declares or holds. Only a declared one has a name."""

    service: str
    name: str
    protocol: Literal["tcp", "udp"]
    port: int
    state: Literal["listening", "closed", "undeclared", "unknown"]
    end_port: int | None = None
    host: str = ""
    proxy: Traffic | None = None
    """Set while the daemon serves the port for a service with `proxy`."""


@dataclasses.dataclass(frozen=True)
class Step:
    """What a replan does to one service, and the inputs whose change calls for it."""

    name: str
    action: Literal["start", "restart", "reload", "stop"]
    changed: Sequence[str] = ()
    reason: str = ""
    order: Literal["stop-first", "jobs-first", "start-first"] | None = None
    """The order of a restart. It is None for the default, stop-first."""
    replicas: Sequence[int] = ()


@dataclasses.dataclass(frozen=True)
class ApplyResult:
    """What `apply` set out to do, and how that went."""

    steps: Sequence[Step] = ()
    error: str | None = None
    """Why a file could not be pushed, or why the replan failed."""
    pending: bool = False
    """True if the replan was still under way when `apply` stopped waiting. The daemon carries on with it."""

    @property
    def ok(self) -> bool:
        """True if the replan has ended, and succeeded."""
        return self.error is None and not self.pending


_Value = TypeVar("_Value", Reason, Replica, ServiceState, HistoryEntry, Port, ProxiedProcess, Traffic, Step)


def decode(kind: type[_Value], reply: Mapping[str, Any], **converted: object) -> _Value:
    """Make a value from the API's JSON, without the fields that a newer daemon has added."""
    given: dict[str, Any] = {key.replace("-", "_"): value for key, value in reply.items()} | converted
    return kind(**{field.name: given[field.name] for field in dataclasses.fields(kind) if field.name in given})


def parse_time(text: str) -> datetime.datetime:
    """Read RFC 3339 as Go writes it. Python 3.10 takes no "Z", and only whole microseconds."""
    text = re.sub(r"\.(\d+)", lambda fraction: f".{fraction[1]:0<6.6}", text)
    return datetime.datetime.fromisoformat(text.replace("Z", "+00:00"))


def decode_port(reply: Mapping[str, Any]) -> Port:
    """Decode a port, with the traffic of one that is proxied."""
    port = decode(Port, reply)
    if traffic := reply.get("proxy"):
        processes = tuple(decode(ProxiedProcess, process) for process in traffic["processes"])
        return dataclasses.replace(port, proxy=dataclasses.replace(decode(Traffic, traffic), processes=processes))
    return port
