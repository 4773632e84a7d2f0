"""How long a replan can take, going by the plan."""

import re
from collections.abc import Sequence

from ._plan import Plan, Ready, Service
from ._values import Step

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}

_READY_TIMEOUT = "25s"
# A job with no job-timeout may run for ever, but a hook must end.
_UNBOUNDED_JOB = "5m"
# The seconds added to each step. They allow for the second that a new process must survive, for a process group that
# is slow to end after SIGKILL, and for a busy machine.
_SLACK = 7.0


def replan_timeout(plan: Plan, steps: Sequence[Step]) -> float:
    """Add up the steps' limits, since each may have to wait for the one before."""
    return sum(_turns(step) * (_limit(plan["services"].get(step.name, {}), step.action) + _SLACK) for step in steps)


def _turns(step: Step) -> int:
    """Count how often a step is taken in a row. Copies start and stop together, but change one at a time."""
    return max(len(step.replicas), 1) if step.action in ("restart", "reload") else 1


def _limit(service: Service, action: str) -> float:
    """Return the most seconds that one action on a service can take. The defaults are the daemon's."""
    command = seconds(service.get("preflight-timeout", "20s"))
    preflight = command if "preflight" in service else 0.0
    drain = seconds(service.get("drain-timeout", "30s")) if service.get("proxy") else 0.0
    # The kill-delay also bounds a stop-command.
    stop = drain + seconds(service.get("kill-delay", "5s"))
    if action == "stop":
        return stop
    start = _start_limit(service)
    # New files are not written until a process that is still starting has read its own.
    earlier_start = start if service.get("files") and action != "start" else 0.0
    if action == "reload":
        # A copy that has been reloaded has its ready timeout to pass its checks.
        checks = max(start, seconds(_READY_TIMEOUT)) if "replicas" in service else 0.0
        return earlier_start + preflight + (command if "reload-command" in service else 0.0) + checks
    # A start may have to stop something too: the last process's group, or a job at its timeout.
    return earlier_start + preflight + stop + start


def _start_limit(service: Service) -> float:
    """Return the most seconds that a new process has to become ready, or a job to end."""
    if service.get("type") == "oneshot":
        return seconds(service.get("job-timeout", _UNBOUNDED_JOB))
    ready = service.get("ready") or Ready()
    # Without "ready", a proxied service is ready when its ports accept, and any other after a second.
    if not ready and not service.get("proxy"):
        return 0.0
    return max(seconds(ready.get("timeout", _READY_TIMEOUT)), seconds(ready.get("delay", "0s")))


def seconds(duration: str) -> float:
    """Read a duration as Go writes it, such as "1m30s"."""
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([a-zµ]+)", str(duration)))
