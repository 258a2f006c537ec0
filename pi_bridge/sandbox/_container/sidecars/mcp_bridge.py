"""A script that passes MCP's messages between its input and output, one to a line, and a server's HTTP.

`PI_BRIDGE_INSIDE` holds the server's `url` and `headers`, and `"type": "sse"` for the older transport.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Iterator
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import urljoin
from urllib.request import Request, urlopen

STARTING_SECONDS = 30
_MOST_REDIRECTS = 5

_printing = threading.Lock()


def events(response: HTTPResponse) -> Iterator[tuple[str, str]]:
    """The name and the data of each server-sent event."""
    name, data = "message", []
    for line in response:
        field, _, value = line.decode().rstrip("\r\n").partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data":
            data.append(value.removeprefix(" "))
        elif not line.strip():
            if any(data):
                yield name, "\n".join(data)
            name, data = "message", []


class Bridge:
    def __init__(self, server: dict[str, Any]) -> None:
        self._url, self._is_sse = server["url"], server.get("type") == "sse"
        self._headers = {"Accept": "application/json, text/event-stream", **server.get("headers", {})}
        self._patient_until = time.monotonic() + STARTING_SECONDS

    def run(self) -> None:
        if self._is_sse:
            stream = events(self._open(None))
            self._url = urljoin(self._url, next(data for name, data in stream if name == "endpoint"))
            threading.Thread(target=self._follow, args=[stream], daemon=True).start()
        for line in sys.stdin.buffer:
            message = json.loads(line)
            if "method" in message and "id" in message:  # a slow tool holds up no other
                threading.Thread(target=self._post, args=[line, message["id"]], daemon=True).start()
            else:
                self._post(line, None)

    def _follow(self, stream: Iterator[tuple[str, str]]) -> None:
        try:
            self._print_all(stream)
        finally:
            os._exit(1)  # no answer can come any more

    def _post(self, body: bytes, id: object) -> None:
        try:
            with self._open(body) as response:
                session = response.headers.get("Mcp-Session-Id")
                if session:
                    self._headers["Mcp-Session-Id"] = session
                kind = "" if self._is_sse else response.headers.get_content_type()
                if kind == "text/event-stream":
                    self._print_all(events(response))
                elif kind == "application/json":
                    text = response.read()
                    if text:
                        self._print(json.loads(text))
        except (OSError, HTTPException, ValueError) as error:
            if id is not None:
                failure = {"code": -32603, "message": f"{self._url}: {error}"}
                self._print({"jsonrpc": "2.0", "id": id, "error": failure})

    def _open(self, body: bytes | None) -> HTTPResponse:
        headers = {**self._headers, **({"Content-Type": "application/json"} if body else {})}
        url, redirects = self._url, 0
        while True:
            try:
                response: HTTPResponse = urlopen(Request(url, body, headers))
                return response
            except HTTPError as error:  # urllib itself sends no body on
                if error.code not in (307, 308) or redirects == _MOST_REDIRECTS:
                    raise
                url, redirects = urljoin(url, error.headers["Location"]), redirects + 1
            except URLError as error:  # a service without a health check may not listen yet
                if (
                    not isinstance(error.reason, ConnectionRefusedError)
                    or time.monotonic() > self._patient_until
                ):
                    raise
                time.sleep(0.1)

    def _print_all(self, stream: Iterator[tuple[str, str]]) -> None:
        for name, data in stream:
            if name == "message":
                self._print(json.loads(data))

    def _print(self, message: dict[str, Any]) -> None:
        version = (message.get("result") or {}).get("protocolVersion")
        if version:
            self._headers["MCP-Protocol-Version"] = version
        with _printing:
            print(json.dumps(message), flush=True)


if __name__ == "__main__":
    server = json.loads(os.environ["PI_BRIDGE_INSIDE"])
    try:
        Bridge(server).run()
    except (OSError, HTTPException, StopIteration) as error:
        sys.exit(f"{server['url']}: {str(error) or 'it names no endpoint'}")
    os._exit(0)  # at once, whatever is still open
