import base64
import hashlib
import subprocess
import sys
import tarfile
import zipfile

import pytest

import build_backend


@pytest.mark.parametrize(
    ("release", "version"),
    [
        ("1.2.3", "1.2.3"),
        ("1.2.3-rc.1", "1.2.3rc1"),
        ("1.2.3-beta2", "1.2.3b2"),
        ("1.2.3-4-gabc-dirty", "1.2.3+4.gabc.dirty"),
        ("123456abcdef", "0+123456abcdef"),
        ("dev", "0+dev"),
    ],
)
def test_versions(release, version):
    assert build_backend.version_of(release) == version


def test_a_wheel_is_tagged_by_its_binary_and_lists_its_files(tmp_path, monkeypatch):
    (tmp_path / "binary").write_bytes(b"\x7fELF".ljust(18, b"\0") + b"\0\x16")
    monkeypatch.setenv("PEBBLE_BINARY", str(tmp_path / "binary"))
    monkeypatch.setenv("RELEASE", "v1.2.3")
    name = build_backend.build_wheel(tmp_path)
    assert name == "pebble_charm-1.2.3-py3-none-manylinux_2_17_s390x.musllinux_1_1_s390x.whl"
    with zipfile.ZipFile(tmp_path / name) as wheel:
        *rows, last = (row.split(",") for row in wheel.read("pebble_charm-1.2.3.dist-info/RECORD").decode().split())
        assert [row[0] for row in [*rows, last]] == wheel.namelist()
        for path, digest, size in rows:
            data = wheel.read(path)
            assert base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=") == hashlib.sha256(data).digest()
            assert int(size) == len(data)


def test_a_file_that_is_no_program_is_refused():
    with pytest.raises(SystemExit, match="not a Linux program"):
        build_backend.platforms_of(b"#!/bin/sh\n")


def test_a_source_archive_keeps_its_version_and_has_no_binary(tmp_path, monkeypatch):
    monkeypatch.setenv("RELEASE", "1.2.3")
    with tarfile.open(tmp_path / build_backend.build_sdist(tmp_path)) as archive:
        archive.extractall(tmp_path, filter="data")
    script = tmp_path / "pebble_charm-1.2.3/backend/build_backend.py"
    built = subprocess.run([sys.executable, script, tmp_path], env={}, check=True, capture_output=True, text=True)
    assert "no binary is built" in built.stderr
    assert (tmp_path / "pebble_charm-1.2.3-py3-none-any.whl").exists()


def test_riscv64_has_the_oldest_glibc_that_installers_know_for_it():
    assert build_backend.platforms_of(b"\x7fELF".ljust(18, b"\0") + b"\xf3\0")[0] == "manylinux_2_31_riscv64"


def test_go_gets_a_home_where_pip_has_none(tmp_path):
    go = tmp_path / "go"
    go.write_text('#!/bin/sh\ntest -d "$HOME" || exit 1\ntest $1 = list || cp /bin/sh "$6/pebble"')
    go.chmod(0o755)
    subprocess.run(
        [sys.executable, "-B", build_backend.__file__, tmp_path], env={"PATH": f"{tmp_path}:/bin"}, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    assert "pebble_charm/pebble" in zipfile.ZipFile(wheel).namelist()
