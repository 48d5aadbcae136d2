"""HTTP: a fast transport for httpx, and server-sent events, read and served."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from ._sse import EventReader
from ._transport import Transport

if _TYPE_CHECKING:
    from ._event_stream import EventStream

__all__ = ["EventReader", "EventStream", "Transport"]


def __getattr__(name: str) -> object:
    if name != "EventStream":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # It imports Starlette if that is installed, which only a server should pay for.
    from ._event_stream import EventStream

    globals()[name] = EventStream
    return EventStream
