"""Builds the package, as a PEP 517 backend or as `build_backend.py DIRECTORY`.

It uses the standard library alone, so that a release and an install from git
download no build tool, and the same commit gives the same bytes.

$PEBBLE_BINARY names the binary to put in the wheel; empty means none. If it is
unset, Go builds one from the checkout. $RELEASE names the version.
"""

import base64
import hashlib
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

NAME = "pebble_charm"
BINARY = f"{NAME}/pebble"
PROJECT = Path(__file__).resolve().parent.parent
CHECKOUT = PROJECT.parent
METADATA = """\
Metadata-Version: 2.1
Name: pebble-charm
Version: {version}
Summary: Run a charm's workload under this Pebble, on stock Juju
Classifier: Typing :: Typed
Requires-Python: >=3.10
Requires-Dist: ops>=2.15
"""
# Maps the e_machine field of an ELF header to a wheel's architecture. The field is in the binary's own byte order.
MACHINES = {
    b"\x3e\0": "x86_64",
    b"\xb7\0": "aarch64",
    b"\x15\0": "ppc64le",
    b"\0\x16": "s390x",
    b"\xf3\0": "riscv64",
}


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    release = _release()
    return _write_wheel(wheel_directory, release, _read(f"{NAME}/*.py", f"{NAME}/py.typed"), _binary(release))


def build_editable(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    """Build the wheel of `pip install -e`, which points at the checkout. The binary is put in the checkout too."""
    release = _release()
    binary = _binary(release)
    if binary:
        (PROJECT / BINARY).write_bytes(binary)
    return _write_wheel(wheel_directory, release, {f"{NAME}.pth": os.fsencode(f"{PROJECT}\n")}, None)


def _write_wheel(wheel_directory: str, release: str, files: dict[str, bytes], binary: bytes | None) -> str:
    platforms = ["any"]
    if binary:
        files[BINARY] = binary
        platforms = platforms_of(binary)
    stem = f"{NAME}-{version_of(release)}"
    info = f"{stem}.dist-info"
    files[f"{info}/METADATA"] = METADATA.format(version=version_of(release)).encode()
    files[f"{info}/WHEEL"] = (
        f"Wheel-Version: 1.0\nGenerator: {NAME}\nRoot-Is-Purelib: {'false' if binary else 'true'}\n"
        + "".join(f"Tag: py3-none-{platform}\n" for platform in platforms)
    ).encode()
    record = "".join(f"{path},sha256={_digest(data)},{len(data)}\n" for path, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    name = f"{stem}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(Path(wheel_directory, name), "w") as wheel:
        for path, data in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = (0o100755 if data is binary else 0o100644) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    version = version_of(_release())
    files = _read(f"{NAME}/*.py", f"{NAME}/py.typed", "backend/*.py", "pyproject.toml")
    files["PKG-INFO"] = METADATA.format(version=version).encode()
    name = f"{NAME}-{version}.tar.gz"
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(f"{NAME}-{version}/{path}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return name


def version_of(release: str) -> str:
    """Turn what `git describe` prints into a version that pip accepts."""
    public = "0"
    rest = release
    tag = re.match(r"(\d+(?:\.\d+)+)(?:-?(a|b|rc)(?:lpha|eta)?\.?(\d+))?", release)
    if tag:
        public = "".join(tag.groups(""))
        rest = release[tag.end() :]
    local = ".".join(re.findall(r"[a-z0-9]+", rest.lower()))
    return f"{public}+{local}" if local else public


def platforms_of(binary: bytes) -> list[str]:
    """List the platform tags of a wheel that holds this binary."""
    machine = MACHINES.get(binary[18:20])
    if not binary.startswith(b"\x7fELF") or machine is None:
        raise SystemExit(f"the binary is not a Linux program for one of {', '.join(MACHINES.values())}")
    # Installers know no older glibc for an architecture than the first that it had, which for riscv64 came late.
    glibc = "2_31" if machine == "riscv64" else "2_17"
    # The binary is static, so it runs with either C library.
    return [f"manylinux_{glibc}_{machine}", f"musllinux_1_1_{machine}"]


def _release() -> str:
    """Name the release: from $RELEASE, from the metadata of a source distribution, or from git."""
    release = os.environ.get("RELEASE")
    if release:
        return release.removeprefix("v")
    sdist = PROJECT / "PKG-INFO"
    if sdist.exists():
        return sdist.read_text().partition("\nVersion: ")[2].partition("\n")[0]
    try:
        return _run("git", "describe", "--tags", "--always", "--dirty", "--abbrev=12").removeprefix("v")
    except (OSError, subprocess.CalledProcessError):
        return "dev"


def _binary(release: str) -> bytes | None:
    """Read or build the binary to put in the wheel. Return None if the wheel is to have none."""
    given = os.environ.get("PEBBLE_BINARY")
    if given is not None:
        return Path(given).read_bytes() if given else None
    if sys.platform != "linux" or not shutil.which("go") or not (CHECKOUT / "cmd/pebble").is_dir():
        print("warning: no binary is built, as that takes Linux, Go and the whole checkout", file=sys.stderr)
        return None
    with tempfile.TemporaryDirectory() as work:
        # charmcraft runs pip with no $HOME, and Go then has nowhere to keep its caches.
        home = os.environ.get("HOME") or work
        try:
            flags = f"-ldflags=-s -w -X {_run('go', 'list', '-m', HOME=home)}/internals/version.release={release}"
            _run("go", "build", "-trimpath", "-buildvcs=false", flags, "-o", work, "./cmd/pebble", HOME=home)
        except subprocess.CalledProcessError as failure:
            raise SystemExit(
                f"cannot build the binary: {failure.stderr}To install without one, set PEBBLE_BINARY to nothing."
            ) from None
        return Path(work, "pebble").read_bytes()


def _run(*command: str, **variables: str) -> str:
    env = {**os.environ, **variables, "CGO_ENABLED": "0", "GOOS": "linux", "GOWORK": "off"}
    return subprocess.run(command, cwd=CHECKOUT, env=env, check=True, capture_output=True, text=True).stdout.strip()


def _read(*patterns: str) -> dict[str, bytes]:
    paths = sorted(path for pattern in patterns for path in PROJECT.glob(pattern))
    return {path.relative_to(PROJECT).as_posix(): path.read_bytes() for path in paths}


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")


if __name__ == "__main__":
    build_wheel(sys.argv[1])
