"""Times, in memory that does not grow with their number."""

from __future__ import annotations

from dataclasses import dataclass, field

from hdrh.histogram import HdrHistogram

PERCENTILES = (0, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99, 100)
_LONGEST = 86_400_000_000  # a day, in microseconds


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

    def add(self, seconds: float) -> None:
        self._total += seconds
        self._counts.record_value(min(int(seconds * 1e6), _LONGEST) if seconds > 0 else 0)

    def distribution(self) -> Distribution | None:
        if not (count := self._counts.get_total_count()):
            return None
        found = self._counts.get_percentile_to_value_dict(list(PERCENTILES[1:]))
        at = {0: self._counts.get_min_value() / 1e6} | {p: found[p] / 1e6 for p in PERCENTILES[1:]}
        return Distribution(count, self._total / count, at[50], at[90], at[99], at[100], at)
