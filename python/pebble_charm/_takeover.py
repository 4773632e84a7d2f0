"""Puts this project's daemon in the place of the one that Juju started."""

import logging
import re
from pathlib import Path, PurePosixPath

import ops

logger = logging.getLogger(__package__)

PACKAGED_BINARY = Path(__file__).with_name("pebble")

# The takeover stops and starts the running services. Those steps have their own timeouts, so this one is generous.
_TIMEOUT = 600.0


class AdoptError(ops.pebble.Error):
    """The takeover failed, or there is no binary for it. Juju's own daemon goes on as before."""


def take_over(client: ops.pebble.Client, binary: Path) -> None:
    """Push the binary into the container, and run its takeover."""
    socket = workload_socket(client.socket_path)
    path = socket.with_name("pebble-takeover")
    try:
        client.push(str(path), _read(binary), permissions=0o755)
        process = client.exec(
            [str(path), "takeover"],
            environment={"PEBBLE_SOCKET": str(socket)},
            # Upstream's default is the user's home directory, which an image may lack.
            working_dir="/",
            timeout=_TIMEOUT,
            combine_stderr=True,
        )
        logger.info("%s", process.wait_output()[0].strip())
    except ops.pebble.ExecError as failure:
        output = str(failure.stdout or "").strip().removeprefix("error: ")
        raise AdoptError(output or f"cannot take over: {path} exited with code {failure.exit_code}") from failure
    except ops.pebble.ChangeError as failure:
        raise AdoptError(f"cannot take over: {' '.join(failure.err.split())}") from failure
    except ops.pebble.ConnectionError:
        raise
    except ops.pebble.Error as failure:
        raise AdoptError(f"cannot take over with {path}: {failure}") from failure


def describe_attempt(socket: str, binary: Path) -> str:
    """Return a text that changes with the binary and with each new container, after which a takeover may go better."""
    return f"socket made at {_modified(Path(socket))}, binary {binary} made at {_modified(binary)}"


def _modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def workload_socket(socket: str) -> PurePosixPath:
    """Return the socket's path in the workload's container, where Juju mounts its directory at a different place."""
    return PurePosixPath(re.sub(r"^/charm/containers/[^/]+/", "/charm/container/", str(Path(socket).absolute())))


def _read(binary: Path) -> bytes:
    if binary == PACKAGED_BINARY and not binary.exists():
        raise AdoptError(
            "pebble-charm was installed without its binary: install a release's wheel, "
            "install from git where Go is on the PATH, or pass binary= to adopt"
        )
    try:
        return binary.read_bytes()
    except OSError as failure:
        raise AdoptError(f"cannot read the binary {binary}: {failure.strerror}") from failure
