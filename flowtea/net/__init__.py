"""HTTP for high fan-out: a fast transport for httpx, and a reader of server-sent events."""

from ._sse import EventReader
from ._transport import Transport

__all__ = ["EventReader", "Transport"]
