"""One bucket of a `RateLimit`: who may go when, and what each answer teaches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from threading import RLock
from typing import Any, NamedTuple

from ._budgets import Bucket, Entry, Window
from ._errors import RateLimitTimeout
from ._headers import PATIENCE, Rate, Ration, limits_in, retry_after
from ._line import Line, Ticket
from ._pace import Mark, Pace
from ._signals import headers_of, is_refusal, used_by, was_free, was_unsent

_FIRST_GUESS = 256
"""Tokens in a reply, until one has been seen."""
_TOKEN_DEPTH = 0.25
"""Seconds' worth of tokens to save up, because requests differ in size."""
_READ_EVERY = 0.02
_MEMORY = 60.0


class Figures(NamedTuple):
    """What the user asked for. Rates are per second."""

    requests: float | None = None
    tokens: float | None = None
    burst: int = 1
    concurrency: int | None = None
    timeout: float | None = None


@dataclass(slots=True)
class _Stated:
    """A rate as the server's headers give it."""

    rate: float
    as_of: float
    fullest: float = 0.0


class Permit(Ticket):
    __slots__ = ("at", "cap", "entry", "held_back", "mark", "most", "prompt", "reserved", "taken")
    at: float
    mark: Mark
    most: float
    reserved: dict[str, float]
    taken: dict[str, float]
    entry: Entry

    def __init__(self, args: tuple[Any, ...]) -> None:
        Ticket.__init__(self, args)
        self.held_back = False
        self.prompt: int = self.request.estimated_tokens if self.request else 0
        self.cap: int | None = self.request.max_tokens if self.request else None


class Gate(Line):
    reason = "rate_limit"

    def __init__(self, figures: Figures, lock: RLock, now: float) -> None:
        super().__init__(lock)
        self._figures = figures
        self._own = {"requests": figures.requests, "tokens": figures.tokens}
        self._buckets: dict[str, Bucket] = {}
        for unit, rate in self._own.items():
            if rate:
                self._set_rate(unit, rate, now)
        # The buckets keep the pace even. This keeps any minute within `tpm`, whatever the sizes.
        self._minute = Window(60) if figures.tokens else None
        self._per_minute = (figures.tokens or 0) * 60 + 1e-6
        self._places = figures.concurrency or inf
        self._pace = Pace(now)
        if not (self._buckets or figures.concurrency):
            self._pace.start_gently(now)
        self._stated: dict[str, _Stated] = {}
        self._ration: Ration | None = None
        self._ration_ends = self._read_at = self.refused_at = -inf
        self._ration_sent = 0
        self._reply: float | None = None
        self._skew = 1.0
        self._queued_prompts = 0

    # ---- Admitting

    def delay(self, permit: Permit, now: float) -> float:
        if self.in_flight >= self._places:
            return inf
        delay = self._pace.paused_until - now
        for bucket in self._buckets.values():
            if (wait := bucket.delay(now)) > delay:
                delay = wait
        if self._ration is not None:
            delay = max(delay, self._ration_delay(self._ration, now))
        if (minute := self._minute) is not None:
            reply = self._likely_reply(permit) if permit.cap is None else permit.cap
            permit.most = reply + (permit.prompt * self._skew if self._skew > 1 else permit.prompt)
            if (spent := minute.total(now)) > 0 and spent + permit.most > self._per_minute:
                delay = max(delay, minute.next_expiry() - now)
        if self._pace.bucket is not None and (paced := self._pace.bucket.delay(now)) > max(
            delay, 0
        ):
            permit.held_back = True
            return paced
        return delay

    def _ration_delay(self, ration: Ration, now: float) -> float:
        if now >= self._ration_ends:
            # Until the server says more, the next period is taken to be like the last.
            self._ration = ration = ration._replace(remaining=ration.limit or inf)
            self._ration_ends, self._ration_sent = now + ration.seconds, self._pace.sent
        spent = self._pace.sent - self._ration_sent >= ration.remaining
        return self._ration_ends - now if spent else 0.0

    def _likely_reply(self, permit: Permit) -> float:
        if self._reply is not None:
            return self._reply if permit.cap is None else min(self._reply, permit.cap)
        return _FIRST_GUESS if permit.cap is None else permit.cap

    def admit(self, permit: Permit, now: float) -> None:
        permit.at = now
        permit.mark = self._pace.send(now, permit.turn is not None, permit.held_back)
        reserved = permit.reserved = _amounts(
            permit.prompt * self._skew, self._likely_reply(permit)
        )
        taken = permit.taken = {}
        for unit, bucket in self._buckets.items():
            taken[unit] = bucket.take(reserved[unit], now)
        if self._minute is not None:
            permit.entry = self._minute.add(permit.most, now)

    def enqueue(self, permit: Permit, now: float) -> None:
        if (timeout := self._figures.timeout) is not None:
            count = len(self.waiting)
            ahead = _amounts(self._queued_prompts * self._skew, count * self._likely_reply(permit))
            ahead["requests"] = count
            waits = [bucket.delay(now, ahead[unit]) for unit, bucket in self._buckets.items()]
            if (estimated := max([self._pace.paused_until - now, *waits])) > timeout + 1e-6:
                raise _too_long(timeout, estimated)
        super().enqueue(permit, now)
        self._queued_prompts += permit.prompt

    def dequeue(self, permit: Permit) -> None:
        super().dequeue(permit)
        self._queued_prompts -= permit.prompt

    async def wait(self, ticket: Ticket) -> None:
        if (timeout := self._figures.timeout) is None or (turn := ticket.turn) is None:
            return await super().wait(ticket)

        def expire() -> None:
            self.advance()  # its turn may be due at this very moment
            with self.lock:
                if not ticket.admitted and not turn.done():
                    turn.set_exception(_too_long(timeout, timeout))

        # The estimate cannot foresee a refusal, or how long calls hold their places.
        deadline = turn.get_loop().call_later(timeout, expire)
        try:
            await super().wait(ticket)
        finally:
            deadline.cancel()

    # ---- Learning

    def settle(self, permit: Permit, result: Any, error: BaseException | None, now: float) -> None:
        outcome = result if error is None else error
        # A model's reply is never a refusal, and looking costs more than all the rest of this.
        refused = (error is not None or permit.request is None) and is_refusal(outcome)
        if (used := used_by(result)) is not None:
            prompt, reply, cached, _ = used
            self._note_sizes(permit, prompt, reply)
            actual = _amounts(prompt, reply)
            actual["input"] -= cached  # Anthropic, who limits input apart, leaves these out
            self._correct(permit, actual)
        elif was_unsent(error):
            self._correct(permit, _amounts(0, 0) | {"requests": 0})
        elif refused or (error is None and permit.request is None):
            self._correct(permit, _amounts(0, 0))
        elif was_free(error):
            self._correct(permit, _amounts(permit.reserved["input"], 0))

        if refused:
            self.hear_refusal(outcome, permit, now)
        elif now >= self._read_at + _READ_EVERY or self._ration is not None:
            self._read_at = now
            request = permit.request
            self._read(request.response_headers if request else headers_of(outcome), permit, now)

    def _note_sizes(self, permit: Permit, prompt: int, reply: int) -> None:
        if not permit.prompt:  # a plain function's whole usage is a surprise
            reply += prompt
        self._reply = reply if self._reply is None else self._reply + (reply - self._reply) / 16
        if permit.prompt:
            self._skew += (min(prompt / permit.prompt, 8.0) - self._skew) / 16

    def _correct(self, permit: Permit, actual: dict[str, float]) -> None:
        for unit in permit.taken:
            if surplus := permit.reserved[unit] - actual[unit]:
                bucket = self._buckets[unit]
                spare = 0.0 if unit == "requests" or not self.waiting else bucket.rate / 2
                bucket.give_back(surplus, bucket.depth + spare)
        if self._minute is not None:
            self._minute.amend(permit.entry, actual["tokens"])

    def hear_refusal(self, refusal: object, permit: Permit | None, now: float) -> None:
        headers = headers_of(refusal)
        wait = retry_after(headers)
        if wait is not None and wait > PATIENCE:
            return  # every call will fail, and should do so now
        self.refused_at = now
        self._read(headers, permit, now)
        self._pace.refused(permit.mark if permit else None, wait, now)
        if self._pace.bucket is None and not self._buckets:
            self._pace.start_gently(self._pace.paused_until)
        for bucket in self._buckets.values():
            bucket.pause(now, self._pace.paused_until)

    def _read(self, headers: Mapping[str, str], permit: Permit | None, now: float) -> None:
        for limit in limits_in(headers):
            if isinstance(limit, Rate):
                self._follow(limit, permit, now)
            elif permit is not None and permit.mark[0] >= self._ration_sent:
                self._ration_to(limit, permit)

    def _ration_to(self, ration: Ration, permit: Permit) -> None:
        ends, last = permit.at + ration.seconds, self._ration
        if last is not None and ration.remaining < last.remaining and self._ration_ends > permit.at:
            ends = min(ends, self._ration_ends)  # the same period, whose end is told rounded up
        self._ration = ration._replace(seconds=max(ration.seconds, last.seconds if last else 0.0))
        self._ration_ends, self._ration_sent = ends, permit.mark[0]

    def _follow(self, stated: Rate, permit: Permit | None, now: float) -> None:
        unit, rate, remaining = stated
        known, as_of = self._stated.get(unit), now if permit is None else permit.at
        # A slow reply brings old news, which must not undo what a quick one has said since.
        if known is None or (known.rate != rate and as_of >= known.as_of):
            known = self._stated[unit] = _Stated(rate, as_of)
            self._set_rate(unit, min(rate, self._own.get(unit) or inf), now)
            self._pace.trust_headers()
        if remaining is None or permit is None or unit not in permit.taken:
            return
        # Others may use the same key, or the server may count in another way. Keeping clear of the
        # bottom of its allowance, as it must be by now, corrects for both.
        bucket = self._buckets[unit]
        known.fullest = max(known.fullest, remaining)
        left = remaining - (bucket.taken - permit.taken[unit]) + rate * (now - permit.at)
        bucket.lower_to(max(left - min(known.fullest / 4, rate), -rate), now)

    def _set_rate(self, unit: str, rate: float, now: float) -> None:
        spare, requests = self._figures.burst - 1, self._own["requests"]
        # As many seconds' worth of tokens as a burst has of requests.
        seconds = min(spare / (requests or 1), 60)
        depth = spare if unit == "requests" else rate * max(seconds, _TOKEN_DEPTH)
        if (bucket := self._buckets.get(unit)) is None:
            bucket = self._buckets[unit] = Bucket(rate, depth, now)
        bucket.lower_to(depth, now)
        bucket.rate, bucket.depth = rate, depth

    def is_at_rest(self, now: float) -> bool:
        """Whether a new gate would do as well as this one."""
        pacer = [] if self._pace.bucket is None else [self._pace.bucket]
        return not (
            self.in_flight
            or self.waiting
            or now < max(self._pace.paused_until, self._ration_ends, self.refused_at + _MEMORY)
            or any(b.level(now) < b.depth for b in (*self._buckets.values(), *pacer))
            or (self._minute is not None and self._minute.total(now) > 0)
        )


def _amounts(prompt: float, reply: float) -> dict[str, float]:
    return {"requests": 1, "tokens": prompt + reply, "input": prompt, "output": reply}


def _too_long(timeout: float, estimated: float) -> RateLimitTimeout:
    error = RateLimitTimeout(
        f"the wait for the rate limit is {estimated:.3g} s or more, and its timeout is "
        f"{timeout:g} s. Lower the concurrency, or raise `timeout`."
    )
    error.estimated = estimated
    return error
