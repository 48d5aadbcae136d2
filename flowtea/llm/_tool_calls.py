"""Tool calls in OpenAI's format, whole or as the fragments that servers really stream."""

from __future__ import annotations

import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from ._chunks import ToolCall


def tool_call(id: str | None, name: str, arguments: object, cut_off: bool = False) -> ToolCall:
    id = id or f"call_{secrets.token_hex(8)}"
    if isinstance(arguments, dict):
        return ToolCall(id, name, arguments)
    text = arguments if isinstance(arguments, str) else orjson.dumps(arguments or {}).decode()
    parsed = _parse(text) if text.strip() or cut_off else {}
    return ToolCall(id, name, parsed) if parsed is not None else ToolCall(id, name, malformed=text)


def whole_calls(calls: Iterable[Mapping[str, Any]], cut_off: bool = False) -> tuple[ToolCall, ...]:
    return tuple(
        tool_call(
            call.get("id"), call["function"]["name"], call["function"].get("arguments"), cut_off
        )
        for call in calls
    )


def _parse(text: str) -> dict[str, Any] | None:
    try:
        value = orjson.loads(text)
    except orjson.JSONDecodeError:
        return None
    return value if isinstance(value, dict) else None


@dataclass(slots=True)
class _Partial:
    id: str
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra: Any = None

    def arguments(self) -> str:
        joined = "".join(self.fragments)
        # Some servers send all that they have so far in each delta.
        if len(self.fragments) > 1 and self.fragments[-1].startswith(self.fragments[-2]):
            return joined if _parse(joined) is not None else self.fragments[-1]
        return joined


class ToolCallAssembler:
    """Servers omit, share and repeat indexes and ids, so all that a call has tells it apart."""

    def __init__(self) -> None:
        self._calls: list[_Partial] = []
        self._by_index: dict[int | None, _Partial] = {}
        self._by_id: dict[tuple[int | None, str], _Partial] = {}

    def add(self, delta: Mapping[str, Any]) -> None:
        function = delta.get("function") or {}
        index, id, name = delta.get("index"), delta.get("id") or "", function.get("name") or ""
        fragment = function.get("arguments") or ""
        if not isinstance(fragment, str):
            fragment = orjson.dumps(fragment).decode()

        call = self._by_id.get((index, id)) or self._by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call is None or (name and call.name and _is_another(call, id, name, fragment)):
            call = _Partial(id)
            self._calls.append(call)
        self._by_index[index] = call
        call.id, call.name = call.id or id, call.name or name
        if call.id:
            self._by_id[index, call.id] = call
        if fragment:
            call.fragments.append(fragment)
        call.extra = delta.get("extra_content") or call.extra

    def extras(self) -> list[Any]:
        return [call.extra for call in self._calls]

    def finish(self, cut_off: bool) -> tuple[ToolCall, ...]:
        calls, ids = [], set()
        for call in self._calls:
            last = call is self._calls[-1]
            id = None if call.id in ids else call.id
            calls.append(tool_call(id, call.name, call.arguments(), cut_off and last))
            ids.add(call.id)
        return tuple(calls)


def _is_another(call: _Partial, id: str, name: str, fragment: str) -> bool:
    if id and call.id:
        return id != call.id
    # With no ids to go by, a second object after a complete one is a second call.
    return name != call.name or (fragment.startswith("{") and _parse(call.arguments()) is not None)
