"""The daemon's status in one short line."""

from collections.abc import Sequence
from typing import Literal, get_args

from ._values import Reason, severity

Level = Literal["active", "maintenance", "blocked"]

WIDTH = 120


def summarize(reasons: Sequence[Reason], error: str | None = None) -> tuple[Level, str]:
    """Give the level and the message of a unit's status. `error` is that of a failed `apply`."""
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
    if reason.kind == "log-target" or reason.state == "ok":
        return "active"
    # A start has a hint only once it needs a person, as when it is past its ready.timeout.
    if reason.state == "stale" or (reason.state == "starting" and not reason.hint):
        return "maintenance"
    return "blocked"


def _rank(reason: Reason) -> tuple[int, bool, int]:
    """Within a level, a cause outranks what it brings about."""
    return get_args(Level).index(level_of(reason)), not reason.cause, severity(reason.state)


def _describe(reason: Reason, width: int) -> str:
    """Join the message's first line and its last, which is the end of any output."""
    first, *rest = reason.message.strip().split("\n")
    if reason.kind == "service" or reason.name not in first:
        first = f"{reason.name}: {first}"
    last = " " + one_line(rest[-1], max(width // 2, width - len(first) - 1)) if rest else ""
    return one_line(first, width - len(last)) + last


def one_line(text: str, width: int = WIDTH) -> str:
    text = text.removeprefix("cannot perform the following tasks:\n- ")  # every failed change begins so
    text = " ".join("".join(char if char.isprintable() else " " for char in text).split())
    return text if len(text) <= width else text[: width - 3] + "..."
