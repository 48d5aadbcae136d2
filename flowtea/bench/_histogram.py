"""Times, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from hdrh.histogram import HdrHistogram

PERCENTILES = (0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99, 100)
_LONGEST = 86_400_000_000  # a day, in microseconds
_BITS = 11  # what three digits take
_AT_ONCE = 4096


@dataclass(frozen=True, slots=True)
class Distribution:
    """In seconds. A percentile is exact to three digits or a microsecond."""

    count: int
    mean: float
    p50: float
    p90: float
    p99: float
    max: float
    percentiles: dict[int, float] = field(repr=False)


class Histogram:
    def __init__(self) -> None:
        self._counts = HdrHistogram(1, _LONGEST, 3)
        self._total = 0.0
        self._pending: list[float] = []

    def add(self, *seconds: float) -> None:
        self._pending += seconds
        if len(self._pending) >= _AT_ONCE:
            self._record()

    def _record(self) -> None:
        """Values that the histogram cannot tell apart go in together, since each call is slow."""
        pending, self._pending = self._pending, []
        self._total += sum(pending)
        micros = (np.array(pending) * 1e6).clip(0, _LONGEST).astype(np.int64)
        coarse = np.maximum(np.frexp(micros)[1] - _BITS, 0)
        values, counts = np.unique(micros >> coarse << coarse, return_counts=True)
        for value, count in zip(values.tolist(), counts.tolist(), strict=True):
            self._counts.record_value(value, count)

    def distribution(self) -> Distribution | None:
        self._record()
        if not (count := self._counts.get_total_count()):
            return None
        found = self._counts.get_percentile_to_value_dict(list(PERCENTILES[1:]))
        at = {0: self._counts.get_min_value() / 1e6} | {p: found[p] / 1e6 for p in PERCENTILES[1:]}
        return Distribution(count, self._total / count, at[50], at[90], at[99], at[100], at)
