"""HTTP requests."""

from __future__ import annotations

import asyncio
import base64
from contextlib import suppress
from typing import Any

import httpx
import orjson

from .. import net
from ..core.checks import require_seconds
from ..middleware import ambient
from ..middleware._base import stack
from ._registry import ActionError, action

_MOST_REDIRECTS = 10
_HARMLESS = ("accept", "accept-encoding", "accept-language", "user-agent")
_transport = net.Transport()


def _define(method: str) -> None:
    async def request(
        url: str,
        headers: dict[str, str] | None = None,
        params: dict[str, Any] | None = None,
        body: Any = None,
        json: Any = None,
        timeout: float = 30,
        raise_for_status: bool = True,
        max_bytes: int = 32 * 1024 * 1024,
    ) -> dict[str, Any]:
        """Send a request. Returns `response`, with `status`, `headers` and `body`, parsed if JSON.

        Args:
            params: Added to the URL's query.
            body: Text is sent as it is, and anything else as JSON.
        """
        require_seconds("timeout", timeout)
        first = _request(method, url, headers or {}, params, body, json)

        async def send(key: object) -> dict[str, Any]:
            return await _exchange(first, timeout, raise_for_status, max_bytes)

        key = ["http", method, str(first.url), dict(first.headers), first.content, raise_for_status]
        return await stack(ambient.current.get().outer, send)(key)  # a job's journal

    action(f"http.{method.lower()}", main="response")(request)


for _method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
    _define(_method)


async def _exchange(
    first: httpx.Request, timeout: float, raise_for_status: bool, max_bytes: int
) -> dict[str, Any]:
    where = f"{first.method} {first.url.copy_with(query=None, userinfo=b'', fragment=None)}"
    try:
        async with asyncio.timeout(timeout):
            response, content = await fetch(first, max_bytes)
    except TimeoutError:
        raise TimeoutError(f"{where} took longer than {timeout:g} s.") from None
    except httpx.HTTPError as error:
        raise type(error)(f"{where} failed: {error}") from None
    whole = httpx.Response(200, content=content, default_encoding=response.encoding or "utf-8")
    if raise_for_status and not response.is_success:
        problem = f"{where} got HTTP {response.status_code}: {whole.text[:300]}"
        raise httpx.HTTPStatusError(problem, request=first, response=response)
    value = whole.text
    if "json" in response.headers.get("content-type", "").lower():
        with suppress(orjson.JSONDecodeError):
            value = orjson.loads(value.removeprefix("\ufeff"))
    heard = {"status": response.status_code, "headers": dict(response.headers), "body": value}
    return {"response": heard}


def _request(
    method: str, url: str, headers: dict[str, str], params: Any, body: Any, json: Any
) -> httpx.Request:
    if body is not None and json is not None:
        raise ActionError("give a request `body` or `json`, not both.")
    for name, value in headers.items():
        if not (f"{name}{value}".replace("\t", "").isprintable() and name.isascii()):
            raise ActionError(f"the header {name!r} has a line break or another control character.")
    try:
        target = httpx.URL(url.strip())
    except httpx.InvalidURL:
        target = httpx.URL()
    if target.scheme not in ("http", "https") or not target.host:
        raise ActionError("`url` must be a whole address, such as https://example.com/items.")
    sent = httpx.Headers(
        {"accept": "*/*", "accept-encoding": "identity", "user-agent": "flowtea"}, "utf-8"
    )
    if target.userinfo:
        pair = f"{target.username}:{target.password}".encode()
        sent["authorization"] = f"Basic {base64.b64encode(pair).decode()}"
    content = body.encode() if isinstance(body, str) else None
    if content is None and (data := json if body is None else body) is not None:
        content, sent["content-type"] = orjson.dumps(data), "application/json"
    sent.update(httpx.Headers(headers, "utf-8"))
    target = target.copy_merge_params(params) if params else target
    return httpx.Request(method, target, headers=sent, content=content)


async def fetch(request: httpx.Request, max_bytes: int) -> tuple[httpx.Response, bytes]:
    for _ in range(_MOST_REDIRECTS + 1):
        response = await _transport.handle_async_request(request)
        try:
            if (following := _redirected(request, response)) is None:
                return response, await _read(response, max_bytes)
        finally:
            await response.aclose()
        request = following
    raise ActionError(f"{request.url.host} redirected more than {_MOST_REDIRECTS} times.")


def _redirected(request: httpx.Request, response: httpx.Response) -> httpx.Request | None:
    if not response.has_redirect_location:
        return None
    url = request.url.join(response.headers["location"])
    leaves = (url.scheme, url.netloc) != (request.url.scheme, request.url.netloc)
    status, method = response.status_code, request.method
    to_get = status == 303 or (status in (301, 302) and method == "POST")
    content = b"" if to_get else request.content
    # Any header may hold a credential, and so may a body.
    if url.scheme not in ("http", "https") or (leaves and content):
        return None
    stale = ("host", "content-length", *(() if content else ("content-type",)))
    kept = [
        (name, value)
        for name, value in request.headers.raw
        if (key := name.decode().lower()) not in stale and (not leaves or key in _HARMLESS)
    ]
    return httpx.Request("GET" if to_get else method, url, headers=kept, content=content or None)


async def _read(response: httpx.Response, max_bytes: int) -> bytes:
    content = bytearray()
    async for piece in response.aiter_bytes():
        content += piece
        if len(content) > max_bytes:
            raise ActionError(f"the response is over {max_bytes:,} bytes long. Raise `max_bytes`.")
    return bytes(content)
