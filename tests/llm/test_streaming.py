import asyncio
from collections import defaultdict

import pytest

import flowtea as ft
from flowtea import llm
from flowtea.testing import ModelServer, ScriptedModel
from tests.support.chat import DONE, delta, event, model_of
from tests.support.raw import eventually


async def test_a_token_arrives_before_the_next_one_exists():
    seen = asyncio.Event()

    async def handle(peer):
        peer.begin()
        for token in "abc":
            peer.chunk(event(delta(content=token)))
            await seen.wait()
            seen.clear()
        peer.chunk(DONE)
        peer.end()

    tokens = []
    async with model_of(handle) as (model, _), (llm.stream(model) | llm.text).open(["hi"]) as run:
        async for token in run:
            tokens.append(token)
            seen.set()
    assert tokens == ["a", "b", "c"]


async def test_a_thousand_streams_run_at_once_and_never_mix():
    everyone = asyncio.Barrier(1000)

    async def script(request):
        await everyone.wait()
        return f"It is {request.messages[0].text} now. Yes, {request.messages[0].text} it is."

    heard = defaultdict(list)
    with ModelServer(script, token_delay=0.001) as server:
        speak = ft.tagged(
            llm.stream(server.model(max_retries=0)) | llm.text | llm.sentences, concurrency=1000
        )
        for _, prompt, sentence in await speak.collect(map(str, range(1000))):
            heard[int(prompt)].append(sentence)
    assert server.peak == 1000
    assert heard == {n: [f"It is {n} now.", f"Yes, {n} it is."] for n in range(1000)}


async def test_concurrent_replies_keep_the_prompts_order():
    async def script(request):
        await asyncio.sleep((10 - len(request.messages[0].text)) / 100)
        return request.messages[0].text

    prompts = ["x" * size for size in range(1, 10)]
    with ModelServer(script) as server:
        model = server.model(max_retries=0)
        assert [r.content for r in await llm.call(model, concurrency=9).collect(prompts)] == prompts
        assert await (llm.stream(model, concurrency=9) | llm.text).collect(prompts) == prompts


@pytest.mark.parametrize("way", ["break", "take", "timeout", "error"])
async def test_leaving_a_run_hangs_up_on_the_server(way):
    with ModelServer("word " * 10, token_delay=60) as server:
        flow, count = ft.tagged(llm.stream(server.model(max_retries=0)), concurrency=20), 0
        flow = flow | ft.take(20) if way == "take" else flow
        try:
            async with asyncio.timeout(None) as deadline, flow.open(["hi"] * 100) as run:
                async for _ in run:
                    if (count := count + 1) < 20:
                        continue
                    if way == "break":
                        break
                    if way == "error":
                        raise KeyError
                    if way == "timeout":
                        deadline.reschedule(0)
        except (KeyError, TimeoutError):
            pass
        await eventually(lambda: server.abandoned == 20)
    assert len(server.requests) == 20


async def test_a_body_that_ends_after_done_keeps_its_connection():
    async def handle(peer):
        peer.begin()
        peer.chunk(event(delta(content="Hi")) + DONE)
        await asyncio.sleep(0.01)
        peer.end()

    async with model_of(handle) as (model, server):
        await llm.stream(model).drain(["hi"] * 5)
    assert server.connections == 1


async def test_a_body_that_never_ends_after_done_does_not_hang():
    def handle(peer):
        peer.begin()
        peer.chunk(event(delta(content="Hi")) + DONE)

    async with model_of(handle) as (model, server):
        assert await (llm.stream(model) | llm.text).collect(["hi"]) == ["Hi"]
        await eventually(lambda: server.open == 0)


async def test_an_observer_sees_tokens_tool_calls_and_replies():
    call, events = llm.ToolCall("1", "f"), []
    model = ScriptedModel(llm.Reply("Let me", (call,), reasoning="Hm"))
    await llm.stream(model).drain(["hi"], on_event=events.append)
    kinds = ["start", "request", "reasoning", "token", "token", "tool_call", "reply"]
    kinds += "response", "end"
    assert [(e.node, e.kind) for e in events] == [("llm.stream", kind) for kind in kinds]
    assert [e.data["text"] for e in events if e.kind == "token"] == ["Let", " me"]


async def test_stats_name_each_node_once():
    async with (llm.stream(ScriptedModel("A b. C.")) | llm.text | llm.sentences).open(["x"]) as run:
        assert [sentence async for sentence in run] == ["A b.", "C."]
    items = {name: stats.items for name, stats in run.stats().items()}
    assert items == {"input": 1, "llm.stream": 4, "llm.text": 3, "llm.sentences": 2}


def test_a_missing_text_node_is_caught_at_wiring():
    with pytest.raises(ft.WiringError, match=r"`llm.stream`.*Text.*`llm.sentences`.*str"):
        llm.stream(ScriptedModel()) | llm.sentences
    with pytest.raises(ft.WiringError, match=r"`llm.call`.*Reply.*`llm.sentences`"):
        llm.call(ScriptedModel()) | llm.sentences
