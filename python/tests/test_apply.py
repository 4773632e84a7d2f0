"""The container's methods, against the real daemon."""

import datetime
import os
import socket
import threading

import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from pebble_charm import File, Port, _daemon, adopt


@pytest.fixture
def hook(workload, binary):
    """Start our daemon, and return a function that adopts its container afresh, as each new hook would."""
    workload.start(binary)
    return lambda: adopt(workload.container())


@pytest.fixture
def waits(monkeypatch):
    """Record the timeout, in seconds, that each replan is given."""
    given, replan = [], _daemon.RealDaemon.replan
    monkeypatch.setattr(_daemon.RealDaemon, "replan", lambda self, wait: given.append(wait) or replan(self, wait))
    return given


def layer(**keys):
    app = {"override": "replace", "command": "sleep 600", "startup": "enabled", "ready": {"delay": "1ms"}}
    return {"services": {"app": app | {key.replace("_", "-"): value for key, value in keys.items()}}}


def actions(steps):
    return [(step.name, step.action) for step in steps]


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def test_only_a_change_restarts(hook, workload):
    config = workload.dir / "new/app.conf"
    watching = layer(watch=[config])
    assert actions(hook().apply("app", watching, files={str(config): "one"}).steps) == [("app", "start")]
    same = hook().apply("app", watching, files={str(config): b"one"})
    assert same.ok
    assert same.steps == []
    changed = hook().apply("app", watching, files={str(config): "two"})
    assert changed.ok
    assert changed.steps[0].changed == [f"watch.{config}"]
    assert hook().unit_status() == ops.ActiveStatus()

    history = hook().history("app")
    assert [entry.event for entry in history] == ["start", "stop", "start"]
    assert history[-1].time <= datetime.datetime.now(datetime.timezone.utc)


def test_our_keys_survive_a_round_trip(hook, closed_port):
    container = hook()
    assert container.plan() == {"services": {}, "checks": {}, "log-targets": {}}
    texts = {
        str(i): text for i, text in enumerate(["yes", "027", "1:30", "1e3", "null", "=", "<<", "2026-01-02", "a\nb"])
    }
    container.add_layer("app", layer(ports={"http": closed_port}, environment=texts))
    plan = container.plan()
    assert plan["services"]["app"]["ports"] == {"http": closed_port}
    assert plan["services"]["app"]["environment"] == texts
    assert container.apply("app", plan).ok
    assert container.plan() == plan
    assert container.ports("app") == [Port("app", "http", "tcp", closed_port, "closed")]

    assert actions(container.preview("app", layer(command="sleep 601"))) == [("app", "restart")]
    assert container.preview() == []


@pytest.mark.parametrize("form", [lambda plain: plain.to_yaml(), lambda plain: plain])
def test_a_layer_may_be_text_or_from_ops(hook, form):
    assert hook().apply("app", form(ops.pebble.Layer(layer()))).ok
    assert hook().get_service("app").is_running()


def test_a_refused_layer_changes_nothing(hook, workload):
    container, config = hook(), workload.dir / "app.conf"
    container.apply("app", layer(), files={str(config): "good"})
    with pytest.raises(ops.pebble.APIError, match="70000"):
        container.apply("app", layer(ports={"http": 70000}), files={str(config): "bad"})
    assert config.read_text() == "good"
    assert hook().apply("other", {}).ok
    for this_or_a_later_hook in (container, hook()):
        assert this_or_a_later_hook.unit_status().name == "blocked"
        assert "70000" in this_or_a_later_hook.unit_status().message
    hook().apply("app", layer())
    assert hook().unit_status() == ops.ActiveStatus()


def test_a_plan_with_nothing_to_run_is_waiting(hook):
    target = {"override": "replace", "type": "loki", "location": "http://127.0.0.1:1"}
    hook().add_layer("juju", {"log-targets": {"loki": target}})
    assert hook().unit_status() == ops.WaitingStatus("container app has no services yet")


def test_a_file_keeps_its_mode_and_owner_unless_it_is_given_others(hook, workload):
    path = workload.dir / "app.conf"
    user, group = (4321, 4322) if os.getuid() == 0 else (os.getuid(), os.getgid())

    def push(file):
        assert hook().apply("app", {}, files={str(path): file}).ok
        return path.read_text(), path.stat().st_mode & 0o777, path.stat().st_uid, path.stat().st_gid

    assert push("one") == ("one", 0o644, os.getuid(), os.getgid())
    assert push(File("two", mode=0o600, user=user, group=group)) == ("two", 0o600, user, group)
    assert push(b"six") == ("six", 0o600, user, group)
    written = path.stat().st_ino
    assert push(File("six", mode=0o600)) == ("six", 0o600, user, group)
    assert path.stat().st_ino == written
    assert push(File("four", group=os.getgid())) == ("four", 0o600, user, os.getgid())
    for _ in range(2):
        assert hook().apply("app", {}, files={str(path): None}).ok
        assert not path.exists()


@pytest.mark.parametrize(("mode", "error"), [("600", TypeError), (600, ValueError), (True, TypeError)])
def test_a_mode_is_an_integer(mode, error):
    with pytest.raises(error, match="a File's mode"):
        File("", mode=mode)


def test_the_status_of_copies_has_their_count_and_the_cause(hook):
    command = "sh -c 'test ${replica} = 0 && exec sleep 600; echo no disk; exit 3'"
    assert hook().apply("app", layer(command=command, replicas=2, ready=None, on_failure="ignore")).error
    message = hook().unit_status().message
    assert message.startswith("app: 1 of 2 copies")
    assert "copy 1: exited with code 3" in message
    assert message.endswith("no disk")


def test_a_failed_push_is_in_the_result(hook):
    container = hook()
    assert "cannot push a file" in container.apply("app", layer(), files={"relative": ""}).error
    assert container.plan()["services"] == {}
    assert hook().unit_status().name == "blocked"


def test_a_failed_replan_is_in_the_result_and_the_status(hook):
    container = hook()
    result = container.apply("app", layer(command="sh -c 'echo no disk; exit 3'", ready=None, on_failure="ignore"))
    assert not result.ok
    assert "code 3" in result.error
    assert container.unit_status() == ops.BlockedStatus(
        "app: exited with code 3, and will not be restarted; its last output: no disk"
    )
    assert container.status().state == "failed"


def test_only_the_first_hook_waits_for_a_workload_that_stays_unready(hook, waits, closed_port):
    unready = layer(ready={"port": closed_port, "timeout": "3s"})
    unready["services"]["next"] = layer(requires=["app"])["services"]["app"]
    assert hook().apply("app", unready).error
    assert hook().unit_status().name == "blocked"
    assert {reason.service: reason.cause for reason in hook().status().reasons} == {"app": "", "next": "app"}
    for _ in range(2):
        container = hook()
        assert container.apply("app", unready).pending
        assert container.unit_status().name == "blocked"
    assert waits[0] > 3
    assert max(waits[1:]) <= 2


def test_a_failure_that_is_tried_again_stays_blocked_until_a_new_config(hook, waits, workload):
    script, ran = workload.dir / "job", workload.dir / "ran"
    job = layer(type="oneshot", ready=None, command=f"sh {script}", watch=[script])
    slow_failure = {str(script): f"test -e {ran} && sleep 600; touch {ran}; exit 3"}
    assert hook().apply("app", job, files=slow_failure).error

    container = hook()
    assert container.apply("app", job, files=slow_failure).pending
    assert container.status().state == "starting"
    assert container.unit_status().name == "blocked"

    assert container.apply("app", job, files={str(script): "true"}).ok
    assert container.unit_status() == ops.ActiveStatus()
    assert [wait > 300 for wait in waits] == [True, False, True]


def test_a_scheduled_job_keeps_its_time_and_blocks_while_its_last_run_has_failed(hook, workload):
    job = layer(type="oneshot", ready=None, every="1h", command=f"test -e {workload.dir}/fine")
    assert hook().apply("app", job).ok
    [scheduled] = hook().services()
    assert scheduled.next_run > datetime.datetime.now(datetime.timezone.utc)
    assert hook().unit_status() == ops.ActiveStatus()

    with pytest.raises(ops.pebble.ChangeError):
        hook().start("app")
    container = hook()
    assert container.apply("app", job).steps == []
    assert container.unit_status().name == "blocked"
    assert abs(container.services()[0].next_run - scheduled.next_run) < datetime.timedelta(milliseconds=10)
    (workload.dir / "fine").touch()
    hook().start("app")
    assert hook().unit_status() == ops.ActiveStatus()


def test_a_given_timeout_leaves_the_replan_running(hook):
    container = hook()
    result = container.apply("app", layer(ready={"notify": True}), timeout=0)
    assert (result.pending, result.error, result.ok) == (True, None, False)
    assert container.unit_status().name == "maintenance"


def test_a_log_target_that_is_down_does_not_block(hook, workload, closed_port):
    target = {"override": "replace", "type": "loki", "location": f"http://127.0.0.1:{closed_port}", "services": ["all"]}
    container = hook()
    container.apply("app", layer(command="sh -c 'echo hello; exec sleep 600'") | {"log-targets": {"loki": target}})
    workload.until("the target is reported", lambda: container.status().state == "degraded")
    assert container.unit_status().name == "active"
    assert "loki" in container.unit_status().message


def test_a_connection_that_drops_is_a_connection_error(workload):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(workload.socket))
        listener.listen()

        def hang_up():
            for _ in range(2):
                with listener.accept()[0] as connection:
                    connection.recv(4096)

        threading.Thread(target=hang_up, daemon=True).start()
        container = adopt(workload.container())
        with pytest.raises(ops.pebble.ConnectionError):
            container.apply("app", layer())


@pytest.mark.parametrize("update", [{"order": "start-first"}, {"on-failure": "rollback"}])
def test_an_update_that_was_turned_back_blocks_without_a_long_wait(hook, waits, update):
    assert hook().apply("app", layer(update=update)).ok
    bad = layer(update=update, command="sleep 601", ready={"notify": True, "timeout": "3s"})
    first = hook().apply("app", bad)
    assert first.steps[0].order == update.get("order")
    assert first.error
    container = hook()
    assert not container.apply("app", bad).ok
    assert waits[-1] <= 2
    assert container.unit_status().name == "blocked"
    assert container.get_service("app").is_running()
