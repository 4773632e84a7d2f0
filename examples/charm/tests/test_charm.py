import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from ops import testing

from charm import WebhookCharm
from pebble_charm import Reason, Status
from pebble_charm.testing import FakeDaemon


def config_changed(port=4443, can_connect=True):
    context = testing.Context(WebhookCharm)
    container = testing.Container("webhook", can_connect=can_connect)
    return context.run(context.on.config_changed(), testing.State(config={"port": port}, containers={container}))


def test_it_waits_for_its_container():
    assert config_changed(can_connect=False).unit_status.name == "waiting"


def test_the_port_reaches_the_layer_and_juju():
    with FakeDaemon("webhook") as daemon:
        state = config_changed(8443)
    assert daemon.layers["webhook"]["services"]["webhook"]["ports"] == {"https": 8443}
    assert state.get_container("webhook").services["webhook"].is_running()
    assert state.opened_ports == {testing.TCPPort(8443)}
    assert state.unit_status == ops.ActiveStatus()


def test_a_check_that_is_down_blocks():
    down = Reason("check", "webhook-up", "degraded", "check webhook-up is down")
    with FakeDaemon("webhook", status=Status([down])):
        assert config_changed().unit_status == ops.BlockedStatus(down.message)


def test_a_refused_port_blocks_and_is_not_opened():
    with FakeDaemon("webhook", refusal="bad port"):
        state = config_changed(70000)
    assert state.unit_status == ops.BlockedStatus("bad port")
    assert not state.opened_ports
