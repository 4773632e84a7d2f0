"""What one hook leaves for the next, in a file beside the socket in the workload's container."""

import json
import logging
from pathlib import PurePosixPath

import ops

logger = logging.getLogger(__package__)


class Memo:
    """A few texts by name. They last as long as the pod, as Juju keeps the socket's directory through restarts."""

    def __init__(self, client: ops.pebble.Client, path: PurePosixPath) -> None:
        self._client = client
        self._path = str(path)
        # The texts that could not be written, as on a full disk. They still hold for the rest of the hook.
        self._unsaved: dict[str, str] | None = None

    def read(self) -> dict[str, str]:
        if self._unsaved is not None:
            return self._unsaved
        try:
            with self._client.pull(self._path) as file:
                return dict(json.load(file))
        except (ops.pebble.PathError, ops.pebble.APIError, ValueError):
            return {}

    def set(self, name: str, text: str | None) -> None:
        """Record a text, or forget the name if the text is None."""
        old = self.read()
        texts = {other: kept for other, kept in old.items() if other != name}
        if text is not None:
            texts[name] = text
        if texts != old:
            self.write(texts)

    def write(self, texts: dict[str, str]) -> None:
        """Replace all the texts."""
        self._unsaved = texts
        try:
            if texts:
                self._client.push(self._path, json.dumps(texts), make_dirs=True, permissions=0o600)
            else:
                self._client.remove_path(self._path, recursive=True)
        except (ops.pebble.PathError, ops.pebble.APIError) as failure:
            logger.warning("Cannot write %s for later hooks: %s", self._path, failure)
        else:
            self._unsaved = None
