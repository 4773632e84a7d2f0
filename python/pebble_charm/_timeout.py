"""How long a replan can take, going by the plan."""

import re
from collections.abc import Sequence

from ._plan import Plan, Service
from ._values import Step

_UNITS = {"h": 3600.0, "m": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}

# A job with no job-timeout may run for ever, but a hook must end.
_UNBOUNDED_JOB = "5m"
# The seconds added to each step. They allow for the second that a new process must survive, for a process group that
# is slow to end after SIGKILL, and for a busy machine.
_SLACK = 7.0


def replan_timeout(plan: Plan, steps: Sequence[Step]) -> float:
    """Add up the steps' limits, since each may have to wait for the one before."""
    return sum(_limit(plan["services"].get(step.name, {}), step.action) + _SLACK for step in steps)


def _limit(service: Service, action: str) -> float:
    """Return the most seconds that one action on a service can take. The defaults are the daemon's."""
    command = seconds(service.get("preflight-timeout", "20s"))
    preflight = command if "preflight" in service else 0.0
    # The kill-delay also bounds a stop-command.
    stop = seconds(service.get("kill-delay", "5s"))
    if action == "stop":
        return stop
    if action == "reload":
        return preflight + (command if "reload-command" in service else 0.0)
    start = 0.0
    ready = service.get("ready")
    if service.get("type") == "oneshot":
        start = seconds(service.get("job-timeout", _UNBOUNDED_JOB))
    elif ready:
        start = max(seconds(ready.get("timeout", "25s")), seconds(ready.get("delay", "0s")))
    # A start may have to stop something too: the last process's group, or a job at its timeout.
    return preflight + stop + start


def seconds(duration: str) -> float:
    """Read a duration as Go writes it, such as "1m30s"."""
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)([a-zµ]+)", str(duration)))
