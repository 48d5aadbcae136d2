"""httpx's transport interface over aiohttp, whose pool stays fast with thousands of connections."""

from __future__ import annotations

import ssl
import urllib.request
from functools import lru_cache
from typing import NamedTuple

import aiohttp
import httpx
from multidict import CIMultiDict
from yarl import URL

from ._bodies import Download, Upload
from ._errors import translate
from ._pool import current_pool, default_ssl_context

_AUTO_HEADERS = ("accept", "accept-encoding", "content-type", "user-agent")


class _Route(NamedTuple):
    origin: str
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
        pool, url = current_pool(), request.url
        timeouts = request.extensions.get("timeout", {})
        if pool.slots.locked():
            await pool.wait_for_slot(timeouts.get("pool"))
        else:
            await pool.slots.acquire()
        upload, response = Upload(pool.loop, request, timeouts), None
        try:
            origin, proxy, tls = self._route(url.scheme, url.netloc)
            headers, absent = _headers(request)
            async with upload.deadline:
                pool.watch(upload)
                response = await pool.session.request(
                    request.method,
                    URL(origin + url.raw_path.decode(), encoded=True),
                    headers=headers,
                    skip_auto_headers=absent,
                    data=upload.body(),
                    allow_redirects=False,
                    proxy=proxy,
                    ssl=tls,
                    timeout=_connect_timeout(timeouts.get("connect")),
                )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise upload.timed_out() or translate(error, request) from None
        finally:
            pool.watched.discard(upload)
            if response is None:
                pool.slots.release()
        return httpx.Response(
            response.status,
            headers=response.raw_headers,
            stream=Download(pool, request, response, timeouts.get("read")),
            request=request,
            extensions={
                "http_version": b"HTTP/1.0" if response.version == (1, 0) else b"HTTP/1.1",
                "reason_phrase": (response.reason or "").encode(errors="surrogateescape"),
            },
        )

    def _find_route(self, scheme: str, netloc: bytes) -> _Route:
        host = netloc.decode()
        origin = f"{scheme}://{host}"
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
            return _Route(origin, proxy, self._verify or default_ssl_context())
        return _Route(origin, proxy, True)


@lru_cache(maxsize=32)
def _connect_timeout(seconds: float | None) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=seconds)


def _headers(request: httpx.Request) -> tuple[CIMultiDict[str], list[str] | None]:
    """The request's headers, and the names of those that aiohttp must not add."""
    headers = CIMultiDict([(name.decode(), value.decode()) for name, value in request.headers.raw])
    headers.popall("transfer-encoding", None)  # aiohttp frames a stream itself
    return headers, [name for name in _AUTO_HEADERS if name not in headers] or None
