"""What is said to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from ._chunks import ToolCall
from ._tool_calls import whole_calls

Role: TypeAlias = Literal["system", "developer", "user", "assistant", "tool"]
Part: TypeAlias = str | Mapping[str, Any]

_ROLES = get_args(Role)


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation. `content` is text, or a list of texts and OpenAI-style parts."""

    role: Role
    content: str | Sequence[Part] = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.role not in _ROLES:
            raise ValueError(f"a message's role is one of {', '.join(_ROLES)}; not {self.role!r}.")
        if not isinstance(self.content, str | list | tuple):
            raise TypeError(
                "a message's content is a string or a list of parts, "
                f"not {type(self.content).__name__}."
            )

    @property
    def text(self) -> str:
        """The content without its other parts."""
        if isinstance(self.content, str):
            return self.content
        return "".join(
            part if isinstance(part, str) else part.get("text", "") for part in self.content
        )


Prompt: TypeAlias = str | Sequence[Message | Mapping[str, Any]]


def to_messages(prompt: Prompt) -> tuple[Message, ...]:
    if isinstance(prompt, str):
        return (Message("user", prompt),)
    if not isinstance(prompt, list | tuple) or not prompt:
        what = "an empty list" if isinstance(prompt, list | tuple) else type(prompt).__name__
        raise TypeError(
            f"a prompt is a string or a list of messages, not {what}. "
            "To make a prompt of each row, put an ft.map before the model's node."
        )
    return tuple(map(_to_message, prompt, range(len(prompt))))


def _to_message(item: object, position: int) -> Message:
    if isinstance(item, Message):
        return item
    if not isinstance(item, (dict, Mapping)) or "role" not in item or not _has_substance(item):
        raise TypeError(
            f"item {position} of the prompt is not a message. Write llm.Message('user', text) "
            "or {'role': 'user', 'content': text}; for several prompts, run the node on a list."
        )
    content = item.get("content")
    return Message(
        item["role"],
        "" if content is None else content,
        whole_calls(item["tool_calls"]) if item.get("tool_calls") else (),
        item.get("tool_call_id"),
        item.get("name"),
    )


def _has_substance(message: Mapping[str, Any]) -> bool:
    return "content" in message or "tool_calls" in message
