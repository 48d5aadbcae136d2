"""What a model gives back. All are frozen dataclasses that serialise to JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, TypeAlias


@dataclass(frozen=True, slots=True)
class Text:
    """A piece of the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A piece of the thinking that a model shows apart from its answer."""

    text: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's complete request to run a tool."""

    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    malformed: str | None = None
    """What the model wrote, if that is not a JSON object or was cut off. Never run such a call."""


@dataclass(frozen=True, slots=True)
class Usage:
    """Tokens as the server counted them. Usages add up with `+`."""

    input_tokens: int = 0
    """Includes `cached_tokens`."""
    output_tokens: int = 0
    """Includes `reasoning_tokens`."""
    cached_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
        )


@dataclass(frozen=True, slots=True)
class Reply:
    """A whole answer. It is also the last chunk of every stream."""

    content: str
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = "stop"
    """`stop`, `length`, `tool_calls`, `content_filter`, `refusal`, or the server's own word."""
    usage: Usage = Usage()
    model: str = ""
    id: str = ""
    reasoning: str = ""


Chunk: TypeAlias = Text | Reasoning | ToolCall | Reply


def chunks_of(reply: Reply) -> list[Chunk]:
    """A reply that came whole, as the stream that would have carried it."""
    chunks: list[Chunk] = [Reasoning(reply.reasoning)] if reply.reasoning else []
    if reply.content:
        chunks.append(Text(reply.content))
    return [*chunks, *reply.tool_calls, reply]
