import asyncio
import gc
import threading
import time
import tracemalloc

import httpx
import pytest

import flowtea as ft
from flowtea import llm
from flowtea.testing import ScriptedModel
from tests.support.clock import now


async def stamp(*_):
    return round(now(), 4)


def at_once(fn, count):
    return asyncio.gather(*(fn(n) for n in range(count)), return_exceptions=True)


def spending(limit, tokens, latency=1, **settings):
    """A model whose replies use `tokens`, and the times at which it was asked."""
    times = []

    def reply(request):
        times.append(round(now(), 4))
        return llm.Reply("ok", usage=llm.Usage(8, tokens - 8))

    return ScriptedModel(reply, latency=latency, middleware=[limit], **settings), times


async def test_calls_are_paced_evenly_in_the_order_they_came():
    assert await at_once(ft.RateLimit(rpm=120).wrap(stamp), 4) == [0, 0.5, 1, 1.5]


async def test_a_burst_goes_at_once_and_is_saved_up_again_only_to_its_size():
    limited = ft.RateLimit(rps=10, burst=3).wrap(stamp)
    assert await at_once(limited, 5) == [0, 0, 0, 0.1, 0.2]
    await asyncio.sleep(99.8)
    assert await at_once(limited, 5) == [100, 100, 100, 100.1, 100.2]


async def test_one_limiter_is_one_budget_and_a_key_gives_each_its_own():
    shared = ft.RateLimit(rps=1)
    assert await asyncio.gather(shared.wrap(stamp)(), shared.wrap(lambda: stamp())()) == [0, 1]
    by_parity = ft.RateLimit(rps=1, key=lambda n: n % 2).wrap(stamp)
    assert await at_once(by_parity, 4) == [1, 1, 2, 2]


async def test_keys_that_are_done_with_are_forgotten():
    limited = ft.map(ft.RateLimit(rps=10, key=lambda n: n).wrap(lambda n: asyncio.sleep(0.01)))
    tracemalloc.start()
    await limited.drain(range(10_000))
    gc.collect()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert size < 5_000_000


async def test_concurrency_is_held_until_a_stream_ends():
    async def slow(n):
        yield now()
        await asyncio.sleep(2)

    flow = ft.flat_map(ft.RateLimit(concurrency=2).wrap(slow), concurrency=10)
    assert await flow.collect(range(5)) == [0, 0, 2, 2, 4]


async def test_waiting_does_not_poll(monkeypatch):
    loop, timers = asyncio.get_running_loop(), []
    call_at = loop.call_at
    monkeypatch.setattr(loop, "call_at", lambda *a, **k: timers.append(a) or call_at(*a, **k))
    await at_once(ft.RateLimit(rpm=1).wrap(stamp), 100)
    assert len(timers) == 99


async def test_a_late_timer_costs_no_throughput():
    loop = asyncio.get_running_loop()

    async def hog(n):
        loop.now += 0.03 * (n % 10 == 0)

    await at_once(ft.RateLimit(rps=200).wrap(hog), 1000)
    assert now() == pytest.approx(5, abs=0.05)


async def test_a_cancelled_waiter_gives_its_place_back():
    limited = ft.RateLimit(rps=1).wrap(stamp)
    tasks = [asyncio.create_task(limited()) for _ in range(5)]
    await asyncio.sleep(0.5)
    tasks[1].cancel()
    tasks[3].cancel()
    assert await asyncio.gather(*tasks[::2]) == [0, 1, 2]


async def test_a_turn_that_came_with_a_cancellation_passes_to_the_next():
    async def hold(n):
        if n == 0:
            await asyncio.sleep(1)
        return now()

    async def first():
        await limited(0)
        tasks[1].cancel()  # it has been let in, and has not run yet

    limited = ft.RateLimit(concurrency=1, rps=1).wrap(hold)
    tasks = [asyncio.create_task(call) for call in (first(), limited(1), limited(2))]
    assert await tasks[2] == 1


async def test_a_timeout_fails_at_once_and_counts_the_queue():
    limited = ft.RateLimit(rps=1, timeout=2).wrap(stamp)
    tasks = [asyncio.create_task(limited()) for _ in range(5)]
    await asyncio.sleep(0.001)
    assert [task.done() for task in tasks] == [True, False, False, True, True]
    assert isinstance(tasks[3].exception(), TimeoutError)
    assert tasks[4].exception().estimated == 3
    assert await asyncio.gather(*tasks[:3]) == [0, 1, 2]


async def test_a_timeout_also_ends_a_wait_that_could_not_be_foreseen():
    limited = ft.RateLimit(concurrency=1, timeout=2).wrap(lambda n: asyncio.sleep(10, n))
    tasks = [asyncio.create_task(limited(n)) for n in range(2)]
    with pytest.raises(ft.RateLimitTimeout):
        await tasks[1]
    assert now() == 2
    assert await tasks[0] == 0


async def test_concurrent_calls_reserve_their_tokens_first():
    model, times = spending(ft.RateLimit(tpm=100), 45, max_tokens=37)
    await llm.call(model, concurrency=5).drain(["hi"] * 5)
    assert all(later - earlier >= 60 for earlier, later in zip(times, times[2:], strict=False))
    assert times[-1] < 150


async def test_tokens_that_were_not_used_are_given_back():
    model, times = spending(ft.RateLimit(tpm=6000), 100, max_tokens=3000)
    await llm.call(model, concurrency=5).drain(["hi"] * 5)
    assert times[-1] <= 4


async def test_tokens_beyond_the_estimate_are_paid_for_afterwards():
    model, times = spending(ft.RateLimit(tpm=6000), 2000)
    await llm.call(model).drain(["hi"] * 2)
    assert times[1] == pytest.approx(20, abs=0.5)


async def test_a_request_larger_than_the_bucket_goes_and_the_next_pays_its_debt():
    model, times = spending(ft.RateLimit(tpm=100), 1000)
    await llm.call(model, concurrency=2).drain(["tea " * 1000] * 2)
    assert times == [0, pytest.approx(600, abs=1)]


async def test_the_usage_in_another_librarys_result_counts():
    async def sdk(n):
        return {"at": now(), "usage": {"prompt_tokens": 400, "completion_tokens": 200}}

    results = await ft.map(ft.RateLimit(tpm=6000).wrap(sdk)).collect(range(3))
    assert results[2]["at"] == pytest.approx(12, abs=0.5)


@pytest.mark.parametrize("raises", [False, True])
async def test_a_429_pauses_everyone_and_they_restart_one_by_one(raises):
    times = []

    async def get(n):
        times.append(now())
        status, request = 429 if n == 0 else 200, httpx.Request("GET", "http://api")
        await asyncio.sleep(0.01)
        response = httpx.Response(status, headers={"Retry-After": "30"}, request=request)
        return response.raise_for_status() if raises else response

    limited = ft.RateLimit(rps=10, burst=20).wrap(get)
    await at_once(limited, 1)
    await at_once(lambda n: limited(n + 1), 10)
    assert times[1:] == pytest.approx([30.01 + n / 10 for n in range(10)])


@pytest.mark.parametrize(
    "error",
    [
        llm.RateLimitError("Tomorrow.", headers={"retry-after": "86400"}),
        llm.AccountError("No credit.", status=429),
    ],
)
async def test_a_refusal_that_waiting_cannot_cure_holds_nobody_up(error):
    model = ScriptedModel(error, middleware=[ft.RateLimit(rps=10)], max_retries=5)
    outcomes = await ft.attempt(llm.call(model), concurrency=10).collect(["hi"] * 10)
    assert [outcome.error for outcome in outcomes] == [error] * 10
    assert now() < 1


async def test_waits_are_reported():
    events = []
    flow = ft.map(ft.RateLimit(rps=1).wrap(stamp), concurrency=2)
    await flow.drain(range(2), on_event=events.append)
    assert [e.data for e in events if e.kind == "wait"] == [{"reason": "rate_limit", "seconds": 1}]


def test_threads_with_loops_of_their_own_share_a_limiter():
    inside, most, done = set(), [], []

    async def work(n):
        inside.add(threading.get_ident())
        most.append(len(inside))
        await asyncio.sleep(0.001)
        inside.discard(threading.get_ident())
        done.append(time.monotonic())

    flow = ft.map(ft.RateLimit(rps=500, concurrency=1).wrap(work), concurrency=5)
    threads = [threading.Thread(target=ft.run, args=(flow, range(25))) for _ in range(4)]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(30)
    assert (len(done), max(most)) == (100, 1)
    assert done[-1] - began >= 99 / 500
