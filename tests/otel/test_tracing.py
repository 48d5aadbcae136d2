import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import flowtea as ft
from flowtea import llm, otel
from flowtea.testing import ModelServer, ScriptedModel
from tests.support.workflows import loaded


async def spans_of(node, inputs, **options):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    await node.drain(inputs, on_event=otel.Tracing(provider, **options))
    return exporter.get_finished_spans()


async def look(word: str) -> str:
    await asyncio.sleep(hash(word) % 5 / 1000)
    return f"found-{word}"


def script(request):
    word = request.messages[0].text
    return "Done" if len(request.messages) > 1 else [llm.ToolCall(word, "look", {"word": word})] * 2


@pytest.mark.parametrize("streams", [False, True])
async def test_each_conversation_has_its_own_tree_under_concurrency(streams):
    node = (llm.stream if streams else llm.tools)(
        ScriptedModel(script, latency=0.002), tools=[look]
    )
    spans = await spans_of(ft.each(node, 20), [f"w{n}" for n in range(20)], content=True)
    by_id, traces = {span.context.span_id: span for span in spans}, {}
    for span in spans:
        if span.name == "chat scripted":
            word = json.loads(span.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"]
            assert by_id[span.parent.span_id].name == "ask"
        elif span.name == "execute_tool look":
            word = span.attributes["gen_ai.tool.call.id"]
            assert span.attributes["gen_ai.tool.call.result"] == f"found-{word}"
            assert by_id[span.parent.span_id].name == "tool"
        else:
            continue
        traces.setdefault(span.context.trace_id, []).append(word)
    assert sorted(traces.values()) == sorted([f"w{n}"] * 4 for n in range(20))


async def test_attributes_follow_the_conventions_and_hold_no_content_by_default():
    with ModelServer(script, faults=[500]) as server:
        model = server.model(max_tokens=9, middleware=[ft.Retry(delay=0)])
        spans = await spans_of(llm.stream(model, tools=[look]), ["private"])
        [embedding] = [
            s for s in await spans_of(llm.embed(model), ["a"]) if s.kind.name == "CLIENT"
        ]
    chat = next(span for span in spans if span.name == "chat scripted")
    expected = {"operation.name": "chat", "provider.name": "openai", "request.max_tokens": 9}
    expected |= {"usage.output_tokens": 2, "response.finish_reasons": ("tool_calls",)}
    assert {name: chat.attributes[f"gen_ai.{name}"] for name in expected} == expected
    assert (chat.kind.name, chat.attributes["server.address"]) == ("CLIENT", "127.0.0.1")
    assert chat.attributes["gen_ai.response.time_to_first_chunk"] > 0
    assert [event.name for span in spans for event in span.events] == ["retry"]
    assert embedding.attributes["gen_ai.embeddings.dimension.count"] == 256
    said = [{**span.attributes, "gen_ai.tool.call.id": ""} for span in spans]
    assert "private" not in str(said)


async def test_a_failure_marks_its_spans_and_a_stream_left_early_ends_its_own():
    broken = ft.attempt(llm.call(ScriptedModel(llm.RequestError("private"))))
    failed = [span for span in await spans_of(broken, ["a"]) if not span.status.is_ok]
    assert [span.name for span in failed] == ["chat scripted", "llm.call"]
    assert (failed[0].attributes["error.type"], failed[0].status.description) == (
        "RequestError",
        None,
    )
    early = await spans_of(llm.stream(ScriptedModel(token_delay=9)) | ft.take(1), ["a b"])
    assert [(s.name, s.status.is_ok) for s in early] == [
        ("chat scripted", True),
        ("llm.stream", True),
    ]


async def test_a_workflows_secret_is_in_no_span(folder):
    text = '{uses: llm.stream, with: {prompt: "Key {{ secrets.KEY }}"}}'
    flow = loaded(text, models=ScriptedModel(), secrets={"KEY": "hunter2"})
    said = "".join(span.to_json() for span in await spans_of(flow, [{}], content=True))
    assert ("Key ***" in said, "hunter2" in said) == (True, False)
