"""Where a chart's marks go, as shares of its width and height. `report.html` draws them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from typing import TypeAlias

from ._report import duration


class Axis:
    """Round numbers that span the values and zero."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = min(0, *values), max(0, *values) or 1
        unit = 10 ** floor(log10(rough := (high - low) / 5))
        step = next(unit * n for n in (1, 2, 5, 10) if unit * n >= rough * 0.999)
        steps = range(floor(low / step), ceil(high / step - 1e-9) + 1)
        self.ticks: list[float] = [round(n * step, 12) for n in steps]

    def __call__(self, value: float) -> float:
        return round((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 4)


class Lines:
    """Seconds against something else."""

    def __init__(
        self, title: str, label: str, curves: Mapping[str, Sequence[tuple[float, float]]]
    ) -> None:
        self.title, self.label = title, label
        points = [point for curve in curves.values() for point in curve]
        x, y = Axis([x for x, _ in points]), Axis([y for _, y in points])
        self.across = [(x(tick), f"{tick:g}") for tick in x.ticks]
        self.up = [(y(tick), duration(tick) if tick else "0") for tick in y.ticks]
        self.curves = {name: [(x(a), y(b)) for a, b in curve] for name, curve in curves.items()}


class Intervals:
    """A value with its low and high end, for each name."""

    def __init__(self, title: str, values: Mapping[str, tuple[float, float, float]]) -> None:
        self.title = title
        x = Axis([value for three in values.values() for value in three])
        self.across = [(x(tick), f"{tick:g}") for tick in x.ticks]
        self.bars = {name: [*map(x, three)] for name, three in values.items()}


Chart: TypeAlias = Lines | Intervals
