import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from ops import testing

from charm import CONFIG_PATH, NginxCharm
from pebble_charm import Reason, Status
from pebble_charm.testing import FakeDaemon


def config_changed(can_connect=True, **config):
    context = testing.Context(NginxCharm)
    container = testing.Container("nginx", can_connect=can_connect)
    return context.run(context.on.config_changed(), testing.State(config=config, containers={container}))


def test_it_waits_for_its_container():
    assert config_changed(can_connect=False).unit_status.name == "waiting"


def test_the_config_reaches_the_layer_and_juju():
    with FakeDaemon("nginx") as daemon:
        state = config_changed(port=8443, site="proxy_pass http://$host:81;")
    service = daemon.layers["nginx"]["services"]["nginx"]
    assert service["ports"] == {"web": 8443}
    assert "location / { proxy_pass http://$host:81; }" in service["files"][CONFIG_PATH]["content"]
    assert state.get_container("nginx").services["nginx"].is_running()
    assert state.opened_ports == {testing.TCPPort(8443)}
    assert state.unit_status == ops.ActiveStatus()


def test_a_check_that_is_down_blocks():
    down = Reason("check", "site-up", "degraded", "check site-up is down")
    with FakeDaemon("nginx", status=Status([down])):
        assert config_changed().unit_status == ops.BlockedStatus(down.message)


def test_a_refused_port_blocks_and_is_not_opened():
    with FakeDaemon("nginx", refusal="bad port"):
        state = config_changed(port=70000)
    assert state.unit_status == ops.BlockedStatus("bad port")
    assert not state.opened_ports
