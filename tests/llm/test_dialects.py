"""The ways in which compatible servers differ, all read as the same reply."""

import gzip
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtea import llm
from flowtea.llm import Reasoning, Text, ToolCall, Usage
from tests.support.chat import DONE, chunks_from, completion, delta, event, model_of

HI = delta(content="Hi")
USAGE = {"prompt_tokens": 3, "completion_tokens": 1}

DIALECTS = {
    "usage after the finish": [HI, delta("stop"), {"choices": [], "usage": USAGE}, DONE],
    "no DONE": [HI, delta("stop") | {"usage": USAGE}],
    "no finish reason": [HI | {"usage": USAGE}, DONE],
    "DONE without its blank line": [HI | {"usage": USAGE}, b"data: [DONE]"],
    "null fields": [
        delta(role="assistant", content=None, refusal=None, tool_calls=None) | {"usage": None},
        HI | {"usage": USAGE, "error": None},
        DONE,
    ],
    "Azure's empty chunks": [
        {"choices": [], "id": "", "model": ""},
        HI | {"usage": USAGE},
        {"choices": [{"content_filter_results": {}}]},
        DONE,
    ],
    "Gemini's repeated usage": [HI | {"usage": USAGE}, delta("stop") | {"usage": USAGE}, DONE],
    "Groq's usage": [HI, delta("stop") | {"x_groq": {"usage": USAGE}}, DONE],
    "keep-alives": [b": PROCESSING\n\n", b"event: ping\ndata: 1\n\n", HI | {"usage": USAGE}, DONE],
}


@pytest.mark.parametrize("events", DIALECTS.values(), ids=DIALECTS)
async def test_every_dialect_gives_the_same_chunks(events):
    assert await chunks_from(*events) == [
        Text("Hi"),
        llm.Reply("Hi", usage=Usage(3, 1), model="m", id="c1"),
    ]


@pytest.mark.parametrize(
    "thought",
    [
        {"reasoning": "Hm"},
        {"reasoning_content": "Hm", "content": ""},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}]},
    ],
)
async def test_reasoning_is_kept_apart_from_the_answer(thought):
    *pieces, reply = await chunks_from(delta(**thought), HI, DONE)
    assert pieces == [Reasoning("Hm"), Text("Hi")]
    assert (reply.reasoning, reply.content) == ("Hm", "Hi")


async def test_a_refusal_is_text_with_its_own_finish_reason():
    *_, reply = await chunks_from(delta(refusal="I cannot."), delta("stop"), DONE)
    assert (reply.content, reply.finish_reason) == ("I cannot.", "refusal")


async def test_usage_has_its_details():
    details = {
        "prompt_tokens_details": {"cached_tokens": 2},
        "completion_tokens_details": {"reasoning_tokens": 1},
    }
    *_, reply = await chunks_from(HI | {"usage": USAGE | details}, DONE)
    assert reply.usage == Usage(3, 1, cached_tokens=2, reasoning_tokens=1)
    assert (reply.usage + reply.usage).total_tokens == 8


async def test_a_line_separator_in_a_token_is_text():
    assert (await chunks_from(delta(content="a\u2028b\x85c"), DONE))[0] == Text("a\u2028b\x85c")


async def test_a_stream_that_comes_whole_or_compressed_is_read_all_the_same():
    def compressed(peer):
        peer.answer(gzip.compress(event(HI) + DONE), content_encoding="gzip")

    for handle in (compressed, lambda peer: peer.answer(completion())):
        async with model_of(handle) as (model, _):
            assert await (llm.stream(model) | llm.text).collect(["hi"]) == ["Hi"]


async def test_blank_padding_before_a_whole_reply_is_ignored():
    body = b"\n\n\n" + json.dumps(completion()).encode()
    async with model_of(lambda peer: peer.answer(body)) as (model, _):
        assert (await model.call("hi")).content == "Hi"


def part(index=None, id=None, name=None, arguments=None):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}
    return delta(tool_calls=[{key: value for key, value in call.items() if value is not None}])


A, B = '{"x":1}', '{"x":2}'
TWO_CALLS = {
    "fragments": [part(0, "a", "f"), part(0, arguments=A), part(1, "b", "f"), part(1, arguments=B)],
    "interleaved": [
        *(part(0, "a", "f", A[:3]), part(1, "b", "f", B[:3])),
        *(part(0, arguments=A[3:]), part(1, arguments=B[3:])),
    ],
    "no index": [part(None, "a", "f", A[:3]), part(arguments=A[3:]), part(None, "b", "f", B)],
    "one index": [part(0, "a", "f", A), part(0, "b", "f", B)],
    "from index 1": [part(1, "a", "f", A), part(2, "b", "f", B)],
    "no ids": [part(0, "", "f", A), part(0, "", "f", B)],
    "one id": [part(0, "a", "f", A), part(1, "a", "f", B)],
    "id repeated": [part(0, "a", "f", A[:3]), part(0, "a", "", A[3:]), part(1, "b", "f", B)],
    "name repeated": [part(0, "a", "f", A[:3]), part(0, None, "f", A[3:]), part(1, "b", "f", B)],
    "cumulative": [part(0, "a", "f", A[:3]), part(0, arguments=A), part(1, "b", "f", B)],
    "objects": [part(0, "a", "f", {"x": 1}), part(1, "b", "f", {"x": 2})],
}


@pytest.mark.parametrize("events", TWO_CALLS.values(), ids=TWO_CALLS)
async def test_parallel_tool_calls_never_fuse(events):
    *calls, reply = await chunks_from(*events, delta("stop"), DONE)
    assert [(call.name, call.arguments) for call in calls] == [("f", {"x": 1}), ("f", {"x": 2})]
    assert len({call.id for call in calls} - {""}) == 2
    assert (reply.tool_calls, reply.finish_reason) == (tuple(calls), "tool_calls")


values = st.recursive(
    st.text('{}"a ', max_size=3), lambda inner: st.dictionaries(st.just("a"), inner)
)


@given(st.dictionaries(st.sampled_from("ab"), values), st.integers(1, 6))
async def test_arguments_survive_any_size_of_fragment(arguments, size):
    text = json.dumps(arguments)
    parts = [part(0, arguments=text[at : at + size]) for at in range(0, len(text), size)]
    call, _ = await chunks_from(part(0, "a", "f"), *parts, DONE)
    assert call == ToolCall("a", "f", arguments)


@pytest.mark.parametrize(
    ("arguments", "finish", "malformed"),
    [("", "tool_calls", None), ("{oops", "tool_calls", "{oops"), ("", "length", "")],
)
async def test_empty_arguments_are_none_and_broken_ones_are_marked(arguments, finish, malformed):
    call, _ = await chunks_from(part(0, "a", "f", arguments), delta(finish), DONE)
    assert call == ToolCall("a", "f", {}, malformed)


async def test_events_that_only_look_alike_are_each_read_in_full():
    def event(inside, end="null"):
        choice = f'{{"delta":{{"content":{inside}}},"finish_reason":{end}}}'
        return f'data: {{"id":"1","choices":[{choice}]}}\n\n'.encode()

    insides = ['"a"', '"b"', '"\\"c\\n"', '"d","reasoning":"e"', "null", '""', '"f"']
    *_, reply = await chunks_from(*map(event, insides), event('"g"', '"length"'))
    assert (reply.content, reply.reasoning, reply.finish_reason) == ('ab"c\ndfg', "e", "length")
