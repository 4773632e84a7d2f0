"""The files that `apply` pushes."""

import dataclasses
from collections.abc import Mapping
from typing import TypeAlias

import ops


@dataclasses.dataclass(frozen=True)
class File:
    """A file's content, with its mode and owner. What is left out stays as it is, if the file exists."""

    content: str | bytes = dataclasses.field(repr=False)
    mode: int | None = None
    """An integer such as 0o600. A new file gets 0o644."""
    user: int | str | None = None
    group: int | str | None = None

    def __post_init__(self) -> None:
        if self.mode is None:
            return
        if type(self.mode) is not int:
            raise TypeError(f"a File's mode is an integer, such as 0o600, and not {self.mode!r}")
        if not 0 <= self.mode <= 0o777:
            raise ValueError(f"a File's mode must be from 0o000 to 0o777, but {self.mode} is {self.mode:#o}")


Files: TypeAlias = Mapping[str, str | bytes | File | None]


def push_files(container: ops.Container, files: Files) -> None:
    """Write each file, or delete it if it is None."""
    for path, file in files.items():
        if file is None:
            _delete(container, path)
        else:
            _push(container, path, file if isinstance(file, File) else File(file))


def _delete(container: ops.Container, path: str) -> None:
    try:
        container.remove_path(path)
    except ops.pebble.PathError as failure:
        if failure.kind != "not-found":
            raise


def _push(container: ops.Container, path: str, file: File) -> None:
    existing = _describe(container, path)
    if existing is None:
        _write(container, path, file)
        return
    if _is_unchanged(container, existing, file):
        # A full disk must not fail a hook that has nothing to change.
        return
    if file.mode is None:
        file = dataclasses.replace(file, mode=existing.permissions)
    user = existing.user_id if file.user is None else file.user
    group = existing.group_id if file.group is None else file.group
    try:
        _write(container, path, dataclasses.replace(file, user=user, group=group))
    except ops.pebble.PathError as failure:
        names_an_owner = file.user is not None or file.group is not None
        if failure.kind != "permission-denied" or names_an_owner:
            raise
        # A daemon that is not root may be able to replace a file, but not to give the new one to another user.
        _write(container, path, file)


def _is_unchanged(container: ops.Container, existing: ops.pebble.FileInfo, file: File) -> bool:
    content = file.content.encode() if isinstance(file.content, str) else file.content
    has_same_attributes = (
        file.mode in (None, existing.permissions)
        and file.user in (None, existing.user, existing.user_id)
        and file.group in (None, existing.group, existing.group_id)
    )
    if not has_same_attributes or existing.size != len(content):
        return False
    try:
        with container.pull(existing.path, encoding=None) as old:
            return old.read() == content
    except ops.pebble.PathError:
        return False


def _describe(container: ops.Container, path: str) -> ops.pebble.FileInfo | None:
    """Return what is known of the regular file at a path, or None. The push reports any fault of the path."""
    try:
        found = container.list_files(path, itself=True)
    except (ops.pebble.APIError, ops.pebble.PathError):
        return None
    return next((info for info in found if info.type == ops.pebble.FileType.FILE), None)


def _write(container: ops.Container, path: str, file: File) -> None:
    container.push(
        path,
        file.content,
        make_dirs=True,
        permissions=file.mode,
        user=file.user if isinstance(file.user, str) else None,
        user_id=file.user if isinstance(file.user, int) else None,
        group=file.group if isinstance(file.group, str) else None,
        group_id=file.group if isinstance(file.group, int) else None,
    )
