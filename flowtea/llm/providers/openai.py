"""OpenAI, and every server that speaks its Chat Completions API."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Coroutine, Mapping
from typing import Any

import httpx

from .._chunks import Chunk, Reply
from .._errors import ModelError
from .._model import Provider, Request
from ._http import DEFAULT_TIMEOUT, Endpoint, encode, find_key, parse_base, under
from ._openai_wire import Decoder, read_reply, write_message

_HOME = "https://api.openai.com/v1"


def openai(
    name: str,
    api_base: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    client: httpx.AsyncClient | None = None,
) -> Provider:
    configured = os.environ.get("OPENAI_BASE_URL")
    base = parse_base(api_base or configured or _HOME)
    key = find_key(api_key, "OPENAI_API_KEY", base, _HOME, configured)

    def advise(error: ModelError) -> str | None:
        if error.status == 404 and not base.path.strip("/"):
            return "Most servers expect api_base to end in /v1."
        if error.status == 401 and not key:
            return "No key was sent: OPENAI_API_KEY goes only to OpenAI. Pass api_key=."
        if "stream_options" in error.message:
            return "To leave that field out, pass extra_body={'stream_options': None}."
        return None

    url = under(base, "/chat/completions")
    endpoint = Endpoint(f"openai:{name}", url, bearer(key, headers), timeout, client, advise)
    # OpenAI's newer models refuse `max_tokens`, and other servers ignore its replacement.
    own = base.host.endswith(("api.openai.com", ".openai.azure.com"))
    return ChatCompletions(name, endpoint, "max_completion_tokens" if own else "max_tokens")


def bearer(key: str | None, headers: Mapping[str, str] | None) -> dict[str, str]:
    own = {name.lower(): value for name, value in (headers or {}).items()}
    return {"authorization": f"Bearer {key}", **own} if key else own


class ChatCompletions(Provider):
    def __init__(self, name: str, endpoint: Endpoint, cap_field: str) -> None:
        self._name = name
        self._endpoint = endpoint
        self._fields = {"max_tokens": cap_field} | {
            option: option for option in ("temperature", "top_p", "stop", "seed")
        }

    def call(self, request: Request) -> Coroutine[Any, Any, Reply]:
        return self._endpoint.call(self._body(request, {}), read_reply)

    def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        body = self._body(request, {"stream": True, "stream_options": {"include_usage": True}})
        return self._endpoint.stream(body, Decoder(), read_reply)

    def _body(self, request: Request, body: dict[str, Any]) -> bytes:
        body["model"] = self._name
        body["messages"] = [write_message(message) for message in request.messages]
        for option, value in request.options.items():
            if option in self._fields:
                body[self._fields[option]] = value
        if extra := request.options.get("extra_body"):
            body = {name: value for name, value in {**body, **extra}.items() if value is not None}
        return encode(body)
