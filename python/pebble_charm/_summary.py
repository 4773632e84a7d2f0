"""Condenses the daemon's status into the one short line of a Juju unit's status."""

from collections.abc import Sequence
from typing import Literal, get_args

from ._values import Reason, severity

Level = Literal["active", "maintenance", "blocked"]

WIDTH = 120


def summarize(reasons: Sequence[Reason], error: str | None = None) -> tuple[Level, str]:
    """Return the level and the message of a unit's status. `error` is the error of an `apply` that failed."""
    worst = max(reasons, key=_rank, default=None)
    level = level_of(worst) if worst else "active"
    if error is not None and level != "blocked":
        return "blocked", one_line(error)
    if worst is None:
        return level, ""
    others = len({(reason.kind, reason.name) for reason in reasons}) - 1
    suffix = f" (+{others} more)" if others else ""
    return level, _describe(worst, WIDTH - len(suffix)) + suffix


def level_of(reason: Reason) -> Level:
    """Choose the Juju status that one reason calls for."""
    if reason.kind == "log-target" or reason.state == "ok":
        return "active"
    # A start has a hint only once it needs a person's attention, as when it is past its ready.timeout.
    starts_normally = reason.state == "starting" and not reason.hint
    if reason.state == "stale" or starts_normally:
        return "maintenance"
    return "blocked"


def _rank(reason: Reason) -> tuple[int, bool, int]:
    """Order reasons by their level. Within a level, a root cause ranks above a reason that another service caused."""
    return get_args(Level).index(level_of(reason)), not reason.cause, severity(reason.state)


def _describe(reason: Reason, width: int) -> str:
    """Fit a reason into the width. Of a longer message, keep the first line and the last line of the output."""
    first, *rest = reason.message.strip().split("\n")
    if reason.kind == "service" or reason.name not in first:
        first = f"{reason.name}: {first}"
    elif reason.service and first.startswith("its "):
        # The daemon lists a check under its service, so the check's message may call that service "it".
        first = f"{reason.service}: {first}"
    last = " " + one_line(rest[-1], max(width // 2, width - len(first) - 1)) if rest else ""
    return one_line(first, width - len(last)) + last


def one_line(text: str, width: int = WIDTH) -> str:
    """Flatten text to one printable line, and cut it to the width."""
    # The error of every failed change begins with this text, which would only take up room.
    text = text.removeprefix("cannot perform the following tasks:\n- ")
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= width else text[: width - 3] + "..."
