"""The view's HTTP server. No part of a request ever becomes a file's path."""

import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import QueryParams
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from pi_bridge.batch._errors import InputError
from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._view.watcher import FolderWatcher

HOST = "127.0.0.1"
MAX_SEARCHED = 1000

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


@contextmanager
def serve(watcher: FolderWatcher, port: int) -> Iterator[str]:
    token = secrets.token_urlsafe(24)
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(f"Cannot listen on port {port}: {error.strerror}. Choose another.") from None
    config = uvicorn.Config(
        _application(watcher, token),
        log_config=None,
        access_log=False,  # it would hold the token
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="pi-bridge view", daemon=True)
    with listener:
        address = f"http://{HOST}:{listener.getsockname()[1]}/{token}/"
        thread.start()
        try:
            yield address
        finally:
            server.should_exit = True
            thread.join()


def _application(watcher: FolderWatcher, token: str) -> Starlette:
    def route(name: str, media_type: str, answer: Callable[[QueryParams], bytes]) -> Route:
        def endpoint(request: Request) -> Response:
            if not secrets.compare_digest(request.path_params["token"].encode(), token.encode()):
                return PlainTextResponse("Use the whole address that `pi-bridge view` printed.", 403)
            try:
                return Response(answer(request.query_params), media_type=media_type, headers=_HEADERS)
            except (KeyError, ValueError):
                return PlainTextResponse("A parameter is missing or wrong.", 400)

        return Route(f"/{{token}}/{name}", endpoint)

    def updates(query: QueryParams) -> bytes:
        return to_json(watcher.updates(int(query["since"]), max(int(query.get("start", 0)), 0)))

    def sample(query: QueryParams) -> bytes:
        return to_json(watcher.details(int(query["run"]), query["id"], int(query["sample"])))

    def search(query: QueryParams) -> bytes:
        rows = query["rows"].split(",")
        if len(rows) > MAX_SEARCHED:
            raise ValueError("too many rows")
        return to_json(watcher.search(query["words"].split("\n"), map(int, rows)))

    return Starlette(
        routes=[
            route("", "text/html", lambda _: watcher.page()),
            *(route(answer.__name__, "application/json", answer) for answer in (updates, sample, search)),
        ],
        # Otherwise a web site could point a name of its own at this machine and read the answers.
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)],
    )
