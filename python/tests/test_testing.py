"""The package under ops.testing."""

import pytest

ops = pytest.importorskip("ops", reason="OPS_DIR does not name a checkout of canonical/operator")

from ops import testing

from pebble_charm import File, Port, Reason, Status, adopt
from pebble_charm.testing import FakeDaemon

APP = {"override": "replace", "command": "app", "startup": "enabled", "ports": {"http": 80}}
LAYER = {"services": {"app": APP, "old": {"override": "remove"}}, "checks": None}
META = {"name": "test", "containers": {"app": {}}}


class Charm(ops.CharmBase):
    def __init__(self, framework):
        super().__init__(framework)
        framework.observe(self.on.config_changed, self.configure)
        framework.observe(self.on.collect_unit_status, self.report)

    @property
    def container(self):
        return adopt(self.unit.get_container("app"))

    def configure(self, _):
        if self.container.can_connect():
            self.container.apply("app", LAYER, files={"/etc/app/conf": "text"})

    def report(self, event):
        event.add_status(self.container.unit_status())


@pytest.fixture
def context():
    return testing.Context(Charm, meta=META)


def state(can_connect=True, **more):
    return testing.State(containers={testing.Container("app", can_connect=can_connect, **more)})


def test_a_charm_needs_no_fake(context):
    first = context.run(context.on.config_changed(), state())
    second = context.run(context.on.config_changed(), first)
    container = second.get_container("app")
    assert second.unit_status == ops.ActiveStatus()
    assert container.plan.services["app"].command == "app"
    assert (container.get_filesystem(context) / "etc/app/conf").read_text() == "text"


def test_a_layer_may_keep_anchors_under_x_keys(context):
    layer = "x-since: 2026-01-02\nx-base: &base {override: replace, command: app}\nservices: {app: {<<: *base}}"
    with FakeDaemon("app") as daemon, context(context.on.start(), state()) as manager:
        container = manager.charm.container
        container.apply("app", layer)
        assert container.plan()["services"]["app"]["command"] == "app"
        assert "x-base" not in container.plan()
    assert "x-base" in daemon.layers["app"]


def test_the_status_follows_the_state(context):
    assert context.run(context.on.config_changed(), state(False)).unit_status.name == "waiting"
    stopped = state(layers={"app": ops.pebble.Layer({"services": {"app": APP}})})
    assert context.run(context.on.start(), stopped).unit_status == ops.BlockedStatus("app: is not running")


def test_a_fake_shows_the_layer_and_sets_the_status(context):
    status = Status([Reason("service", "app", "starting", "is warming up")])
    with FakeDaemon("app", status=status) as daemon, FakeDaemon("other") as other:
        assert context.run(context.on.config_changed(), state()).unit_status.message == "app: is warming up"
    assert (daemon.layers, other.layers) == ({"app": LAYER}, {})
    assert context.run(context.on.config_changed(), state()).unit_status == ops.ActiveStatus()


def test_one_handler_reports_the_failed_replan_of_another(context):
    with FakeDaemon("app", status=Status(), replan_error="no disk"):
        assert context.run(context.on.config_changed(), state()).unit_status == ops.BlockedStatus("no disk")


def test_the_other_routes(context):
    port = Port("app", "http", "tcp", 80, "listening")
    with FakeDaemon("app", ports=[port]), context(context.on.start(), state()) as hook:
        container = hook.charm.container
        container.apply("app", LAYER)
        assert container.plan()["services"] == {"app": APP}
        assert (container.ports(), container.ports("other")) == ([port], [])
        assert (container.history(), container.preview("app", LAYER)) == ([], [])


def test_the_container_is_the_one_of_ops(context):
    with context(context.on.start(), state()) as hook:
        plain, adopted = hook.charm.unit.get_container("app"), hook.charm.container
        assert (adopted.name, adopted.pebble) == (plain.name, plain.pebble)
        assert adopt(adopted) is adopted
        added = {"apply", "unit_status", "status", "history", "ports", "preview", "plan"}
        assert not added & set(dir(plain)), "a method hides one that ops has gained"


@pytest.mark.filterwarnings("ignore:Harness is deprecated")
def test_the_harness_works_too():
    harness = testing.Harness(Charm, meta=str(META))
    harness.begin_with_initial_hooks()
    harness.update_config()
    harness.evaluate_status()
    assert harness.model.unit.status == ops.ActiveStatus()
    assert harness.charm.container.plan()["services"] == {"app": APP}
    harness.cleanup()


@pytest.mark.filterwarnings("ignore:Harness is deprecated")
def test_under_the_harness_only_a_refusal_outlasts_its_hook():
    harness = testing.Harness(Charm, meta=str(META))
    harness.begin_with_initial_hooks()
    harness.update_config()

    def status():
        harness.evaluate_status()
        return harness.model.unit.status

    with FakeDaemon("app", status=Status(), replan_error="no disk"):
        harness.update_config()
        assert status() == ops.BlockedStatus("no disk")
    assert status() == ops.ActiveStatus()

    harness.set_can_connect("app", False)
    with pytest.raises(ops.pebble.ConnectionError):
        harness.charm.container.apply("app", LAYER)
    assert status().name == "waiting"
    harness.set_can_connect("app", True)
    assert status() == ops.ActiveStatus()

    with FakeDaemon("app", refusal="bad port"), pytest.raises(ops.pebble.APIError):
        harness.update_config()
    assert status() == ops.BlockedStatus("bad port")
    harness.update_config()
    assert status() == ops.ActiveStatus()
    harness.cleanup()


def test_files_reach_the_state_with_their_modes(context):
    with context(context.on.start(), state()) as hook:
        container = hook.charm.container
        for files in ({"/a": File("", mode=0o600), "/b": ""}, {"/a": "new", "/b": None, "/c": None}):
            assert container.apply("app", LAYER, files=files).ok
        assert [(file.path, file.permissions) for file in container.list_files("/")] == [("/a", 0o600)]
