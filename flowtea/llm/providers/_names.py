"""Tool names as servers allow them: up to 64 ASCII letters, digits, `_` and `-`."""

from __future__ import annotations

import re
import zlib
from dataclasses import replace
from functools import lru_cache

from .._chunks import Reply
from .._request import Request


@lru_cache(maxsize=4096)
def _spelt(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "_"


def for_the_wire(request: Request) -> tuple[Request, dict[str, str]]:
    """The request with allowed names, history included, and the way back to the user's."""
    tools = request.tools
    names = [tool.name for tool in tools]
    names += [call.name for message in request.messages for call in message.tool_calls]
    if not names or all(_spelt(name) == name for name in names):
        return request, {}
    back = {name: name for name in names if _spelt(name) == name}
    for name in names:
        if back.setdefault(spelt := _spelt(name), name) != name:
            back[f"{spelt[:55]}_{zlib.crc32(name.encode()):08x}"] = name
    forth = {name: spelt for spelt, name in back.items()}
    messages = tuple(
        replace(m, tool_calls=[replace(call, name=forth[call.name]) for call in m.tool_calls])
        for m in request.messages
    )
    options = request.options | {"tools": [replace(tool, name=forth[tool.name]) for tool in tools]}
    if (choice := options.get("tool_choice")) is not None:
        options["tool_choice"] = forth.get(str(choice), choice)
    return replace(request, messages=messages, options=options), back


def restored(reply: Reply, names: dict[str, str]) -> Reply:
    calls = (replace(call, name=names.get(call.name, call.name)) for call in reply.tool_calls)
    return replace(reply, tool_calls=tuple(calls))
