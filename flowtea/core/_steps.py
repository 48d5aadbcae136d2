"""Maps and filters over plain functions, fused into one stage that needs no task."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from inspect import isawaitable
from time import monotonic
from types import CoroutineType
from typing import Any

from . import events
from ._bodies import calling
from ._scope import Scope
from ._stage import Stage
from ._stats import Meter
from ._workers import Workers

_SAMPLE_EVERY = 64


class Step:
    """A plain function's place in a run."""

    __slots__ = ("filters", "fn", "meter", "plain_type")

    def __init__(self, fn: Callable[[Any], Any], meter: Meter, *, filters: bool) -> None:
        self.fn = fn
        self.meter = meter
        self.filters = filters
        self.plain_type: type | None = None
        """The type of the last result that was not awaitable, which spares the slow check."""

    def timed(self, item: Any, weight: int) -> Any:
        """Call the function, as a sample that stands for `weight` calls."""
        began = monotonic()
        try:
            if not events.observed():
                return self.fn(item)
            with events.span(self.meter.name):
                return self.fn(item)
        finally:
            self.meter.seconds += (monotonic() - began) * weight


class Sampler:
    """Picks the items to time: the first few, then ever fewer. All of them for an observer."""

    __slots__ = ("_seen", "_weight", "skip")

    def __init__(self) -> None:
        self.skip = 0
        self._seen = 0
        self._weight = 1

    def sample(self, scope: Scope) -> int:
        weight = self._weight
        self._seen += weight
        if not scope.runtime.observed:
            self._weight = min(1 + self._seen // 16, _SAMPLE_EVERY)
            self.skip = self._weight - 1
        return weight


class Steps(Stage):
    def __init__(self, scope: Scope, out: Stage, steps: Sequence[Step], sampler: Sampler) -> None:
        super().__init__(scope, out)
        self._steps = steps
        self._sampler = sampler
        self._fresh_context = scope.context.copy

    def put(self, item: Any) -> int:
        if self.stopped:
            return 0
        sampler = self._sampler
        if sampler.skip:
            sampler.skip -= 1
            weight = 0
        else:
            weight = sampler.sample(self.scope)
        context = self._fresh_context()
        for step in self._steps:
            try:
                if weight:
                    result = context.run(step.timed, item, weight)
                else:
                    result = context.run(step.fn, item)
                if type(result) is not step.plain_type:
                    if isawaitable(result):
                        return self._split(step, item, result)
                    step.plain_type = type(result)
                if not step.filters:
                    item = result
                elif not result:
                    return 0
            except BaseException as error:
                self.scope.fail(error, step.meter)
                return 0
            step.meter.items += 1
        return self.out.put(item)

    def _split(self, step: Step, item: Any, result: Awaitable[Any]) -> int:
        """Give a function that turns out to be async a stage of its own, so that it overlaps."""
        position = self._steps.index(step)
        out = self.out
        if later := self._steps[position + 1 :]:
            out = Steps(self.scope, out, later, Sampler())
        self._steps = self._steps[:position]
        self.link(_LateWorker(self.scope, out, step, result))
        return self.out.put(item)


class _LateWorker(Workers):
    """Takes over from a step whose function has been called on the first item already."""

    def __init__(self, scope: Scope, out: Stage, step: Step, first: Awaitable[Any]) -> None:
        unawaited = self._unawaited = [first]

        def call(item: Any) -> Any:
            return unawaited.pop() if unawaited else step.fn(item)

        super().__init__(scope, out, step.meter, calling(call, filters=step.filters), 1, True)

    def halt(self) -> Iterable[Stage]:
        for result in self._unawaited:
            if isinstance(result, CoroutineType):
                result.close()
        return super().halt()
