"""httpx's transport interface over aiohttp, whose pool stays fast with thousands of connections."""

from __future__ import annotations

import asyncio
import ssl
import urllib.request
from collections.abc import AsyncIterable, AsyncIterator
from functools import lru_cache
from typing import NamedTuple, Self

import aiohttp
import httpx
from yarl import URL

from ._pool import Pool, current_pool, default_ssl_context

_UPLOAD_PIECE = 256 * 1024
_LIVENESS_SECONDS = 0.5


class _Route(NamedTuple):
    proxy: URL | None
    tls: ssl.SSLContext | bool


class Transport(httpx.AsyncBaseTransport):
    """HTTP/1.1 for `httpx.AsyncClient(transport=...)`, or for direct use with an `httpx.Request`.

    All transports on an event loop share one pool, which needs no closing. Proxies come from the
    environment. Certificates are checked against `SSL_CERT_FILE`, `SSL_CERT_DIR` or certifi's
    bundle, unless `verify` gives a context. Every failure is one of httpx's exceptions.
    """

    def __init__(self, *, verify: ssl.SSLContext | None = None) -> None:
        self._verify = verify
        # Reading the environment is slower than a whole request, so it is done once per origin.
        self._route = lru_cache(maxsize=1024)(self._find_route)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        pool = await current_pool()
        timeouts = request.extensions.get("timeout", {})
        if pool.slots.locked():
            await pool.wait_for_slot(timeouts.get("pool"))
        else:
            await pool.slots.acquire()
        try:
            response = await self._send(pool, request, timeouts)
        except BaseException:
            pool.slots.release()
            raise
        return httpx.Response(
            response.status,
            headers=response.raw_headers,
            stream=_Body(pool, request, response, timeouts.get("read")),
            request=request,
            extensions={
                "http_version": b"HTTP/1.0" if response.version == (1, 0) else b"HTTP/1.1",
                "reason_phrase": (response.reason or "").encode(errors="surrogateescape"),
            },
        )

    async def _send(
        self, pool: Pool, request: httpx.Request, timeouts: dict[str, float | None]
    ) -> aiohttp.ClientResponse:
        url = request.url
        origin = f"{url.scheme}://{url.netloc.decode()}"
        connect, read = timeouts.get("connect"), timeouts.get("read")
        # aiohttp's read timeout misses some stalls and costs a timer for every packet.
        deadline = asyncio.timeout(read)
        upload = _Upload(request, deadline, timeouts)
        try:
            route = self._route(origin)
            headers = [(name.decode(), value.decode()) for name, value in request.headers.raw]
            if (body := upload.body()) is upload:  # aiohttp sets the framing of a stream itself
                headers = [pair for pair in headers if pair[0].lower() != "transfer-encoding"]
            async with deadline:
                return await pool.session.request(
                    request.method,
                    URL(origin + url.raw_path.decode(), encoded=True),
                    headers=headers,
                    data=body,
                    allow_redirects=False,
                    proxy=route.proxy,
                    ssl=route.tls,
                    timeout=_connect_timeout(connect),
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            if deadline.expired() and upload.under_way:
                raise httpx.WriteTimeout("the server stopped reading", request=request) from None
            if deadline.expired():
                raise httpx.ReadTimeout(f"no answer in {read:g} s", request=request) from None
            raise _translate(error, request) from None

    def _find_route(self, origin: str) -> _Route:
        scheme, _, host = origin.partition("://")
        if scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("the URL must begin with http:// or https://")
        proxies = urllib.request.getproxies()
        address = proxies.get(scheme) or proxies.get("all")
        proxy = None
        if address and not urllib.request.proxy_bypass(host):
            proxy = URL(address if "://" in address else f"http://{address}")
            if proxy.scheme not in ("http", "https"):
                raise httpx.ProxyError(
                    f"{proxy.scheme} proxies need your own client: httpx.AsyncClient(proxy=...)"
                )
        if scheme == "https" or (proxy is not None and proxy.scheme == "https"):
            return _Route(proxy, self._verify or default_ssl_context())
        return _Route(proxy, True)


@lru_cache(maxsize=32)
def _connect_timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


class _Upload:
    """A request's body. A large one goes in pieces, each of which moves the deadline on."""

    __slots__ = ("_deadline", "_stream", "_timeouts", "under_way")

    def __init__(
        self, request: httpx.Request, deadline: asyncio.Timeout, timeouts: dict[str, float | None]
    ) -> None:
        self._stream = request.stream
        self._deadline = deadline
        self._timeouts = timeouts
        self.under_way = False

    def body(self) -> bytes | Self | None:
        if isinstance(self._stream, httpx.ByteStream):
            whole = b"".join(self._stream)
            if len(whole) <= _UPLOAD_PIECE:
                return whole or None
        return self

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._stream, AsyncIterable)
        self.under_way = True
        async for part in self._stream:
            for start in range(0, len(part), _UPLOAD_PIECE):
                self._allow("write")
                yield part[start : start + _UPLOAD_PIECE]
        self.under_way = False
        self._allow("read")

    def _allow(self, phase: str) -> None:
        seconds = self._timeouts.get(phase)
        when = None if seconds is None else asyncio.get_running_loop().time() + seconds
        try:
            self._deadline.reschedule(when)
        except RuntimeError:  # the server answered before the upload was over
            return


class _Body(httpx.AsyncByteStream):
    """A response's bytes as they arrive. Closing it early hangs up on the server."""

    def __init__(
        self,
        pool: Pool,
        request: httpx.Request,
        response: aiohttp.ClientResponse,
        timeout: float | None,
    ) -> None:
        self._pool = pool
        self._request = request
        self._response = response
        self._content = response.content
        self._timeout = timeout
        self._waiting_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        content = self._content
        if not content.is_eof():
            self._waiting_since = self._pool.loop.time()
            if self._timer is None:
                self._watch()
        try:
            data = await content.readany()
        except (aiohttp.ClientError, httpx.TransportError, OSError, RuntimeError) as error:
            if data := self._salvage(error):
                return data
            self._close()
            raise _translate(error, self._request) from None
        finally:
            self._waiting_since = None
        if not data:
            self._close()
            raise StopAsyncIteration
        return data

    def _salvage(self, error: Exception) -> bytes:
        """What came before the failure. aiohttp hides it, but it may be the server's message."""
        if self._closed:
            return b""
        self._content.set_exception(None)  # type: ignore[arg-type]
        try:
            return self._content.read_nowait()
        finally:
            self._content.set_exception(error)

    def _watch(self) -> None:
        """One lazy timer for the whole body, because a timer for each token is costly."""
        self._timer = None
        if self._waiting_since is None or self._content.is_eof():
            return
        loop, connection = self._pool.loop, self._response.connection
        left = _LIVENESS_SECONDS
        if self._timeout is not None:
            left = min(left, self._waiting_since + self._timeout - loop.time())
        if left <= 0:
            self._content.set_exception(httpx.ReadTimeout(f"no data for {self._timeout:g} s"))
        elif connection is None or connection.transport is None:
            # After a malformed chunk, aiohttp drops the connection and does not tell the reader.
            if self._content.exception() is None:
                self._content.set_exception(aiohttp.ClientPayloadError())
        else:
            self._timer = loop.call_later(left, self._watch)

    async def aclose(self) -> None:
        self._close()

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        if self._timer is not None:
            self._timer.cancel()
        self._response.close()  # a connection whose body is complete has gone back to the pool
        self._pool.slots.release()

    def __del__(self) -> None:
        # A response that was dropped unread must not keep its slot for ever.
        if not self._closed and not self._pool.loop.is_closed():
            self._pool.loop.call_soon_threadsafe(self._close)


def _translate(error: Exception, request: httpx.Request) -> httpx.TransportError:
    """The words are ours wherever aiohttp's could quote a header or a proxy's password."""
    kind: type[httpx.TransportError]
    match error:
        case httpx.TransportError():
            kind, text = type(error), str(error)
        case aiohttp.ClientHttpProxyError():
            kind, text = httpx.ProxyError, f"the proxy answered {error.status}"
        case aiohttp.ClientProxyConnectionError():
            kind, text = httpx.ProxyError, str(error)
        case aiohttp.ConnectionTimeoutError():
            kind, text = httpx.ConnectTimeout, "no connection in time"
        case aiohttp.ClientConnectorError():
            kind, text = httpx.ConnectError, str(error)
        # From here on the request may have been sent, and paid for.
        case aiohttp.ServerDisconnectedError():
            kind, text = httpx.RemoteProtocolError, "the server hung up without answering"
        case aiohttp.ClientResponseError():
            kind, text = httpx.RemoteProtocolError, "the answer is not valid HTTP"
        case aiohttp.ClientPayloadError() | RuntimeError():
            kind, text = httpx.RemoteProtocolError, "the response was cut short or malformed"
        case ValueError():
            kind, text = httpx.LocalProtocolError, "a header or the URL has a forbidden character"
        case _:
            kind, text = httpx.ReadError, getattr(error, "strerror", None) or "the connection broke"
    return kind(text, request=request)
