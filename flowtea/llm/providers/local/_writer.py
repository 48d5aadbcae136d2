"""From a reply's bytes to the text that may be shown."""

from __future__ import annotations

import codecs
from collections.abc import Sequence


class Writer:
    """Gives whole characters, and holds back what may begin a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.stopped_by: str | None = None
        self.overshoot = ""
        """What the last piece held past the stop string."""
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, piece: bytes) -> str:
        held = self._held + self._decoder.decode(piece)
        if found := [(at, stop) for stop in self._stops if (at := held.find(stop)) >= 0]:
            end, self.stopped_by = min(found)
            self._held, self.overshoot = "", held[end + len(self.stopped_by) :]
            return held[:end]
        tails = (n for n in range(len(held)) if any(s.startswith(held[n:]) for s in self._stops))
        end = next(tails, len(held))
        self._held = held[end:]
        return held[:end]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held
