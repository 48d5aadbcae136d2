"""No window passes its limit or its quota, whatever is cancelled or fails."""

import asyncio
import random

import pytest

import flowtea as ft
from flowtea import llm
from tests.support.clock import now
from tests.support.flows import no_task_left


class Witness(llm.Provider):
    def __init__(self, rng):
        self.rng, self.sent, self.in_flight, self.peak = rng, [], 0, 0

    async def stream(self, request):
        rng = self.rng
        usage = llm.Usage(request.estimated_tokens, rng.randint(1, request.max_tokens))
        fate = rng.choice(["fine"] * 6 + ["refused", "cut"])
        self.sent.append((now(), 0 if fate == "refused" else usage.total_tokens))
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(rng.uniform(0, 5))
            if fate == "refused":
                raise llm.RateLimitError("no", status=429, headers={"retry-after": "1"})
            yield llm.Text("a")
            if fate == "cut":
                raise llm.NetworkError("cut")
            yield llm.Reply("a", usage=usage)
        finally:
            self.in_flight -= 1

    def busiest(self, seconds):
        """The most requests, and the most tokens, in any window."""
        windows = [
            [tokens for at, tokens in self.sent if start <= at < start + seconds - 1e-4]
            for start, _ in self.sent
        ]
        return max(map(len, windows)), max(map(sum, windows))


async def load(seed, *middleware):
    rng = random.Random(seed)
    witness = Witness(rng)
    model = llm.Model("m", witness, middleware=middleware, max_retries=1, price=llm.Price(1, 1))

    async def caller():
        await asyncio.sleep(rng.choice([0, 0, rng.uniform(0, 300)]))
        node = rng.choice([llm.call, llm.stream])(model, max_tokens=rng.randint(1, 300))
        async with asyncio.timeout(rng.choice([None, None, 0, 1, rng.uniform(0, 100)])):
            await (node | ft.take(rng.randint(1, 3))).drain(["tea " * rng.randint(1, 100)])

    with no_task_left():
        results = await asyncio.gather(*(caller() for _ in range(120)), return_exceptions=True)
    expected = llm.ModelError | TimeoutError | ft.QuotaError | None
    assert [result for result in results if not isinstance(result, expected)] == []
    return witness


@pytest.mark.parametrize("seed", range(40))
async def test_a_rate_limit_holds(seed):
    rng = random.Random(seed)
    rpm, tpm = rng.choice([6, 60, 600]), rng.choice([500, 3000, 50_000])
    burst, concurrency = rng.choice([1, 1, 5]), rng.choice([1, 4, 100])
    limit = ft.RateLimit(
        rpm=rpm, tpm=tpm, burst=burst, concurrency=concurrency, timeout=rng.choice([None, 40])
    )
    witness = await load(seed, limit)
    assert witness.busiest(60)[1] <= tpm
    for seconds in (10, 60):
        assert witness.busiest(seconds)[0] <= rpm * seconds / 60 + burst - 1
    assert witness.peak <= concurrency

    await asyncio.sleep(600)  # and nothing has leaked
    began = now()
    await limit.wrap(asyncio.sleep)(0)
    assert now() == began


@pytest.mark.parametrize("seed", range(40))
async def test_a_quota_holds(seed):
    rng = random.Random(seed)
    requests, tokens, window = rng.choice([5, 500]), rng.choice([900, 6000]), rng.choice([None, 30])
    cap = rng.choice([{"max_tokens": tokens}, {"max_cost": tokens / 1e6}])
    quota = ft.Quota(max_requests=requests, window=window, **cap)
    layers = rng.sample([quota, ft.RateLimit(rps=2)], 2)[: 2 if window is None else 0] or [quota]
    most_requests, most_tokens = (await load(seed, *layers)).busiest(window or 1e9)
    assert 0 < most_requests <= requests
    assert most_tokens <= tokens
