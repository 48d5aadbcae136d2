"""`Quota`."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf
from threading import RLock
from typing import Any, NamedTuple

from ..core.checks import require_count, require_number, require_seconds
from ._budgets import Entry, Window
from ._errors import QuotaError
from ._line import Guard, Line, Ticket, clock
from ._signals import used_by, was_free, was_unsent

_LONG_REPLY = 4096
"""Tokens to hold for a reply that has no `max_tokens`, unless a longer one has been seen."""
_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class QuotaStatus:
    """What has been used in the window, and what is left. None means that there is no limit."""

    requests: int
    tokens: int
    cost: float
    remaining_requests: int | None
    remaining_tokens: int | None
    remaining_cost: float | None
    over_budget: bool
    """Nothing is left of one of the limits."""


class Quota(Guard):
    """A budget of calls, tokens and US dollars, for a rolling `window` of seconds or in total.

    Each call holds the most that it could use until it ends, and others wait if that leaves them
    no room. A call that does not fit even then raises `QuotaError`.
    """

    def __init__(
        self,
        *,
        max_requests: int | None = None,
        max_tokens: int | None = None,
        max_cost: float | None = None,
        window: float | None = None,
    ) -> None:
        for name, most in (("max_requests", max_requests), ("max_tokens", max_tokens)):
            if most is not None:
                require_count(name, most, least=0)
        require_number("max_cost", max_cost, zero=True)
        require_seconds("window", window)
        self._max_cost = max_cost
        requests, tokens, cost = (
            inf if m is None else m for m in (max_requests, max_tokens, max_cost)
        )
        self._ledger = Ledger(requests, tokens, cost, window)

    def status(self) -> QuotaStatus:
        return self._ledger.status()

    def reset(self) -> None:
        """Forget what has been used. Calls in flight keep what they hold."""
        self._ledger.reset()

    def _join(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Line, Ticket]:
        claim = Claim(args)
        if claim.request is not None:
            self._require_price(claim.request.model, claim.request.price)
        with self._ledger.lock:
            self._ledger.join(claim)
        return self._ledger, claim

    def _require_price(self, model: str, price: object) -> None:
        if self._max_cost is not None and price is None:
            raise ValueError(
                f"`max_cost` cannot be kept, because the price of {model} is not known. Give the "
                "model price=llm.Price(input, output), in US dollars per million tokens."
            )


class Spend(NamedTuple):
    tokens: float
    cost: float


class Claim(Ticket):
    held: Spend
    counted: tuple[Window, Entry]

    def spend(self, prompt: float, reply: float) -> Spend:
        assert self.request is not None
        cap, price = self.request.max_tokens, self.request.price
        reply = reply if cap is None else cap
        return Spend(prompt + reply, 0.0 if price is None else price.most(prompt, reply))


class Ledger(Line):
    reason = "quota"

    def __init__(self, requests: float, tokens: float, cost: float, window: float | None) -> None:
        super().__init__(RLock())
        self._max_requests = requests
        self._max = Spend(tokens, cost)
        self._window = window
        self._held = Spend(0, 0)
        self._longest_reply = 0
        self._dearest: Spend | None = None
        self._unpriced = False
        self.reset()

    def reset(self) -> None:
        with self.lock:
            self._requests, self._tokens, self._cost = (Window(self._window) for _ in range(3))
            self.advance()

    def status(self) -> QuotaStatus:
        with self.lock:
            now = clock()
            used = [window.total(now) for window in (self._requests, self._tokens, self._cost)]
        limits = zip((self._max_requests, *self._max), used, strict=True)
        requests, tokens, cost = (None if m == inf else max(0.0, m - u) for m, u in limits)
        return QuotaStatus(
            round(used[0]),
            round(used[1]),
            used[2],
            None if requests is None else round(requests),
            None if tokens is None else round(tokens),
            cost,
            any(left is not None and left <= _ROUNDING for left in (requests, tokens, cost)),
        )

    def delay(self, claim: Claim, now: float) -> float:
        if self._requests.total(now) >= self._max_requests:
            raise self._exceeded(f"all {self._max_requests:,} requests are used")
        if self._unpriced and self._max.cost != inf:
            raise QuotaError("`max_cost` cannot be kept: a result had no `usage` with a `cost`.")
        tokens = self._max.tokens - self._tokens.total(now)
        cost = self._max.cost - self._cost.total(now)
        # With nobody else's reply to come, a call is judged by its likely size, not its largest.
        request = claim.request
        least = Spend(1, 0) if request is None else claim.spend(request.estimated_tokens, 1)
        if least.tokens > tokens:
            have = f"{max(tokens, 0):,.0f} of {self._max.tokens:,} tokens are left"
            raise self._exceeded(f"{have}, and this call may take {least.tokens:,.0f}")
        if least.cost > cost + _ROUNDING or (request is None and cost <= _ROUNDING):
            have = f"${max(cost, 0):.4g} of ${self._max.cost:g} is left"
            raise self._exceeded(
                have + (f", and this call may cost ${least.cost:.4g}" * bool(request))
            )
        claim.held = most = self._most(claim)
        room = Spend(tokens - self._held.tokens, cost - self._held.cost + _ROUNDING)
        fits = most.tokens <= room.tokens and most.cost <= room.cost
        return 0.0 if fits or not self.in_flight else inf

    def _most(self, claim: Claim) -> Spend:
        if claim.request is not None:
            return claim.spend(claim.request.most_tokens, max(_LONG_REPLY, self._longest_reply))
        # Of a plain function, nothing is known but what its earlier calls used.
        return self._dearest or Spend(*(0 if most == inf else most for most in self._max))

    def _exceeded(self, why: str) -> QuotaError:
        if self._window is None:
            return QuotaError(f"over quota: {why}. Raise the limit, or call `reset()`.")
        return QuotaError(f"over quota for the last {self._window:g} s: {why}. Try again later.")

    def admit(self, claim: Claim, now: float) -> None:
        claim.counted = self._requests, self._requests.add(1, now)
        self._held = Spend(self._held.tokens + claim.held.tokens, self._held.cost + claim.held.cost)

    def settle(self, claim: Claim, result: Any, error: BaseException | None, now: float) -> None:
        held = Spend(self._held.tokens - claim.held.tokens, self._held.cost - claim.held.cost)
        self._held = held if self.in_flight else Spend(0, 0)
        if was_unsent(error):
            window, entry = claim.counted
            window.amend(entry, -1)
        spent = self._spent(claim, result, error)
        self._tokens.add(spent.tokens, now)
        self._cost.add(spent.cost, now)

    def _spent(self, claim: Claim, result: Any, error: BaseException | None) -> Spend:
        used = used_by(result)
        if used is None and was_free(error):
            return Spend(0, 0)
        prompt, reply, _, cost = used or (0, 0, 0, None)
        spent = Spend(prompt + reply, cost or 0.0)
        if claim.request is None:
            if error is None:
                self._unpriced |= cost is None
                self._dearest = Spend(*map(max, spent, self._dearest or spent))
            return spent
        if used is None:  # cut off, or the server does not count
            return claim.spend(claim.request.estimated_tokens, self._longest_reply)
        self._longest_reply = max(self._longest_reply, reply)
        return spent
