"""Condenses the daemon's status into the one short line of a Juju unit's status."""

import dataclasses
from collections.abc import Sequence
from typing import Literal, get_args

from ._values import Reason, severity

Level = Literal["active", "maintenance", "blocked"]

WIDTH = 120
# Fewer characters of a process's output than this would tell nothing.
_LEAST_OUTPUT = 10
# The daemon's messages have this between a cause and the output.
_BEFORE_OUTPUT = "; its last output:"


def summarize(reasons: Sequence[Reason], error: str | None = None) -> tuple[Level, str]:
    """Return the level and the message of a unit's status. `error` is the error of an `apply` that failed."""
    worst = max(reasons, key=_rank, default=None)
    level = level_of(worst) if worst else "active"
    if error is not None and level != "blocked":
        return "blocked", describe_error(error)
    if worst is None:
        return level, ""
    others = len({(reason.kind, reason.name) for reason in reasons}) - 1
    suffix = f" (+{others} more)" if others else ""
    return level, _describe(_with_related(worst, reasons), WIDTH - len(suffix)) + suffix


def _with_related(worst: Reason, reasons: Sequence[Reason]) -> Reason:
    """Add the other reasons of the same part and rank. The first may say no more than "2 of 3 copies are serving"."""
    messages: list[str] = []
    for reason in reasons:
        is_related = (reason.kind, reason.name, _rank(reason)) == (worst.kind, worst.name, _rank(worst))
        if is_related and reason.message not in messages:
            messages.append(reason.message)
            # The lines of a process's output must come last.
            if "\n" in reason.message:
                break
    return dataclasses.replace(worst, message="; ".join(messages))


def level_of(reason: Reason) -> Level:
    """Choose the Juju status that one reason calls for."""
    if reason.kind == "log-target" or reason.state == "ok":
        return "active"
    # A start has a hint only once it needs a person's attention, as when it is past its ready.timeout.
    starts_normally = reason.state == "starting" and not reason.hint
    if reason.state == "stale" or starts_normally:
        return "maintenance"
    return "blocked"


def _rank(reason: Reason) -> tuple[int, bool, int, bool]:
    """Order reasons by their level, and then causes above effects. A crash explains why a check is down."""
    return get_args(Level).index(level_of(reason)), not reason.cause, severity(reason.state), reason.kind == "service"


def _describe(reason: Reason, width: int) -> str:
    message = reason.message.strip()
    cause = message.partition("\n")[0]
    if reason.kind == "service" or reason.name not in cause:
        message = f"{reason.name}: {message}"
    elif reason.service and cause.startswith("its "):
        # The daemon lists a check under its service, so the check's message may call that service "it".
        message = f"{reason.service}: {message}"
    return _fit(message, width)


def describe_error(error: str) -> str:
    """Fit the error of a request into a unit's status."""
    # The error of every failed change begins with this text, which would only take up room.
    return _fit(error.removeprefix("cannot perform the following tasks:\n- "), WIDTH)


def _fit(message: str, width: int) -> str:
    """Fit a message into one line. Its first line is the cause, and its last line of output gets the room left."""
    first, *rest = message.strip().split("\n")
    cause = _flatten(first)
    output = _flatten(rest[-1]) if rest else ""
    room = width - len(cause) - 1
    if output and room >= min(len(output), _LEAST_OUTPUT):
        return f"{cause} {_cut(output, room)}"
    return _cut(cause.removesuffix(_BEFORE_OUTPUT), width)


def _flatten(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
