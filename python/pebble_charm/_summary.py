"""The daemon's status in one short line."""

from collections.abc import Sequence
from typing import Literal, get_args

from ._values import Reason, severity

Level = Literal["active", "maintenance", "blocked"]

WIDTH = 120


def summarize(reasons: Sequence[Reason], error: str | None = None) -> tuple[Level, str]:
    """Give the level and the message of a unit's status. `error` is that of a failed `apply`."""
    worst = max(reasons, key=lambda r: (get_args(Level).index(level_of(r)), severity(r.state)), default=None)
    level = level_of(worst) if worst else "active"
    if error is not None and level != "blocked":
        return "blocked", one_line(error)
    if worst is None:
        return level, ""
    others = len({(reason.kind, reason.name) for reason in reasons}) - 1
    return level, one_line(_describe(worst), f" (+{others} more)" if others else "")


def level_of(reason: Reason) -> Level:
    if reason.kind == "log-target" or reason.state == "ok":
        return "active"
    # A service that is past its ready.timeout is still "starting", but has failed its replan.
    if reason.state in ("starting", "stale") and "past its timeout" not in reason.message:
        return "maintenance"
    return "blocked"


def _describe(reason: Reason) -> str:
    message, *output = reason.message.strip().split("\n")
    if output:  # its last line says more than the tally of restarts does
        message = f"{message.partition(';')[0].rstrip(':')}: {output[-1]}"
    named = reason.kind != "service" and reason.name in message
    return message if named else f"{reason.name}: {message}"


def one_line(text: str, suffix: str = "") -> str:
    text = text.removeprefix("cannot perform the following tasks:\n- ")
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    room = WIDTH - len(suffix)
    return (text if len(text) <= room else text[: room - 3] + "...") + suffix
