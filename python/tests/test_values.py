import datetime
import enum
import json
import subprocess
import sys
from pathlib import Path, PurePosixPath

import pytest
import yaml

from pebble_charm import _plan
from pebble_charm._summary import WIDTH, summarize
from pebble_charm._timeout import replan_timeout, seconds
from pebble_charm._values import Port, ProxiedProcess, Reason, Status, Step, Traffic, decode, decode_port, parse_time


@pytest.mark.parametrize(
    ("text", "microseconds", "hours"),
    [("Z", 0, 0), (".5Z", 500000, 0), (".123456789+09:00", 123456, 9)],
)
def test_times(text, microseconds, hours):
    zone = datetime.timezone(datetime.timedelta(hours=hours))
    assert parse_time("2026-01-02T03:04:05" + text) == datetime.datetime(2026, 1, 2, 3, 4, 5, microseconds, zone)


def test_a_newer_daemon_may_add_fields_and_states():
    reply = {"service": "a", "name": "b", "protocol": "udp", "port": 1, "end-port": 9, "state": "closed", "new": 1}
    assert decode(Port, reply) == Port("a", "b", "udp", 1, "closed", end_port=9)
    assert Status([Reason("service", "a", "failed", ""), Reason("service", "b", "new", "")]).state == "new"
    assert Status().state == "ok"


def test_the_plan_has_every_key_of_the_schema():
    schema = json.loads((Path(__file__).parents[2] / "docs/layer.schema.json").read_text())
    for name, kind in {"service": _plan.Service, "check": _plan.Check, "log-target": _plan.LogTarget}.items():
        assert set(kind.__annotations__) == set(schema["definitions"][name]["properties"])


def test_an_old_ops_is_named_at_import(tmp_path):
    (tmp_path / "ops.py").write_text("__version__ = '2.9.1'")
    env = {"PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[1]}"}
    done = subprocess.run([sys.executable, "-B", "-c", "import pebble_charm"], env=env, capture_output=True, text=True)
    assert "ImportError: pebble_charm needs ops 2.15 or later, but ops 2.9.1 is installed" in done.stderr


def test_a_layer_keeps_text_as_text():
    class Startup(enum.Enum):
        ON = "enabled"

    texts = ["yes", "027", "1:30", "a: b\n# c", "${ports.x}", "é😀\x85", ""]
    layer = {"a": tuple(texts), "b": PurePosixPath("/etc/x"), "c": Startup.ON, "d": None}
    assert yaml.safe_load(_plan.layer_text(layer)) == {"a": texts, "b": "/etc/x", "c": "enabled", "d": None}
    with pytest.raises(TypeError, match="of type set"):
        _plan.layer_text({"a": {1}})


@pytest.mark.parametrize(("text", "want"), [("0s", 0), ("1h2m3.5s", 3723.5), ("250ms", 0.25), ("500µs", 0.0005)])
def test_durations(text, want):
    assert seconds(text) == pytest.approx(want)


@pytest.mark.parametrize(
    ("service", "action", "want"),
    [
        ({}, "restart", 12),
        ({"ready": {"port": 80}}, "start", 37),
        ({"ready": {"notify": True, "timeout": "2m0s"}, "kill-delay": "30s"}, "restart", 157),
        ({"preflight": "x"}, "restart", 32),
        ({"preflight": "x", "reload-command": "y", "preflight-timeout": "1m0s"}, "reload", 127),
        ({"reload-signal": "SIGHUP", "ready": {"port": 80}}, "reload", 7),
        ({"type": "oneshot"}, "start", 312),
        ({"type": "oneshot", "job-timeout": "1h0m0s"}, "start", 3612),
        ({"stop-command": "x", "kill-delay": "1m0s"}, "stop", 67),
        ({"proxy": {"web": {}}}, "restart", 67),
        ({"proxy": {"web": {}}, "drain-timeout": "2m0s"}, "stop", 132),
        ({"files": {"/a": {}}, "ready": {"port": 80}}, "reload", 32),
        ({"replicas": 1}, "reload", 32),
    ],
)
def test_the_timeout_follows_the_plan(service, action, want):
    plan = {"services": {"a": service, "b": service, "untouched": {"ready": {"timeout": "9h"}}}}
    assert replan_timeout(plan, [Step("a", action)]) == want
    assert replan_timeout(plan, [Step("a", action), Step("b", action)]) == 2 * want


@pytest.mark.parametrize(("action", "turns"), [("restart", 3), ("reload", 3), ("start", 1), ("stop", 1)])
def test_copies_change_in_turn(action, turns):
    plan = {"services": {"a": {"replicas": 3}}}
    one = replan_timeout(plan, [Step("a", action, replicas=[0])])
    assert replan_timeout(plan, [Step("a", action, replicas=[0, 1, 2])]) == turns * one


LOKI = Reason("log-target", "loki", "degraded", 'cannot send to log target "loki"')
STARTING = Reason("service", "db", "starting", "started 2s ago")
OVERDUE = Reason("service", "web", "starting", "is late", hint="see its logs")
STOPPED = Reason("service", "db", "stopped", "was stopped")
HELD = Reason("service", "app", "degraded", "cannot reach db", cause="db")
EXITED = "exited with code 3; next start in 1s; its last output:"
CRASH = Reason("service", "app", "degraded", f"{EXITED}\none\nno\tdisk")
ON_TRIAL = Reason("check", "up", "starting", "its new config is on trial, and has yet to pass check up", service="web")
TYPO = Reason("check", "up", "degraded", "check up was rolled back", hint="fix the check", service="web")


@pytest.mark.parametrize(
    ("reasons", "error", "want"),
    [
        ([], None, ("active", "")),
        ([LOKI], None, ("active", LOKI.message)),
        ([LOKI, STARTING], None, ("maintenance", "db: started 2s ago (+1 more)")),
        ([LOKI, STARTING, CRASH], "ignored", ("blocked", f"app: {EXITED} no disk (+2 more)")),
        ([STARTING, OVERDUE], None, ("blocked", "web: is late (+1 more)")),
        ([ON_TRIAL], None, ("maintenance", f"web: {ON_TRIAL.message}")),
        ([TYPO, CRASH], None, ("blocked", f"app: {EXITED} no disk (+1 more)")),
        ([TYPO], None, ("blocked", TYPO.message)),
        ([HELD, STOPPED], None, ("blocked", "db: was stopped (+1 more)")),
        ([STARTING], "cannot perform the following tasks:\n- Start (why)", ("blocked", "Start (why)")),
    ],
)
def test_summaries(reasons, error, want):
    assert summarize(reasons, error) == want


def test_a_summary_is_one_short_line():
    _, message = summarize([Reason("service", "a", "failed", "\x1b[2J\r" + "long " * 999), LOKI])
    assert len(message) == WIDTH
    assert message.isprintable()
    assert message.endswith("... (+1 more)")


@pytest.mark.parametrize(("length", "ending"), [(70, "output: " + "x" * 25 + "..."), (99, "c")])
def test_a_cause_is_never_cut_to_make_room_for_output(length, ending):
    cause = "c" * length
    _, message = summarize([Reason("service", "a", "failed", f"{cause}; its last output:\n{'x' * 999}")])
    assert message.startswith(f"a: {cause}")
    assert message.endswith(ending)
    assert len(message) <= WIDTH


def test_a_proxied_port_has_its_traffic():
    process = {"pid": 7, "private-port": 20000, "state": "serving", "open": 2}
    traffic = {"mode": "http", "clients": 3, "waiting": 0, "accepted": 9, "processes": [process]}
    reply = {"service": "a", "name": "b", "protocol": "tcp", "port": 80, "state": "listening", "proxy": traffic}
    assert decode_port(reply).proxy == Traffic("http", 3, 0, (ProxiedProcess(7, 20000, "serving", 2),))
