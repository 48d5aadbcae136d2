"""The way to a server, directly or by a proxy, and the head of a request that takes it."""

from __future__ import annotations

import os
import re
import ssl
import urllib.request
from base64 import b64encode
from functools import lru_cache

import aiohttp
import httpx
from yarl import URL

_WELL_FORMED = re.compile(rb"[\w-]+ \S+ HTTP/1\.1\r\n(?:[\w!#$%&'*+.^`|~-]+: [^\r\n\0]*\r\n)*")


class Route:
    def __init__(self, scheme: str, netloc: bytes, verify: ssl.SSLContext | None) -> None:
        if scheme not in ("http", "https"):
            raise httpx.UnsupportedProtocol("the URL must begin with http:// or https://")
        origin, proxy = f"{scheme}://{netloc.decode()}", _proxy(scheme, netloc.decode())
        secure = scheme == "https" or (proxy is not None and proxy.scheme == "https")
        tls = (verify or _default_ssl_context()) if secure else True
        self.target = aiohttp.ClientRequest("GET", URL(origin, encoded=True), proxy=proxy, ssl=tls)
        """Never sent. It tells aiohttp's connector where to connect."""
        self._netloc = netloc
        self._prefix = b""
        self._headers: list[tuple[bytes, bytes]] = []
        if proxy is not None and scheme == "http":  # no tunnel, so the proxy reads the request
            self._prefix = origin.encode()
            if proxy.user is not None:
                login = b64encode(f"{proxy.user}:{proxy.password or ''}".encode())
                self._headers.append((b"proxy-authorization", b"Basic " + login))
        self._last: tuple[object, bytes, bool] = None, b"", False

    def head(self, request: httpx.Request, length: int | None) -> bytes:
        """`length` is the body's, if that is known. A model's requests differ in nothing else."""
        parts = request.method, request.url.raw_path, request.headers.raw
        if (last := self._last)[0] != parts:
            last = self._last = parts, *self._start(*parts)
        _, start, states_length = last
        if length is None and not states_length:
            return start + b"transfer-encoding: chunked\r\n\r\n"
        if states_length or not (length or request.method in ("POST", "PUT", "PATCH")):
            return start + b"\r\n"
        return b"%bcontent-length: %d\r\n\r\n" % (start, length or 0)

    def _start(
        self, method: str, path: bytes, raw: list[tuple[bytes, bytes]]
    ) -> tuple[bytes, bool]:
        headers = [pair for pair in raw + self._headers if pair[0].lower() != b"transfer-encoding"]
        names = [name.lower() for name, _ in headers]
        if b"host" not in names:
            headers.insert(0, (b"host", self._netloc))
        line = b"%b %b%b HTTP/1.1" % (method.encode(), self._prefix, path)
        start = b"\r\n".join([line, *map(b": ".join, headers), b""])
        if start.count(b"\n") != len(headers) + 1 or not _WELL_FORMED.fullmatch(start):
            raise httpx.LocalProtocolError("a header or the method has a forbidden character")
        return start, b"content-length" in names


def _proxy(scheme: str, host: str) -> URL | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(host):
        return None
    proxy = URL(address if "://" in address else f"http://{address}")
    if proxy.scheme not in ("http", "https"):
        raise httpx.ProxyError(
            f"{proxy.scheme} proxies need your own client: httpx.AsyncClient(proxy=...)"
        )
    return proxy


def _default_ssl_context() -> ssl.SSLContext:
    return _ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _ssl_context(*settings: str | None) -> ssl.SSLContext:
    """Takes tens of milliseconds, so it is built when first needed, once for each setting."""
    return httpx.create_ssl_context()
