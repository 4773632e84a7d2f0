"""Reads the request's body, and answers with the id of the process. If $BROKEN is set, the status is 500."""

import os


async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    while (await receive()).get("more_body"):
        pass
    await send({"type": "http.response.start", "status": 500 if os.environ.get("BROKEN") else 200})
    await send({"type": "http.response.body", "body": str(os.getpid()).encode()})
