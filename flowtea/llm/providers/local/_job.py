"""What passes between the event loop and a model's thread."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..._request import Request


class Settings(NamedTuple):
    source: Path | str
    """A file, or a repository on the hub."""
    n_ctx: int
    n_threads: int | None
    n_gpu_layers: int
    slots: int
    reuse_prefix: bool
    embeds: bool = False


@dataclass(slots=True, eq=False)
class Job:
    request: Request
    streams: bool
    cancelled: bool = False
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    # The context's size bounds this queue, so a slow reader never holds up the model.
    results: asyncio.Queue[Any] = field(default_factory=asyncio.Queue)

    def deliver(self, result: object) -> None:
        try:
            self._loop.call_soon_threadsafe(self.results.put_nowait, result)
        except RuntimeError:  # the loop has closed
            self.cancelled = True

    @property
    def is_wanted(self) -> bool:
        return not (self.cancelled or self._loop.is_closed())
