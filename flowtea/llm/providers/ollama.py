"""Ollama, through its OpenAI-compatible API."""

from __future__ import annotations

import os
from collections.abc import Mapping

import httpx

from .._errors import ModelError
from .._model import Provider
from ._http import DEFAULT_TIMEOUT, Endpoint, parse_base, under
from .openai import ChatCompletions, bearer


def ollama(
    name: str,
    api_base: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    client: httpx.AsyncClient | None = None,
) -> Provider:
    base = parse_base(api_base or os.environ.get("OLLAMA_API_BASE") or "http://127.0.0.1:11434")

    def advise(error: ModelError) -> str | None:
        if error.code == "unreachable":
            return "Start the server with `ollama serve`, or set OLLAMA_API_BASE to its address."
        return f"Get the model with `ollama pull {name}`." if error.status == 404 else None

    url = under(under(base, "/v1"), "/chat/completions")
    endpoint = Endpoint(f"ollama:{name}", url, bearer(api_key, headers), timeout, client, advise)
    return ChatCompletions(name, endpoint, "max_tokens")
