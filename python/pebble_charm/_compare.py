"""Tells whether a layer would change the plan of upstream's daemon.

That daemon resends its buffered logs at each layer, even one that changes nothing. Its plan never equals the layer that
it was given, because it fills in defaults, rewrites durations and turns numbers into strings.
"""

from typing import Any

import yaml

from ._plan import PlanLoader
from ._timeout import seconds

Entry = dict[str, Any]

_DURATIONS = ("backoff-delay", "backoff-limit", "kill-delay", "period", "timeout")
# The keys whose values are the user's own text, in which an empty value is not the same as a missing one.
_FREE_MAPS = ("environment", "headers", "labels")
_DEFAULT_THRESHOLD = "3"
_DEFAULT_PERIOD = 10.0


class _TextLoader(PlanLoader):
    """A loader that keeps numbers and booleans as they were written, as the daemon does where it wants a string."""


_TextLoader.keep_as_text("bool", "int", "float", "timestamp")


def changes_plan(layer: str, plan: str) -> bool:
    """Report whether adding a layer would change a plan. Both are YAML."""
    planned = yaml.load(plan, _TextLoader) or {}
    try:
        sections = yaml.load(layer, _TextLoader) or {}
        return any(
            _changes_entry(section, entry, planned.get(section, {}).get(name))
            for section, entries in sections.items()
            if section not in ("summary", "description")
            for name, entry in (entries or {}).items()
        )
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
        # The layer is malformed, and the daemon is better at saying how.
        return True


def _changes_entry(section: str, entry: Entry, planned: Entry | None) -> bool:
    if planned is None or entry["override"] not in ("merge", "replace"):
        return True
    before = _normalized(planned)
    after = _normalized(entry)
    if entry["override"] == "merge":
        after = _merged(before, after)
    if section == "checks":
        after.setdefault("threshold", _DEFAULT_THRESHOLD)
        if "timeout" in after:
            after["timeout"] = min(after["timeout"], after.get("period", _DEFAULT_PERIOD))
    return after != before


def _normalized(entry: Entry) -> Entry:
    """Return an entry without the keys that say nothing, and with one form for each value."""
    normal: Entry = {}
    for key, value in entry.items():
        if key == "override" or not value:
            continue
        if key in _FREE_MAPS:
            normal[key] = {name: text or "" for name, text in value.items()}
        elif key in _DURATIONS:
            normal[key] = round(seconds(value), 9)
        elif key == "backoff-factor":
            normal[key] = float(value)
        else:
            normal[key] = _normalized(value) if isinstance(value, dict) else value
    return normal


def _merged(lower: Entry, upper: Entry) -> Entry:
    merged = dict(lower)
    for key, value in upper.items():
        if isinstance(value, dict):
            merged[key] = _merged(lower.get(key, {}), value)
        elif not isinstance(value, list):
            merged[key] = value
        elif not _has_all(key, lower.get(key, []), value):
            merged[key] = lower.get(key, []) + value
    return merged


def _has_all(key: str, items: list[str], added: list[str]) -> bool:
    """Report whether adding to a list would leave its meaning as it is."""
    if key == "services":
        # A log target's list is read in order, and a later item such as "-all" undoes earlier ones.
        return items[-len(added) :] == added
    return set(added) <= set(items)
