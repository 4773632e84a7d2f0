"""Counts its visitors in PostgreSQL.

It neither retries nor waits: it cannot be loaded unless the database is up and
migrated, which is the supervisor's business. It queries through psql, so that
the example needs no driver.
"""

import os
import subprocess
from wsgiref.types import StartResponse, WSGIEnvironment


def query(sql: str) -> str:
    command = ["psql", os.environ["DATABASE_URL"], "-XqAt", "-c", sql]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


WORD = os.environ["WORD"]
query("SELECT count(*) FROM visits")


def app(_: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    count = query("INSERT INTO visits DEFAULT VALUES; SELECT count(*) FROM visits")
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [f"{WORD} {count}".encode()]
