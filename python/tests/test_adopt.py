"""Tests adopt against upstream's daemon, run as Juju would run it."""

import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from pebble_charm import AdoptError, adopt
from pebble_charm._takeover import workload_socket

LAYER = {"services": {"app": {"override": "replace", "command": "sleep 600", "startup": "enabled"}}}
OURS = {"services": {"app": LAYER["services"]["app"] | {"ready": {"delay": "1ms"}}}}


def version(workload):
    return workload.container().pebble.get_system_info().version


def test_the_workload_sees_jujus_socket_at_another_path():
    assert str(workload_socket("/charm/containers/app/pebble.socket")) == "/charm/container/pebble.socket"
    assert str(workload_socket("/run/pebble.socket")) == "/run/pebble.socket"


def test_a_takeover_keeps_what_ran_and_a_later_adopt_is_one_request(workload, peer, binary):
    workload.start(peer)
    workload.container().add_layer("app", LAYER)
    workload.container().replan()
    container = adopt(workload.container(), binary=binary)
    assert "+" in version(workload)
    assert container.get_service("app").is_running()

    later = workload.container()
    workload.requests.clear()
    assert isinstance(adopt(later), ops.Container)
    assert workload.requests == ["/v1/status"]


def test_a_container_that_comes_up_late_or_again_is_taken_over(workload, peer, binary):
    container = adopt(workload.container(), binary=binary)
    for _ in range(2):
        with pytest.raises(ops.pebble.ConnectionError):
            container.apply("app", OURS)
        assert container.unit_status() == ops.WaitingStatus("waiting for Pebble in container app")
        workload.start(peer)
        assert container.unit_status().name == "waiting", "the layer has not been applied"
        assert container.apply("app", OURS).ok
        assert container.unit_status() == ops.ActiveStatus()
        workload.stop()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (None, "cannot read the binary .*: No such file"),
        ("not a program", "cannot take over: .*exec format error"),
        ("#!/bin/sh\necho 'error: cannot take over: why' >&2; exit 1", "^cannot take over: why$"),
        ("#!/bin/sh\nexit 3", "exited with code 3"),
    ],
)
def test_a_failed_takeover_says_why(workload, peer, program, message):
    workload.start(peer)
    if program:
        (workload.dir / "program").write_text(program)
    with pytest.raises(AdoptError, match=message):
        adopt(workload.container(), binary=workload.dir / "program")
    assert "+" not in version(workload)


def test_a_takeover_that_is_not_required_is_tried_once_for_each_container(workload, peer, caplog):
    program, tries = workload.dir / "program", workload.dir / "tries"
    program.write_text(f"#!/bin/sh\necho >> {tries}; echo 'error: why'; exit 1")
    for containers in (1, 2):
        workload.start(peer)
        for _ in range(2):
            container = adopt(workload.container(), binary=program, required=False)
            assert container.can_connect()
            assert not container.is_adopted()
        assert len(tries.read_text()) == containers
        workload.stop()
    assert caplog.text.count("keeps Juju's own Pebble until it restarts: why") == 2
    assert not adopt(workload.container(), required=False).is_adopted()


def test_a_required_takeover_is_tried_whatever_went_before(workload, peer, binary):
    workload.start(peer)
    assert not adopt(workload.container(), required=False).is_adopted()
    with pytest.raises(AdoptError):
        adopt(workload.container())
    assert adopt(workload.container(), binary=binary, required=False).is_adopted()


def test_a_package_without_its_binary_says_what_to_do(workload, peer):
    workload.start(peer)
    with pytest.raises(AdoptError, match="installed without its binary: install a release's wheel"):
        adopt(workload.container())


def test_a_layer_that_was_chosen_while_no_daemon_answered_is_not_applied(workload, binary):
    container = adopt(workload.container(), required=False)
    assert not container.is_adopted()
    workload.start(binary)
    with pytest.raises(ops.pebble.ConnectionError):
        container.apply("app", LAYER)
    assert container.is_adopted()
    assert container.apply("app", OURS).ok
