"""Layers and plans, with the keys that ops drops."""

import enum
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, TypedDict, cast

import yaml  # PyYAML is a dependency of ops.


class Ready(TypedDict, total=False):
    check: str
    port: int | str
    notify: bool
    delay: str
    timeout: str


Update = TypedDict("Update", {"order": str, "on-failure": str, "monitor": str, "max-errors": str}, total=False)


class Proxy(TypedDict, total=False):
    mode: str
    to: int
    wait: str


class RestartLimit(TypedDict, total=False):
    count: int
    within: str
    then: str


class DeclaredFile(TypedDict, total=False):
    content: str
    source: str
    expand: bool
    mode: str
    user: int | str
    group: int | str


Service = TypedDict(
    "Service",
    {
        "override": str,
        "summary": str,
        "description": str,
        "startup": str,
        "enabled-if": str,
        "type": str,
        "command": str,
        "expand-env": bool,
        "environment": dict[str, str],
        "env-files": list[str],
        "env-from": dict[str, str | None],
        "files": dict[str, DeclaredFile | None],
        "workload": str,
        "user": str,
        "user-id": int | str,
        "group": str,
        "group-id": int | str,
        "groups": list[int | str],
        "account-groups": bool,
        "limits": dict[str, int | str],
        "umask": str,
        "working-dir": str,
        "ports": dict[str, int | str],
        "listen": list[str],
        "listen-nonblocking": bool,
        "proxy": dict[str, Proxy | None],
        "drain-timeout": str,
        "after": list[str],
        "before": list[str],
        "requires": list[str],
        "ready": Ready,
        "health": str,
        "creates": str,
        "every": str,
        "cron": str,
        "job-timeout": str,
        "watch": list[str],
        "watch-restart": list[str],
        "auto-replan": bool,
        "preflight": str,
        "preflight-timeout": str,
        "reload-signal": str,
        "reload-command": str,
        "update": Update,
        "on-success": str,
        "on-failure": str,
        "on-check-failure": dict[str, str],
        "restart-limit": RestartLimit,
        "backoff-delay": str,
        "backoff-factor": float,
        "backoff-limit": str,
        "stop-command": str,
        "stop-signal": str,
        "stop-mode": str,
        "kill-delay": str,
        "log-buffer": str,
        "replicas": int | str,
        "memory-limit": int | str,
        "watchdog": str,
        "max-lifetime": str,
        "success-codes": list[int],
        "notify": list[str],
    },
    total=False,
)
Check = TypedDict(
    "Check",
    {
        "override": str,
        "level": str,
        "startup": str,
        "period": str,
        "timeout": str,
        "threshold": int,
        "start-period": str,
        "http": dict[str, Any],
        "tcp": dict[str, Any],
        "exec": dict[str, Any],
    },
    total=False,
)
LogTarget = TypedDict(
    "LogTarget",
    {
        "override": str,
        "type": str,
        "location": str,
        "services": list[str],
        "labels": dict[str, str],
        "ca-file": str,
        "insecure": bool,
    },
    total=False,
)
Plan = TypedDict(
    "Plan",
    {
        "services": dict[str, Service],
        "checks": dict[str, Check],
        "log-targets": dict[str, LogTarget],
        "workloads": dict[str, dict[str, Any]],
        "pairing": dict[str, str],
    },
    total=False,
)
"""The combined plan, under the keys of a layer. It is a layer too, so it can be changed and sent back."""

SECTIONS = ("services", "checks", "log-targets")


class PlanLoader(yaml.SafeLoader):
    """A loader that reads a lone "=" or "<<" as a string. Go writes those unquoted, which PyYAML's loader refuses."""

    @classmethod
    def keep_as_text(cls, *tags: str) -> None:
        for tag in tags:
            cls.add_constructor(f"tag:yaml.org,2002:{tag}", lambda _, node: str(node.value))


PlanLoader.keep_as_text("value", "merge")


def parse_plan(text: str) -> Plan:
    """Read a plan. The three usual sections are there even when they are empty."""
    return cast(Plan, {section: {} for section in SECTIONS} | (yaml.load(text, PlanLoader) or {}))


def layer_text(layer: Mapping[str, object]) -> str:
    return yaml.safe_dump(_plain(layer), sort_keys=False)


def _plain(value: object) -> object:
    """Copy a value into the types that YAML has."""
    match value:
        case Mapping():
            return {_plain(key): _plain(item) for key, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
        case enum.Enum():
            return _plain(value.value)
        case str() | PurePath():
            return str(value)
        case None | bool() | int() | float():
            return value
    raise TypeError(f"a layer cannot hold a value of type {type(value).__name__}")
