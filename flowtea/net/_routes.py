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

_WELL_FORMED = re.compile(rb"[\w-]+ \S+ HTTP/1\.1\r\n(?:[\w!#$%&'*+.^`|~-]+: [^\r\n\0]*\r\n)*\r\n")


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

    def head(self, request: httpx.Request, length: int | None) -> bytes:
        """`length` is the body's, if that is known."""
        headers = request.headers.raw + self._headers
        names = [name.lower() for name, _ in headers]
        if b"transfer-encoding" in names:
            del headers[names.index(b"transfer-encoding")]
        if b"host" not in names:
            headers.insert(0, (b"host", self._netloc))
        if b"content-length" not in names:
            if length is None:
                headers.append((b"transfer-encoding", b"chunked"))
            elif length or request.method in ("POST", "PUT", "PATCH"):
                headers.append((b"content-length", b"%d" % length))
        line = b"%b %b%b HTTP/1.1" % (request.method.encode(), self._prefix, request.url.raw_path)
        head = b"\r\n".join([line, *map(b": ".join, headers), b"\r\n"])
        if head.count(b"\n") != len(headers) + 2 or not _WELL_FORMED.fullmatch(head):
            raise httpx.LocalProtocolError("a header or the method has a forbidden character")
        return head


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
