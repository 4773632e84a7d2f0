"""Reads the request's body, and answers with the id of the process.

At /nodelay it answers with the TCP_NODELAY option of the request's connection.
"""

import contextlib
import os
import socket
from pathlib import Path


def nodelay(client):
    # ASGI does not expose the socket, so it is found by the address of its peer.
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            connection = socket.socket(fileno=int(descriptor.name))
            try:
                if connection.getpeername() == tuple(client):
                    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            finally:
                connection.detach()
    raise LookupError(f"no socket is connected to {client}")


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    answer = nodelay(scope["client"]) if scope["path"] == "/nodelay" else os.getpid()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": str(answer).encode()})
