"""Guarantee: memory and paid work depend on capacities and concurrency, not on the input."""

import asyncio
import gc
import weakref

import pytest

import flowtea as ft
from tests.support.flows import Endless, delay, nap, relay


async def read_one_then_idle(flow, inputs):
    async with flow.open(inputs) as run:
        await anext(run)
        await asyncio.sleep(1000)


@pytest.mark.parametrize(
    ("flow", "most"),
    [
        (ft.map(abs), 130),
        (ft.buffer(5), 6),
        (ft.buffer(1) | relay | ft.buffer(1), 4),
        (relay | relay, 390),
        (ft.batch(10), 165),
        (ft.map(delay(1)) | ft.batch(10, timeout=0.5), 135),
    ],
    ids=repr,
)
async def test_a_slow_reader_slows_the_input(flow, most):
    source = Endless()
    await read_one_then_idle(flow, source)
    assert source.read <= most


async def test_a_buffer_lets_a_node_get_further_ahead():
    source = Endless()
    await read_one_then_idle(ft.buffer(1000), source)
    assert 1000 <= source.read <= 1001


@pytest.mark.parametrize("concurrency", [1, 4, 100])
@pytest.mark.parametrize(
    "build",
    [
        lambda fn, c: ft.map(fn, c),
        lambda fn, c: ft.map(fn, c, ordered=False),
        lambda fn, c: ft.map(fn, c) | ft.map(str),
        lambda fn, c: ft.each(ft.map(fn), c),
        lambda fn, c: ft.tagged(ft.map(fn), c),
        lambda fn, c: ft.attempt(ft.map(fn), c),
    ],
)
async def test_a_concurrent_node_starts_little_that_nobody_asked_for(build, concurrency):
    started = []

    async def paid(n):
        started.append(n)
        return await nap(1)

    await read_one_then_idle(build(paid, concurrency), Endless())
    assert concurrency <= len(started) <= 2 * concurrency + 1


async def test_an_ordered_node_keeps_pace_with_a_steady_slow_reader():
    started = []

    async def paid(n):
        started.append(n)
        await nap(1 + n % 3)
        return n

    async with ft.map(paid, concurrency=4).open(Endless()) as run:
        for n in range(200):
            assert await anext(run) == n
            await asyncio.sleep(10)
            assert len(started) - n <= 16


async def test_the_window_behind_a_stuck_item_is_bounded():
    made = 0

    async def reply(n):
        nonlocal made
        await asyncio.sleep(0 if n else 10_000)
        while True:
            made += 1
            yield n

    source = Endless()
    async with ft.flat_map(reply, concurrency=2).open(Endless()):
        await asyncio.sleep(100)
    async with ft.map(lambda n: nap(0 if n else 10_000), concurrency=2).open(source):
        await asyncio.sleep(100)
    assert made == 2 * 8192
    assert source.read == 2 * 32 + 128


class Row:
    pass


@pytest.mark.parametrize(
    "flow",
    [
        ft.map(delay(1), 8),
        ft.each(relay | ft.map(delay(1)), 8),
        ft.attempt(ft.map(lambda _: 1 / 0)),
    ],
    ids=repr,
)
async def test_finished_items_are_not_kept(flow):
    alive = weakref.WeakSet()

    def rows():
        for _ in range(3000):
            alive.add(row := Row())
            yield row

    async with flow.open(rows()) as run:
        for _ in range(2500):
            await anext(run)
        gc.collect()
        assert len(alive) < 280


async def test_a_finished_copy_of_a_loop_leaves_nothing_for_the_garbage_collector():
    g = ft.Graph(int)
    again = g.feedback(int, max_laps=2)
    more, done = g.merge(g.input, again).map(lambda n: asyncio.sleep(0, n + 1)).split(bool)
    again.connect(more)
    flow = ft.each(g.output(g.merge(done, again.exhausted)))
    gc.collect()
    gc.disable()
    try:
        await flow.drain(range(500))
        assert gc.collect() < 500
    finally:
        gc.enable()
