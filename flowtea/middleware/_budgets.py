"""Two ways to count spending against time: a token bucket, and a rolling window."""

from __future__ import annotations

from collections import deque
from math import inf


class Bucket:
    """Anything may be taken once the bucket is out of debt, so no amount is too large for it.

    While nothing is taken, it saves up to `depth`.
    """

    __slots__ = ("_at", "_level", "depth", "rate", "taken")

    def __init__(self, rate: float, depth: float, now: float) -> None:
        self.rate = rate
        self.depth = depth
        self.taken = 0.0
        self._level = depth
        self._at = now

    def level(self, now: float) -> float:
        if now > self._at:
            if self._level < self.depth:
                level = self._level + (now - self._at) * self.rate
                self._level = level if level < self.depth else self.depth
            self._at = now
        return self._level

    def delay(self, now: float, ahead: float = 0.0) -> float:
        """Seconds until the turn of a caller who has the amount `ahead` queued before it."""
        if self._level >= ahead:
            return 0.0
        debt = ahead - self.level(now)
        return max(0.0, debt / self.rate + self._at - now) if debt > 0 else 0.0

    def take(self, amount: float, now: float) -> float:
        """Returns all that has been taken so far."""
        self._level = self.level(now) - amount
        self.taken += amount
        return self.taken

    def give_back(self, amount: float, most: float) -> None:
        """A negative amount takes more. The level does not rise past `most`."""
        if (level := self._level + amount) <= most or amount < 0:
            self._level = level
        elif self._level < most:
            self._level = most
        self.taken -= amount

    def lower_to(self, level: float, now: float) -> None:
        self._level = min(self.level(now), level)

    def pause(self, now: float, until: float) -> None:
        """Pay off debt until then, but save nothing up."""
        self.level(now)
        if until > self._at:
            self._level = min(0.0, self._level + (until - self._at) * self.rate)
            self._at = until


class Entry:
    __slots__ = ("amount", "expires")

    def __init__(self, amount: float, expires: float) -> None:
        self.amount = amount
        self.expires = expires


class Window:
    """The sum of what was added in the last `seconds`, or ever if that is None."""

    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self._entries: deque[Entry] = deque()
        self._total = 0.0

    def total(self, now: float) -> float:
        entries = self._entries
        while entries and entries[0].expires <= now + 1e-9:
            entry = entries.popleft()
            entry.expires = -inf
            self._total = self._total - entry.amount if entries else 0.0  # no rounding is left over
        return self._total

    def next_expiry(self) -> float:
        return self._entries[0].expires if self._entries else inf

    def add(self, amount: float, now: float) -> Entry:
        entry = Entry(amount, inf if self._seconds is None else now + self._seconds)
        self._total += amount
        if self._seconds is not None:
            self._entries.append(entry)
            if self._entries[0].expires <= now:
                self.total(now)
        return entry

    def amend(self, entry: Entry, amount: float) -> None:
        if entry.expires != -inf:
            self._total += amount - entry.amount
            entry.amount = amount
