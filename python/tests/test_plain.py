"""Tests the container's methods against upstream's daemon, where the takeover has failed."""

import logging

import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from pebble_charm import ErrorWithStatus, adopt, update_layer

APP = {"override": "replace", "command": "sleep 600", "startup": "enabled"}
# Upstream prints each of these values in another way than it was given.
REWRITTEN = """
summary: not in the plan
services:
  app: &app
    override: merge
    command: sleep 600
    startup: enabled
    kill-delay: 300s
    backoff-factor: 2.0
    summary: ""
    after: [other]
    environment: {NUMBER: 1.50, TRUTH: true, EMPTY: "", NOTHING: null, MERGE: "<<"}
  other: {<<: *app, override: replace, after: [], startup: disabled}
checks:
  plain: {override: replace, tcp: {port: 1}}
  slow: {override: merge, period: 60000ms, timeout: 1h, http: {url: "http://localhost:1", headers: {A: 1}}}
log-targets:
  loki: {override: merge, type: loki, location: "http://localhost:1", services: [-all]}
"""


@pytest.fixture
def hook(workload, peer):
    """Start upstream's daemon, and return a function that adopts its container as each new hook would."""
    workload.start(peer)
    return lambda: adopt(workload.container(), binary=workload.dir / "missing", required=False)


def test_an_unchanged_layer_is_not_sent(hook, workload):
    assert hook().apply("app", REWRITTEN).ok
    container = hook()
    workload.requests.clear()
    assert container.apply("app", REWRITTEN).ok
    assert "/v1/layers" not in workload.requests
    assert workload.requests.count("/v1/services") == 1, "it lists the services, and asks for no replan"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("port: 1", "port: 2"),
        ("300s", "301s"),
        ("1.50", "1.5"),
        ("{A: 1}", "{A: 1, B: ''}"),
        ("tcp:", "threshold: 1, tcp:"),
        ("[-all]", "[all]"),
        ("after: [], ", "after: [], working-dir: /, "),
    ],
)
def test_any_change_is_sent(hook, old, new):
    hook().apply("app", REWRITTEN)
    before = hook().plan()
    assert hook().apply("app", REWRITTEN.replace(old, new)).ok
    assert hook().plan() != before


def test_a_layer_that_the_plan_has_already_is_still_started(hook):
    hook().add_layer("image", {"services": {"app": APP}})
    assert hook().unit_status() == ops.BlockedStatus("app: is not running")
    assert hook().apply("app", {"services": {"app": APP}}).ok
    assert hook().unit_status() == ops.ActiveStatus()


def test_a_key_that_upstream_lacks_blocks_and_pushes_nothing(hook, workload):
    config = workload.dir / "app.conf"
    with pytest.raises(ops.pebble.APIError):
        hook().apply("app", {"services": {"app": APP | {"replicas": 2}}}, files={str(config): ""})
    assert not config.exists()
    assert hook().unit_status().name == "blocked"
    assert "replicas" in hook().unit_status().message


def test_a_layer_is_replanned_once_its_files_can_be_pushed(hook, workload):
    hook().apply("app", {"services": {"app": APP}})
    ran = workload.dir / "ran"
    changed = {"services": {"app": APP | {"command": f"sh -c 'touch {ran}; exec sleep 600'"}}}
    assert hook().apply("app", changed, files={"relative": ""}).error
    assert hook().apply("app", changed).ok
    assert ran.exists()


@pytest.mark.parametrize("layer", ["services: [", {"services": {"app": APP | {"command": "false"}}}])
def test_update_layer_raises_a_status(hook, layer):
    with pytest.raises(ErrorWithStatus) as raised:
        update_layer("app", hook(), layer, logging.getLogger())
    assert raised.value.status == ops.BlockedStatus(raised.value.msg)


def test_a_layer_that_a_higher_one_overrides_is_sent_once(hook, workload):
    base = {"services": {"app": APP | {"override": "merge", "after": ["x"], "environment": {"A": "base"}}, "x": APP}}
    higher = {"services": {"app": {"override": "merge", "environment": {"A": "higher"}}}}
    for _ in range(3):
        assert hook().apply("base", base).ok
        assert hook().apply("higher", higher).ok
    assert workload.requests.count("/v1/layers") == 2


def test_what_somebody_else_has_changed_is_put_back(hook):
    assert hook().apply("app", {"services": {"app": APP}}).ok
    hook().add_layer("app", {"services": {"app": APP | {"command": "other"}}}, combine=True)
    assert hook().apply("app", {"services": {"app": APP}}).ok
    assert hook().plan()["services"]["app"] == APP


def test_a_layer_whose_reply_was_lost_is_replanned_by_the_next_hook(hook, workload, monkeypatch):
    hook().apply("app", {"services": {"app": APP}})
    ran = workload.dir / "ran"
    changed = {"services": {"app": APP | {"command": f"sh -c 'touch {ran}; exec sleep 600'"}}}
    container = hook()
    add_layer = container.pebble.add_layer

    def add_and_time_out(*args, **options):
        add_layer(*args, **options)
        raise TimeoutError

    monkeypatch.setattr(container.pebble, "add_layer", add_and_time_out)
    with pytest.raises(ops.pebble.ConnectionError):
        container.apply("app", changed)
    assert hook().apply("app", changed).ok
    assert ran.exists()


def test_a_service_that_a_failed_replan_has_stopped_blocks_until_it_runs_again(hook):
    started_by_hand = APP | {"startup": "disabled"}
    hook().apply("app", {"services": {"app": started_by_hand}})
    hook().start("app")
    assert hook().apply("app", {"services": {"app": started_by_hand | {"command": "/missing"}}}).error
    assert hook().unit_status().name == "blocked"
    hook().apply("app", {"services": {"app": started_by_hand}})
    hook().start("app")
    assert hook().unit_status() == ops.ActiveStatus()
    hook().stop("app")
    assert hook().unit_status() == ops.ActiveStatus()
