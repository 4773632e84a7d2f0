"""Reads the request's body, and answers with the id of the process."""

import os


def app(environ, start_response):
    environ["wsgi.input"].read()
    body = str(os.getpid()).encode()
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]
