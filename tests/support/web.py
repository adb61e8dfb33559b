"""A plain HTTP client, which no proxy setting leads astray."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit


def connect(address):
    return HTTPConnection(urlsplit(address).netloc, timeout=30)


def call(address, path, message=None, **headers):
    """The status and the body, parsed if it is JSON. With a `message` it is a POST."""
    body = message if isinstance(message, bytes | None) else json.dumps(message)
    with closing(connect(address)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(text) if is_json else text
