"""The loopback HTTP server: a thread per connection, so that a script may block."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from pi_bridge.testing._formats import BY_PATH, Format
from pi_bridge.testing._request import Request
from pi_bridge.testing._steps import BrokenAnswer, Fault, Reply

_PING_SECONDS = 0.1
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True  # closing never waits for a script function that is blocked
    request_queue_size = 4096

    def __init__(self, answer: Callable[[Request], Reply | Fault], fail: Callable[[Exception], None]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.fail = fail
        self.closed = threading.Event()
        self.port: int = self.server_address[1]
        self._connections: set[socket.socket] = set()
        self._acceptor = threading.Thread(target=self._accept, name="ScriptedModel", daemon=True)
        self._acceptor.start()

    def close(self) -> None:
        self.closed.set()
        # A connection wakes the acceptor at once, where serve_forever() would poll.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while not self.closed.is_set():
            self.handle_request()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        try:
            super().handle()
        except OSError:
            pass  # the client left, as an aborted run does
        except Exception as error:
            self.server.fail(error)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:
            raise ConnectionAbortedError
        api = BY_PATH.get(urlsplit(self.path).path)
        if api is None:
            self._refuse(Fault(404, f"ScriptedModel serves {', '.join(BY_PATH)}, not {self.path}"))
            return
        try:
            request = self._read(api, data)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self._refuse(Fault(400, f"ScriptedModel cannot read this request: {error!r}"))
            return
        self._play(api, request.body.get("model", ""), self.server.answer(request))

    def _read(self, api: Format, data: bytes) -> Request:
        body = json.loads(data)
        conversation = api.read(body)
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(
            messages=conversation.messages,
            system="\n\n".join(conversation.system),
            tools=[tool.get("function", tool)["name"] for tool in body.get("tools") or ()],
            session=headers.get("x-session-affinity", ""),
            path=self.path,
            headers=headers,
            body=body,
        )

    def _play(self, api: Format, model: str, step: Reply | Fault) -> None:
        if isinstance(step, BrokenAnswer):
            # With no length the body ends with the connection, so the client gets every byte before the cut.
            self.close_connection = True
            events = _encode("".join(api.stream(step.partial, model, finish=False)))
            self._send(200, {"content-type": "text/event-stream", "connection": "close"}, events)
            while step.stalls and not self.server.closed.wait(_PING_SECONDS):
                self.wfile.write(_encode(api.PING))
        elif isinstance(step, Fault):
            self._refuse(step)
        elif not self.server.closed.wait(step.delay):
            events = _encode("".join(api.stream(step, model, finish=True)))
            self._send(200, {"content-type": "text/event-stream", "content-length": len(events)}, events)

    def _refuse(self, fault: Fault) -> None:
        kind = _ERROR_TYPES.get(fault.status, "api_error" if fault.status >= 500 else "invalid_request_error")
        body = json.dumps({"type": "error", "error": {"type": kind, "message": fault.message}}).encode()
        headers: dict[str, object] = {"content-type": "application/json", "content-length": len(body)}
        if fault.retry_after is not None:
            headers["retry-after"] = fault.retry_after
        self._send(fault.status, headers, body)

    def _send(self, status: int, headers: dict[str, object], body: bytes) -> None:
        """Send a response, with its head and body in one write."""
        lines = [f"HTTP/1.1 {status} {self.responses.get(status, ('Error',))[0]}"]
        lines += [f"{name}: {value}" for name, value in headers.items()]
        self.wfile.write("\r\n".join([*lines, "", ""]).encode() + body)


def _encode(events: str) -> bytes:
    # Half a surrogate pair has no UTF-8, and its backslash form is its JSON escape.
    return events.encode(errors="backslashreplace")
