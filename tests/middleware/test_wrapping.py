import asyncio
import inspect
from collections.abc import AsyncIterator

import pytest

import flowtea as ft


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["RateLimit", "Retry", "Timeout", "Quota", "Cache"])
def layer(request, tmp_path):
    return {
        "RateLimit": lambda: ft.RateLimit(rps=1000),
        "Retry": ft.Retry,
        "Timeout": lambda: ft.Timeout(60),
        "Quota": ft.Quota,
        "Cache": lambda: ft.Cache(tmp_path / "cache.db"),
    }[request.param]()


async def double(n: "int", *, fn: int = 2, self: int = 0) -> "int":
    """Twice."""
    return n * fn + self


async def count(n: int) -> AsyncIterator[int]:
    for number in range(n):
        yield number


async def test_the_result_has_the_kind_name_and_signature_of_the_function(layer):
    called, streamed = layer.wrap(double), layer.wrap(count)
    assert inspect.iscoroutinefunction(called)
    assert inspect.isasyncgenfunction(streamed)
    assert (inspect.signature(called), called.__doc__) == (inspect.signature(double), "Twice.")
    assert await called(2, fn=3, self=1) == 7
    flow = ft.map(called) | ft.flat_map(streamed)
    assert repr(flow) == "<Node double | count: int -> int>"
    assert await flow.collect([0, 1]) == [0, 1]


async def test_a_stream_that_is_left_is_closed_at_once(layer):
    closed = []

    async def endless():
        try:
            while True:
                yield 1
                await asyncio.sleep(0.001)
        finally:
            closed.append(True)

    items = layer.wrap(endless)()
    await anext(items)
    await items.aclose()
    assert closed == [True]


async def test_methods_and_lambdas_can_be_wrapped():
    class Client:
        @ft.Retry().wrap
        async def get(self, n):
            return self, n

    client = Client()
    assert await client.get(1) == (client, 1)
    assert await ft.Retry().wrap(lambda n: double(n))(2) == 4
    with pytest.raises(TypeError, match="to_thread"):
        await ft.Retry().wrap(len)("tea")


def test_a_middleware_cannot_let_the_other_kind_of_function_slip_through():
    class CallsOnly(ft.Middleware):
        async def call(self, fn, /, *args):
            return await fn(*args)

    CallsOnly().wrap(double)
    with pytest.raises(TypeError, match="CallsOnly needs a `stream` method"):
        CallsOnly().wrap(count)


@pytest.mark.parametrize(
    "build",
    [
        lambda: ft.RateLimit(rpm=0),
        lambda: ft.RateLimit(rpm="600"),
        lambda: ft.RateLimit(tpm=float("nan")),
        lambda: ft.RateLimit(burst=0),
        lambda: ft.RateLimit(key="host"),
        lambda: ft.Retry(0),
        lambda: ft.Retry(on=[ValueError]),
        lambda: ft.Timeout(),
        lambda: ft.Quota(max_cost=-1),
        lambda: ft.Quota(window=0),
        lambda: ft.Cache("x.db", ttl=-1),
    ],
)
def test_bad_settings_are_refused_by_name(build):
    with pytest.raises((ValueError, TypeError), match="`"):
        build()
