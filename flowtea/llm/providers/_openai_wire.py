"""The Chat Completions format, as OpenAI and the servers that copy it really speak it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import orjson

from .._chunks import Chunk, Reasoning, Reply, Text, ToolCall, Usage
from .._errors import ServerError
from .._messages import Message
from .._tool_calls import ToolCallAssembler, whole_calls
from ._failures import failure


def write_message(message: Message) -> dict[str, Any]:
    content: Any = message.content
    if not isinstance(content, str):
        content = [{"type": "text", "text": p} if isinstance(p, str) else p for p in content]
    written = {"role": message.role, "content": content}
    if message.tool_calls:
        written["tool_calls"] = [write_tool_call(call) for call in message.tool_calls]
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    if message.name is not None:
        written["name"] = message.name
    return written


def write_tool_call(call: ToolCall) -> dict[str, Any]:
    # A malformed call goes back as `{}`: Ollama refuses a history whose arguments are not JSON.
    function = {"name": call.name, "arguments": orjson.dumps(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def read_reply(data: Mapping[str, Any]) -> Reply:
    choice = data["choices"][0]
    message, reason = choice["message"], choice.get("finish_reason")
    if reason == "error" or choice.get("error"):
        raise _failed(choice)
    text, reasoning = _read_content(message)
    calls = message.get("tool_calls")
    calls = whole_calls(calls, reason == "length") if calls else ()
    return Reply(
        text,
        calls,
        _finish_reason(reason, bool(calls), bool(message.get("refusal"))),
        read_usage(data.get("usage")),
        data.get("model") or "",
        data.get("id") or "",
        reasoning,
    )


def read_usage(usage: Mapping[str, Any] | None) -> Usage:
    if not usage:
        return Usage()
    prompt, completion = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    return Usage(
        usage.get("prompt_tokens") or 0,
        usage.get("completion_tokens") or 0,
        (prompt and prompt.get("cached_tokens")) or usage.get("prompt_cache_hit_tokens") or 0,
        (completion and completion.get("reasoning_tokens")) or 0,
    )


def _read_content(message: Mapping[str, Any]) -> tuple[str, str]:
    """The text and the reasoning of a message or a delta."""
    text = message.get("content") or message.get("refusal") or ""
    reasoning = message.get("reasoning") or message.get("reasoning_content") or ""
    if isinstance(text, list):  # Mistral
        thoughts = [thought for part in text for thought in part.get("thinking") or ()]
        reasoning += "".join(thought.get("text") or "" for thought in thoughts)
        text = "".join(part.get("text") or "" for part in text)
    if not (isinstance(text, str) and isinstance(reasoning, str)):
        raise TypeError("the content is not text")
    return text, reasoning


def _finish_reason(reason: str | None, has_calls: bool, refused: bool) -> str:
    # Several servers say `stop` although they have called a tool.
    if reason not in (None, "stop", "function_call"):
        return reason or "stop"
    return "tool_calls" if has_calls else "refusal" if refused else "stop"


def _failed(choice: Mapping[str, Any]) -> Exception:
    if choice.get("error"):
        return failure(choice, None, {})
    return ServerError("the server ended the reply with an error, and did not say which.")


class Decoder:
    __slots__ = (
        "_calls",
        "_id",
        "_model",
        "_reason",
        "_reasoning",
        "_refused",
        "_text",
        "_usage",
        "ended",
    )

    def __init__(self) -> None:
        self.ended = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: ToolCallAssembler | None = None
        self._reason: str | None = None
        self._refused = False
        self._usage: Mapping[str, Any] | None = None
        self._id = self._model = ""

    def decode(self, events: list[tuple[str, bytes]], chunks: list[Chunk]) -> None:
        for name, data in events:
            if name != "message" or data[:1] != b"{":
                if name == "error":
                    raise failure(_json_or_text(data), None, {})
                if data.strip() == b"[DONE]":
                    self.ended = True
                    return
                if name == "ping" or not data.strip():
                    continue
            event = orjson.loads(data)
            if choices := event.get("choices"):
                choice = choices[0]
                if delta := choice.get("delta"):
                    text = delta.get("content")
                    if len(delta) == 1 and text and type(text) is str:  # nearly every event
                        self._text.append(text)
                        chunks.append(Text(text))
                    else:
                        self._read_delta(delta, chunks)
                if reason := choice.get("finish_reason"):
                    if reason == "error" and not event.get("error"):
                        raise _failed(choice)
                    self._reason = reason
            if not self._id or event.get("usage") or "error" in event or "x_groq" in event:
                self._read_envelope(event)

    def _read_delta(self, delta: Mapping[str, Any], chunks: list[Chunk]) -> None:
        text, reasoning = _read_content(delta)
        if reasoning:
            self._reasoning.append(reasoning)
            chunks.append(Reasoning(reasoning))
        if text:
            self._refused |= bool(delta.get("refusal"))
            self._text.append(text)
            chunks.append(Text(text))
        for call in delta.get("tool_calls") or ():
            self._calls = self._calls or ToolCallAssembler()
            self._calls.add(call)

    def _read_envelope(self, event: Mapping[str, Any]) -> None:
        groq = event.get("x_groq") or {}
        for part in (event, groq):
            if part.get("error"):
                raise failure(part, None, {})
        # The last one counts: Gemini repeats its running total in every chunk.
        self._usage = event.get("usage") or groq.get("usage") or self._usage
        self._id = self._id or event.get("id") or ""
        self._model = self._model or event.get("model") or ""

    def finish(self, unfinished: tuple[str, bytes] | None) -> Reply | None:
        done = self.ended or (unfinished is not None and unfinished[1].strip() == b"[DONE]")
        if not done and self._reason is None:  # servers leave out either, but not both
            return None
        calls = self._calls.finish(self._reason == "length") if self._calls else ()
        return Reply(
            "".join(self._text),
            calls,
            _finish_reason(self._reason, bool(calls), self._refused),
            read_usage(self._usage),
            self._model,
            self._id,
            "".join(self._reasoning),
        )


def _json_or_text(data: bytes) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return data.decode(errors="replace")
