"""`Model`, which users hold, and `Provider`, which a back end implements."""

from __future__ import annotations

import difflib
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, TypedDict, Unpack

from ..core import events
from ..core.checks import require_count, require_number
from ._chunks import Chunk, Reasoning, Reply, Text, ToolCall
from ._errors import NetworkError
from ._messages import Message, Prompt, to_messages


class Options(TypedDict, total=False):
    """Settings of a request. Those left out, or set to None, are not sent."""

    system: str | None
    """A system message, put before a prompt that has none."""
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    extra_body: Mapping[str, Any] | None
    """Merged into the request's JSON as it is. A None there removes that field."""


@dataclass(frozen=True, slots=True)
class Request:
    """One request, as a provider gets it."""

    messages: tuple[Message, ...]
    options: Options


class Provider(ABC):
    """A back end. Failures are raised as `ModelError`."""

    @abstractmethod
    def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        """Yield the reply's pieces as they come, and last the whole `Reply`."""

    async def call(self, request: Request) -> Reply:
        async with aclosing(self.stream(request)) as chunks:
            replies = [chunk async for chunk in chunks if isinstance(chunk, Reply)]
        if not replies:
            raise NetworkError("the stream ended without a Reply.")
        return replies[-1]


class Model:
    """A provider with a name and default options. It holds nothing that needs closing."""

    def __init__(self, name: str, provider: Provider, **options: Unpack[Options]) -> None:
        self.name = name
        self._provider = provider
        self._options = merge_options({}, options)

    async def call(self, prompt: Prompt, **options: Unpack[Options]) -> Reply:
        """Send one request and return the whole reply."""
        reply = await self._provider.call(self._request(prompt, options))
        if events.observed():
            for call in reply.tool_calls:
                _report(call)
            _report(reply)
        return reply

    def stream(self, prompt: Prompt, **options: Unpack[Options]) -> AsyncGenerator[Chunk]:
        """Send one request and yield its chunks. Closing the generator hangs up on the server."""
        chunks = self._provider.stream(self._request(prompt, options))
        return _reported(chunks) if events.observed() else chunks

    def _request(self, prompt: Prompt, options: Options) -> Request:
        options = merge_options(self._options, options) if options else self._options
        messages = to_messages(prompt)
        system = options.get("system")
        if system and messages[0].role not in ("system", "developer"):
            messages = (Message("system", system), *messages)
        return Request(messages, options)

    def __repr__(self) -> str:
        return f"<Model {self.name}>"


def merge_options(defaults: Options, options: Options) -> Options:
    require_known(options, Options.__annotations__)
    require_number("temperature", options.get("temperature"), zero=True)
    require_number("top_p", options.get("top_p"), zero=True)
    if (most := options.get("max_tokens")) is not None:
        require_count("max_tokens", most)
    merged: Any = {**defaults, **options}
    if options.get("extra_body") and defaults.get("extra_body"):
        merged["extra_body"] = {**(defaults["extra_body"] or {}), **merged["extra_body"]}
    if isinstance(merged.get("stop"), str):
        merged["stop"] = [merged["stop"]]
    return {name: value for name, value in merged.items() if value is not None}  # type: ignore[return-value]


def require_known(options: Mapping[str, object], known: Collection[str]) -> None:
    for name in options:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1, cutoff=0.8)
            advice = (
                f"Did you mean `{near[0]}`?"
                if near
                else f"To send it to the server as it is, use extra_body={{{name!r}: ...}}."
            )
            raise TypeError(f"this model has no option `{name}`. {advice}")


async def _reported(chunks: AsyncGenerator[Chunk]) -> AsyncGenerator[Chunk]:
    async with aclosing(chunks):
        async for chunk in chunks:
            _report(chunk)
            yield chunk


def _report(chunk: Chunk) -> None:
    match chunk:
        case Text(text):
            events.emit("token", text=text)
        case Reasoning(text):
            events.emit("reasoning", text=text)
        case ToolCall():
            events.emit("tool_call", call=chunk)
        case Reply():
            events.emit("reply", reply=chunk)
