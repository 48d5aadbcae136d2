"""A provider that enforces limits on the loop's own clock, so that minutes pass in no time."""

import asyncio
import math
import random

import flowtea as ft
from flowtea import llm
from tests.support.clock import now


class Limited(llm.Provider):
    """Token buckets that hold `depth` seconds' worth, or counters that reset each `period`."""

    def __init__(self, rps, tps=None, *, depth=1.0, period=None, tells="all", latency=0.3, **more):
        self.rates = {"requests": rps} | ({"tokens": tps} if tps else {})
        self.depth, self.period, self.tells, self.latency = depth, period, tells, latency
        self.failing = more.get("failing", 0)
        self.noise = more.get("noise", 0)
        self.charges_cap = more.get("charges_cap", False)
        self.used, self.at = dict.fromkeys(self.rates, 0.0), now()
        self.random = random.Random(1)
        self.accepted, self.refused = [], 0

    def refill(self):
        for unit, rate in self.rates.items():
            if self.period is None:
                self.used[unit] = max(0.0, self.used[unit] - (now() - self.at) * rate)
            elif now() // self.period != self.at // self.period:
                self.used[unit] = 0.0
        self.at = now()

    def wait(self, unit, amount):
        size = max(self.rates[unit] * (self.period or self.depth), amount)
        if (excess := self.used[unit] + amount - size) <= 1e-9:
            return 0
        return self.period - now() % self.period if self.period else excess / self.rates[unit]

    def headers(self, wait):
        headers = {}
        if wait and self.tells != "nothing":
            headers["retry-after"] = str(math.ceil(wait) if self.tells == "seconds" else wait)
        for unit, rate in self.rates.items() if self.tells == "all" else ():
            size = rate * (self.period or self.depth)
            left = str(max(0, int(size - self.used[unit])))
            if self.period:
                reset = str(math.ceil(self.period - now() % self.period))
                told = {"limit": str(size), "remaining": left, "reset": reset}
                headers |= {f"x-ratelimit-{name}": value for name, value in told.items()}
            else:
                headers[f"x-ratelimit-limit-{unit}"] = str(rate * 60)
                headers[f"x-ratelimit-remaining-{unit}"] = left
        return headers

    async def stream(self, request):
        await asyncio.sleep(self.random.uniform(0.01, 0.03))
        self.refill()
        usage = llm.Usage(30, self.random.randint(10, 330))
        charge = request.max_tokens if self.charges_cap else usage.total_tokens
        amounts = {unit: 1 if unit == "requests" else charge for unit in self.rates}
        wait = max(self.wait(unit, amount) for unit, amount in amounts.items())
        if wait := wait or 0.5 * (self.noise and self.random.random() < self.noise):
            self.refused += 1
            headers = self.headers(wait)
            await asyncio.sleep(0.02)
            raise llm.RateLimitError("Slow down.", status=429, headers=headers)
        for unit, amount in amounts.items():
            self.used[unit] += amount
        self.accepted.append((now(), charge))
        headers = self.headers(0)
        await asyncio.sleep(self.latency * self.random.uniform(0.5, 1.5))
        request.report_headers(headers)
        if self.random.random() < self.failing:
            raise llm.ServerError("Oops.", status=500)
        yield llm.Reply(request.messages[0].text, usage=usage)

    def busy_seconds(self, since=0.0, until=math.inf):
        """How long the tightest limit needs for what was accepted."""
        charges = [charge for at, charge in self.accepted if since <= at < until]
        totals = {"requests": len(charges), "tokens": sum(charges)}
        return max(totals[unit] / rate for unit, rate in self.rates.items())

    def share_refused(self):
        return self.refused / (self.refused + len(self.accepted))


async def fan_out(provider, count, *middleware, **settings):
    """Returns the share of the limit that was used."""
    model = llm.Model("limited", provider, middleware=middleware, **settings)
    prompts, began = [f"Question {n:>90}" for n in range(count)], now()
    flow = llm.call(model, concurrency=1000, ordered=False) | ft.map(lambda reply: reply.content)
    assert sorted(await flow.collect(prompts)) == prompts
    last_sent = provider.accepted[-1][0]
    return provider.busy_seconds() / (last_sent - began)
