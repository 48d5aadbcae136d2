"""Writing a conversation out with the model's own chat template."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

from llama_cpp.llama_chat_format import CHATML_CHAT_TEMPLATE, Jinja2ChatFormatter

from ..._errors import RequestError
from ..._messages import Message


class ChatTemplate:
    def __init__(self, source: str, bos: str, eos: str, specials: Iterable[str]) -> None:
        self._format = Jinja2ChatFormatter(source or CHATML_CHAT_TEMPLATE, eos, bos)
        spellings = "|".join(re.escape(special) for special in specials if len(special) > 1)
        self._special_start = re.compile(f"(?=(?:{spellings or '(?!)'})).", re.DOTALL)
        self._cut = secrets.token_hex(16)

    def render(self, messages: Sequence[Message]) -> list[str]:
        """The prompt, in parts to be tokenised one by one.

        A special token's spelling inside a message is cut in two, so it stays text.
        """
        written = [self._defuse(_write(message)) for message in messages]
        try:
            prompt = self._format(messages=written).prompt
        except Exception as error:
            raise RequestError(f"the model's chat template refused the messages: {error}") from None
        return prompt.split(self._cut)

    def _defuse(self, value: Any) -> Any:
        match value:
            case str():
                return self._special_start.sub(lambda first: first[0] + self._cut, value)
            case list():
                return [self._defuse(item) for item in value]
            case dict():
                return {self._defuse(key): self._defuse(item) for key, item in value.items()}
        return value


def _write(message: Message) -> dict[str, Any]:
    if message.media:
        raise RequestError("local models read only text, and a message has another kind of part.")
    role = "system" if message.role == "developer" else message.role
    written: dict[str, Any] = {"role": role, "content": message.text}
    if message.tool_calls:
        written["tool_calls"] = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in message.tool_calls
        ]
    if message.tool_call_id is not None:
        written["tool_call_id"] = message.tool_call_id
    return written
