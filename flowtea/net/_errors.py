"""From aiohttp's failures to httpx's."""

from __future__ import annotations

import aiohttp
import httpx
from aiohttp.http import HttpProcessingError

FAILURES = (aiohttp.ClientError, HttpProcessingError, httpx.TransportError, OSError)


def translate(error: Exception, request: httpx.Request) -> httpx.TransportError:
    """The words are ours wherever aiohttp's could quote a header or a proxy's password."""
    kind: type[httpx.TransportError]
    match error:
        case httpx.TransportError():
            kind, text = type(error), str(error)
        case aiohttp.ClientHttpProxyError():
            kind, text = httpx.ProxyError, f"the proxy answered {error.status}"
        case aiohttp.ClientProxyConnectionError():
            kind, text = httpx.ProxyError, str(error)
        case aiohttp.ClientConnectorError():
            kind, text = httpx.ConnectError, str(error)
        # From here on the request may have been sent, and paid for.
        case aiohttp.ServerDisconnectedError():
            kind, text = httpx.RemoteProtocolError, "the server hung up without answering"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            kind, text = httpx.RemoteProtocolError, "the answer is not valid HTTP"
        case aiohttp.ClientPayloadError() | RuntimeError():
            kind, text = httpx.RemoteProtocolError, "the response was cut short or malformed"
        case ValueError():
            kind, text = (
                httpx.LocalProtocolError,
                "the URL or the proxy's URL is malformed",
            )
        case _:
            kind, text = httpx.ReadError, getattr(error, "strerror", None) or "the connection broke"
    return kind(text, request=request)
