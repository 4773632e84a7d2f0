"""Shared fixtures. They take ops from $OPS_DIR, upstream's daemon from $PEER, and our daemon from the checkout."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
import types
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]

ops_dir = os.environ.get("OPS_DIR")
if ops_dir:
    sys.path += [ops_dir, f"{ops_dir}/testing/src"]
elif importlib.util.find_spec("ops") is None:
    # The package imports ops, but several of its modules do not, and are still tested.
    package = sys.modules["pebble_charm"] = types.ModuleType("pebble_charm")
    package.__path__ = [str(CHECKOUT / "python/pebble_charm")]


@pytest.fixture(scope="session")
def binary(tmp_path_factory):
    if not shutil.which("go"):
        pytest.skip("go is not on the PATH")
    path = tmp_path_factory.mktemp("bin") / "pebble"
    env = {**os.environ, "CGO_ENABLED": "0"}
    subprocess.run(["go", "build", "-ldflags=-s -w", "-o", path, "./cmd/pebble"], cwd=CHECKOUT, env=env, check=True)
    return path


@pytest.fixture
def peer():
    return os.environ.get("PEER") or pytest.skip("PEER does not name upstream's binary")


class Workload:
    """A directory for a daemon, and the ops.Container that each hook would have for it."""

    def __init__(self, directory):
        self.dir = Path(directory)
        self.socket = self.dir / "pebble.socket"
        self.process = None
        self.requests = []

    def start(self, program):
        env = {"PATH": os.environ["PATH"], "PEBBLE": str(self.dir / "pebble"), "PEBBLE_SOCKET": str(self.socket)}
        # A bare image has no home directory either.
        env["HOME"] = str(self.dir / "missing")
        self.process = subprocess.Popen([program, "run", "--create-dirs", "--hold"], env=env)
        self.until("the daemon answers", self.container().can_connect)

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait(60)

    def container(self):
        import ops.testing

        client = ops.pebble.Client(str(self.socket))
        send = client.opener.open

        def record(request, **options):
            self.requests.append(request.selector)
            return send(request, **options)

        client.opener.open = record
        context = ops.testing.Context(ops.CharmBase, meta={"name": "test", "containers": {"app": {}}})
        with context(context.on.start(), ops.testing.State(containers={ops.testing.Container("app")})) as hook:
            return ops.Container("app", hook.charm.model._backend, client)

    def until(self, what, holds):
        deadline = time.monotonic() + 60
        while not holds():
            assert time.monotonic() < deadline, f"timed out waiting until {what}"
            time.sleep(0.02)


@pytest.fixture
def workload():
    # The path of pytest's tmp_path is too long for a unix socket.
    with tempfile.TemporaryDirectory() as directory:
        workload = Workload(directory)
        yield workload
        workload.stop()
