import asyncio

import pytest

import flowtea as ft
from tests.support.clock import now
from tests.support.flows import Endless, delay, no_task_left, relay, timeline


def loop(body, until, *, max_laps=1000, keep_exhausted=False, **limits):
    g = ft.Graph(object, **limits)
    again = g.feedback(object, max_laps=max_laps)
    done, more = (g.merge(g.input, again) | body).split(until)
    again.connect(more)
    return g.output(g.merge(done, again.exhausted) if keep_exhausted else done)


decrement = ft.map(lambda n: n - 1)


def zero(n):
    return n == 0


async def test_a_paginating_loop_ends():
    async def fetch(page):
        await asyncio.sleep(1)
        return {"rows": [page * 10, page * 10 + 1], "next": page + 1 if page < 2 else None}

    g = ft.Graph(int)
    again = g.feedback(int)
    rows, cursors = g.merge(g.input, again).map(fetch).tee(2)
    again.connect(cursors.map(lambda page: page["next"]).filter(bool))
    flow = g.output(rows | ft.flat_map(lambda page: page["rows"]))
    assert await flow.collect([0]) == [0, 1, 10, 11, 20, 21]
    assert await flow.collect([]) == []


@pytest.mark.parametrize(
    "nothing",
    [ft.filter(lambda _: False), ft.flat_map(lambda _: []), ft.each(ft.take(0))],
    ids=repr,
)
async def test_a_node_in_a_loop_may_yield_nothing(nothing):
    assert await loop(nothing, zero, max_in_flight=1).collect(range(100)) == []


async def test_a_loop_yields_in_completion_order_and_each_restores_input_order():
    async def lap(state):
        await asyncio.sleep(1)
        return state[0], state[1] - 1

    flow = loop(ft.map(lap, concurrency=9, ordered=False), lambda state: state[1] == 0)
    inputs = [("slow", 3), ("fast", 1)]
    assert await timeline(flow, inputs) == [(("fast", 0), 1), (("slow", 0), 3)]
    assert await ft.each(flow, concurrency=2).collect(inputs) == [("slow", 0), ("fast", 0)]


async def test_an_item_and_its_descendants_keep_one_permit():
    alive, most = {}, 0

    async def branch(state):
        nonlocal most
        root, depth = state
        alive[root] = alive.get(root, 1) + (1 if depth else -1)
        most = max(most, sum(count > 0 for count in alive.values()))
        await asyncio.sleep(1)
        return [(root, depth - 1)] * (2 if depth else 1)

    flow = loop(ft.flat_map(branch, concurrency=99), lambda s: s[1] < 0, max_in_flight=3)
    assert len(await flow.collect((root, 3) for root in range(10))) == 80
    assert most == 3


async def test_fed_back_items_go_before_new_ones():
    flow = loop(ft.map(delay(1)) | decrement, zero)
    (_, first), *_ = await timeline(flow, [5] * 50)
    # Behind all the new items, the first would need 201 seconds.
    assert first <= 25


async def test_laps_are_counted_for_each_item():
    flow = loop(decrement, zero, max_laps=3, keep_exhausted=True)
    assert sorted(await flow.collect([4] * 50 + [5, 9])) == [0] * 50 + [1, 5]


async def test_too_many_laps_raise_when_nothing_takes_the_exhausted():
    with no_task_left(), pytest.raises(ft.LapLimitError, match=r"max_laps=3.*`exhausted`"):
        await loop(decrement, zero, max_laps=3).collect([5])


async def test_a_loop_that_multiplies_raises_past_max_pending():
    flow = loop(ft.flat_map(lambda n: [n, n]), zero, max_in_flight=10, max_pending=500)
    with no_task_left(), pytest.raises(ft.FlowError, match="max_pending=500"):
        await flow.collect([1])


async def test_feeding_back_never_blocks():
    body = ft.buffer(1) | ft.flat_map(lambda n: [n - 1] * 40) | ft.buffer(1)
    assert await loop(body, zero).collect([2, 2]) == [0] * 3200


async def test_a_slow_reader_slows_a_loop_and_its_input():
    source = Endless()
    async with (ft.map(lambda _: 3) | loop(decrement, zero, max_in_flight=5)).open(source) as run:
        await anext(run)
        await asyncio.sleep(10)
    assert source.read < 280


async def test_take_stops_an_endless_loop():
    g = ft.Graph(int)
    again = g.feedback(int, max_laps=None)
    out, back = g.merge(g.input, again).map(lambda n: n + 1).tee(2)
    again.connect(back)
    with no_task_left():
        assert await g.output(out | ft.take(2000)).collect([0]) == list(range(1, 2001))


async def test_a_loop_inside_a_loop():
    inner = loop(ft.map(delay(1)).map(lambda n: n - 1), lambda n: n % 3 == 0, max_in_flight=1)
    assert await loop(inner, zero, max_in_flight=2).collect([9, 7, 2]) == [0, 0, 0]
    assert now() == 18


async def test_two_feedback_edges_share_a_loop_and_count_their_own_laps():
    g = ft.Graph(str, max_in_flight=1)
    retry, escalate = g.feedback(str, max_laps=2), g.feedback(str, max_laps=1)
    retry.connect(g.merge(g.input, retry, escalate).map(lambda trail: trail + "."))
    escalate.connect(retry.exhausted.map(lambda trail: trail + "!"))
    assert await g.output(escalate.exhausted).collect(["a", "b"]) == ["a...!.!", "b...!.!"]


def nested_zip():
    g = ft.Graph(object)
    return g.output(g.zip(*g.input.tee(2)))


@pytest.mark.parametrize(
    ("part", "name"),
    [(ft.batch(1), "batch"), (ft.take(1), "take"), (relay, "relay"), (nested_zip(), "zip")],
)
def test_a_whole_stream_node_is_refused_on_a_cycle_and_works_inside_each(part, name):
    with pytest.raises(ft.WiringError, match=rf"`{name}.*whole stream.*ft\.each"):
        loop(ft.map(str) | (ft.map(str) | part), bool)
    assert len(ft.run(loop(ft.each(part), bool), [1, 2])) == 2


def test_a_feedback_edge_must_be_connected_once_and_make_a_loop():
    g = ft.Graph(int)
    again = g.feedback(int)
    a, b = g.input.tee(2)
    merged = g.merge(a, again)
    with pytest.raises(ft.WiringError, match="never connected"):
        g.output(g.merge(merged, b))

    g = ft.Graph(int)
    again = g.feedback(int)
    again.connect(g.input)
    with pytest.raises(ft.WiringError, match="connected already"):
        again.connect(again)
    with pytest.raises(ft.WiringError, match="makes no loop"):
        g.output(again)


def test_a_cycle_that_no_feedback_edge_counts_is_refused():
    g = ft.Graph(int)
    again = g.feedback(int)
    again.connect(g.merge(g.input, again.exhausted))
    with pytest.raises(ft.WiringError, match="has no feedback edge"):
        g.output(again)


def test_a_loop_needs_a_way_in_and_a_way_out():
    g = ft.Graph(int)
    again = g.feedback(int)
    a, b = g.input.tee(2)
    again.connect(g.merge(a, again))
    with pytest.raises(ft.WiringError, match="can reach the output"):
        g.output(b)

    g = ft.Graph(int)
    again = g.feedback(int)
    again.connect(again)
    with pytest.raises(ft.WiringError, match="nothing from the input reaches"):
        g.output(g.merge(g.input, again.exhausted))
