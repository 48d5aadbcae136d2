import asyncio

import pytest

import flowtea as ft
from flowtea.testing import ScriptedModel
from tests.support.clock import now
from tests.support.flows import nap


async def ticks(*gaps):
    for gap in gaps:
        yield await nap(gap)


async def test_a_slow_call_is_cancelled():
    timed = ft.Timeout(2).wrap(nap)
    assert await timed(1) == 1
    with pytest.raises(TimeoutError, match="within 2 s"):
        await timed(9)
    assert now() == 3


@pytest.mark.parametrize(
    ("settings", "gaps", "at", "words"),
    [
        ({"first": 2, "idle": 9}, [3], 2, "first item"),
        ({"first": 9, "idle": 2}, [5, 1, 3], 8, "idle for 2 s"),
        ({"seconds": 5, "idle": 3}, [2, 2, 2], 5, "over 5 s"),
    ],
)
async def test_a_stream_has_three_limits(settings, gaps, at, words):
    with pytest.raises(TimeoutError, match=words):
        _ = [item async for item in ft.Timeout(**settings).wrap(ticks)(*gaps)]
    assert now() == at


async def test_the_readers_time_never_counts():
    stream = ft.Timeout(4, first=2, idle=2).wrap(ticks)(1, 1, 1)
    assert [await asyncio.sleep(100, item) async for item in stream] == [1, 1, 1]


async def test_the_functions_own_timeout_is_left_as_it_is():
    async def own():
        raise TimeoutError("mine")

    with pytest.raises(TimeoutError, match="mine"):
        await ft.Timeout(5).wrap(own)()


async def test_a_model_retries_a_request_that_timed_out():
    gaps = iter([100, 1])
    model = ScriptedModel(
        lambda _: asyncio.sleep(next(gaps), "ok"), middleware=[ft.Timeout(5)], max_retries=1
    )
    assert (await model.call("hi")).content == "ok"
    assert now() < 7
