"""An HTTP proxy for one sandbox. It looks a name up once, and connects to the addresses that it checked."""

import base64
import os
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from urllib import request as urllib_request
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import trio

from pi_bridge.sandbox._network.rules import DEFAULT_PORTS, Destination, Rules, is_off_limits, refusal

MOST_CONNECTIONS = 256
"""Of one sandbox at a time. Further ones wait, so that no agent uses up this process's descriptors."""
MOST_REFUSALS = 100
_CONNECT_SECONDS = 30
_NEXT_ADDRESS_SECONDS = 0.25
_READ_BYTES = 256 * 1024
_OWN_LOOPBACK = "localhost,127.0.0.1,::1,0.0.0.0"
_HOP_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"expect")
_BROKEN = (OSError, trio.BrokenResourceError, trio.ClosedResourceError, h11.ProtocolError)

Headers = list[tuple[bytes, bytes]]


class _HttpError(Exception):
    """A request that is answered with this status and text."""

    def __init__(self, status: int, text: str) -> None:
        self.status, self.text = status, text


def proxy_variables(port: int, host: str = "127.0.0.1") -> dict[str, str | None]:
    """What leads programs to a proxy on this port."""
    url = f"http://{host}:{port}"
    usual = {"http_proxy": url, "https_proxy": url, "no_proxy": _OWN_LOOPBACK, "all_proxy": None}
    # Not JAVA_TOOL_OPTIONS, which every Java program would announce in its output.
    java = " ".join(f"-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}" for scheme in DEFAULT_PORTS)
    return {
        **usual,
        **{name.upper(): value for name, value in usual.items()},
        "NODE_USE_ENV_PROXY": "1",
        "GRADLE_OPTS": java,
        "MAVEN_OPTS": f"{java} -Daether.connector.http.useSystemProperties=true",
    }


class Proxy:
    def __init__(self, rules: Rules, variables: Mapping[str, str]) -> None:
        """`variables` say which proxy the user has, through which this one then goes."""
        self.refused: list[str] = []
        """The destination of each of the latest refusals, until its owner takes them."""
        self._rules = rules
        settings = {name.lower(): value for name, value in sorted(variables.items())}  # lower case wins
        self._upstream = {name: settings.get(f"{name}_proxy", "") for name in (*DEFAULT_PORTS, "all", "no")}
        self._room = trio.Semaphore(MOST_CONNECTIONS)

    async def serve(self, listener: socket.socket) -> None:
        """Answer HTTP requests on a listening socket, until cancelled."""
        await self._accept(listener, None)

    async def forward(self, listener: socket.socket, destination: Destination) -> None:
        """Pass each connection to a listening socket on as plain TCP, until cancelled."""
        await self._accept(listener, destination)

    async def handle(self, client: trio.abc.Stream, forward_to: Destination | None = None) -> None:
        """Answer one connection, or else pass it on as plain TCP, and close it."""
        async with client:
            # Closing the connection is all that can be done about either.
            with suppress(_HttpError, *_BROKEN):
                if not forward_to:
                    return await self._answer(client)
                async with await _connect(forward_to, await _look_up(forward_to)) as server:
                    await _splice(client, server)

    async def _accept(self, listening: socket.socket, forward_to: Destination | None) -> None:
        async def serve_one(client: trio.SocketStream) -> None:
            try:
                await self.handle(client, forward_to)
            finally:
                self._room.release()

        listener = trio.SocketListener(trio.socket.from_stdlib_socket(listening))
        async with listener, trio.open_nursery() as nursery:
            while True:
                try:
                    client = await listener.accept()
                except OSError:  # out of descriptors, for now
                    await trio.sleep(0.1)
                    continue
                await self._room.acquire()
                nursery.start_soon(serve_one, client)

    async def _answer(self, client: trio.abc.Stream) -> None:
        http = h11.Connection(h11.SERVER)
        request = await _next_event(http, client)
        if not isinstance(request, h11.Request):
            return
        try:
            await (self._tunnel if request.method == b"CONNECT" else self._relay)(request, http, client)
        except _HttpError as failure:
            # Of a tunnel that is refused, programs show at most the first line.
            text = failure.text.encode("ascii", "replace")
            head = b"HTTP/1.1 %d %s\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
            await client.send_all(head % (failure.status, text, len(text) + 1) + text + b"\n")

    async def _tunnel(self, request: h11.Request, http: h11.Connection, client: trio.abc.Stream) -> None:
        destination = _destination(f"https://{request.target.decode()}")
        server, upstream = await self._open(destination, "https")
        async with server:
            if upstream:
                target = str(destination).encode()
                headers = [(b"Host", target), *_authorization(upstream)]
                head = h11.Request(method=b"CONNECT", target=target, headers=headers)
                await _pass_tunnel_request(head, server, client)
            else:
                await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            early = http.trailing_data[0]
            if early:
                await server.send_all(early)
            await _splice(client, server)

    async def _relay(self, request: h11.Request, http: h11.Connection, client: trio.abc.Stream) -> None:
        """Pass on one request only, since the next on this connection could be for another host."""
        destination = _destination(request.target.decode())
        url = urlsplit(request.target.decode())
        if url.scheme != "http":
            raise _HttpError(400, "An HTTPS address needs CONNECT.")
        host = str(destination).removesuffix(":80")
        target = (url.path or "/") + (f"?{url.query}" if url.query else "")
        headers = [(name, value) for name, value in request.headers.raw_items() if _is_passed_on(name)]
        headers = [(b"Host", host.encode()), *headers, (b"Connection", b"close")]
        server, upstream = await self._open(destination, "http")
        async with server:
            if upstream:
                target, headers = f"http://{host}{target}", headers + _authorization(upstream)
            if http.they_are_waiting_for_100_continue:
                await client.send_all(b"HTTP/1.1 100 Continue\r\n\r\n")
            head = h11.Request(method=request.method, target=target, headers=headers)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_pass_request, head, http, client, server)
                await _copy(server, client)
                nursery.cancel_scope.cancel()

    async def _open(
        self, destination: Destination, scheme: str
    ) -> tuple[trio.abc.Stream, SplitResult | None]:
        """A connection to the destination, or to the user's proxy together with that one's address."""
        named = self._rules.names(destination)
        if not named and not self._rules.matches(destination):
            raise self._refuse(destination)  # before any look-up, as a name can carry data
        upstream = self._upstream_for(destination, scheme)
        addresses = []
        try:
            addresses = await _look_up(destination)
        except _HttpError:
            if not upstream:  # behind a proxy, there may be no DNS
                raise
        if not named and any(map(is_off_limits, addresses)):
            raise self._refuse(destination)
        if upstream:
            return await _connect_to_proxy(upstream), upstream
        return await _connect(destination, addresses), None

    def _upstream_for(self, destination: Destination, scheme: str) -> SplitResult | None:
        url = self._upstream[scheme] or self._upstream["all"]
        is_exempt = urllib_request.proxy_bypass_environment  # type: ignore[attr-defined]
        if not url or destination.is_loopback or is_exempt(str(destination), self._upstream):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    def _refuse(self, destination: Destination) -> _HttpError:
        usual = destination.port in DEFAULT_PORTS.values() and not destination.is_loopback
        name = str(Destination(destination.host, None) if usual else destination)
        self.refused[:] = [*self.refused, name][-MOST_REFUSALS:]
        return _HttpError(403, refusal(name))


def _destination(url: str) -> Destination:
    try:
        return Destination.parse(str(Destination.of_url(url)))
    except ValueError:
        raise _HttpError(400, "This is a proxy, and the request names no host and port.") from None


def _is_passed_on(header: bytes) -> bool:
    return header.lower() not in _HOP_HEADERS


def _authorization(upstream: SplitResult) -> Headers:
    if upstream.username is None:
        return []
    pair = f"{unquote(upstream.username)}:{unquote(upstream.password or '')}"
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(pair.encode()))]


async def _look_up(destination: Destination) -> list[str]:
    try:
        found = await trio.socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        raise _HttpError(502, f"The name {destination.host} is not known.") from None
    return [str(address[0]) for *_, address in found]


async def _connect(destination: Destination, addresses: list[str]) -> trio.SocketStream:
    """Try the addresses a moment apart, as one of IPv6 often leads nowhere, and take the first to answer."""
    streams: list[trio.SocketStream] = []
    cause = "no answer"

    async def attempt(address: str, failed: trio.Event) -> None:
        nonlocal cause
        try:
            streams.append(await trio.open_tcp_stream(address, destination.port or 0))
            nursery.cancel_scope.cancel()
        except OSError as error:
            cause = _cause(error)
            failed.set()

    with trio.move_on_after(_CONNECT_SECONDS):
        async with trio.open_nursery() as nursery:
            for address in addresses:
                failed = trio.Event()
                nursery.start_soon(attempt, address, failed)
                with trio.move_on_after(_NEXT_ADDRESS_SECONDS):
                    await failed.wait()
    if not streams:
        raise _HttpError(502, f"Cannot connect to {destination}: {cause}.")
    for spare in streams[1:]:
        spare.socket.close()
    return streams[0]


def _cause(error: BaseException) -> str:
    """Return the system's words for the innermost cause of an error."""
    inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__
    if inner:
        return _cause(inner)
    return os.strerror(error.errno) if isinstance(error, OSError) and error.errno else "no answer"


async def _connect_to_proxy(upstream: SplitResult) -> trio.abc.Stream:
    try:
        destination = Destination.of_url(upstream.geturl())
    except ValueError:
        raise _HttpError(502, "The user's proxy must be an http:// or https:// address.") from None
    stream = await _connect(destination, await _look_up(destination))
    if upstream.scheme == "http":
        return stream
    context = await trio.to_thread.run_sync(ssl.create_default_context)
    return trio.SSLStream(stream, context, server_hostname=destination.host, https_compatible=True)


async def _next_event(http: h11.Connection, stream: trio.abc.Stream) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(bytes(await stream.receive_some(_READ_BYTES)))
    return event


async def _pass_tunnel_request(head: h11.Request, server: trio.abc.Stream, client: trio.abc.Stream) -> None:
    """Ask the user's proxy for a tunnel. If it gives none, the client must not get to speak to it."""
    http = h11.Connection(h11.CLIENT)
    await server.send_all(http.send(head) + http.send(h11.EndOfMessage()))
    response = await _next_event(http, server)
    if not isinstance(response, h11.Response) or response.status_code // 100 != 2:
        status = getattr(response, "status_code", "nothing")
        raise _HttpError(502, f"The user's proxy answered {status} for {head.target.decode()}.")
    await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n" + http.trailing_data[0])


async def _pass_request(
    head: h11.Request, http: h11.Connection, client: trio.abc.Stream, server: trio.abc.Stream
) -> None:
    """Send a request's head, and then its body as it comes."""
    onward = h11.Connection(h11.CLIENT)
    with suppress(*_BROKEN):  # the server may answer before it has read it all
        await server.send_all(onward.send(head))
        while isinstance(event := await _next_event(http, client), h11.Data):
            await server.send_all(onward.send(event))
        await server.send_all(onward.send(h11.EndOfMessage()))


async def _copy(source: trio.abc.Stream, target: trio.abc.Stream) -> None:
    """Pass on all that comes, and then the end."""
    with suppress(*_BROKEN):  # a break on either side closes the target
        while data := await source.receive_some(_READ_BYTES):
            await target.send_all(data)
        if isinstance(target, trio.abc.HalfCloseableStream):
            return await target.send_eof()
    await trio.aclose_forcefully(target)


async def _splice(client: trio.abc.Stream, server: trio.abc.Stream) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_copy, client, server)
        await _copy(server, client)
