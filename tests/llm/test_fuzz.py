"""Whatever a server sends, the caller gets a sound reply or a `ModelError`."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowtea import llm
from tests.support.chat import DONE, completion, delta, event

CALL = {"index": 0, "id": "1", "function": {"name": "f", "arguments": '{"a": 1}'}}
USAGE = {"prompt_tokens": 1, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 1}}
COUNTS = {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 1}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
SOUND = {
    ("openai", False): [completion(tool_calls=[CALL], reasoning="Hm") | {"usage": USAGE}],
    ("openai", True): [
        *(delta(content=text) for text in "abc"),
        delta(tool_calls=[CALL], reasoning="Hm"),
        delta("stop") | {"usage": USAGE},
    ],
    ("anthropic", False): [
        {"id": "1", "model": "m", "stop_reason": "end_turn", "usage": COUNTS}
        | {"content": [{"type": "text", "text": "a"}, USE]}
    ],
    ("anthropic", True): [
        {"type": "message_start", "message": {"id": "1", "model": "m", "usage": COUNTS}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
        {"type": "content_block_start", "index": 1, "content_block": USE},
        {"type": "content_block_delta", "index": 1}
        | {"delta": {"type": "input_json_delta", "partial_json": "{}"}},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": COUNTS},
        {"type": "message_stop"},
    ],
}
ODD = st.sampled_from([None, True, -1, 1.5, "", "x", '"', [], [1], ["x"], {}, {"a": 1}, [{}]])


def damaged(value, data):
    """With one part, at any depth, replaced or left out."""
    if not (isinstance(value, dict | list) and value and data.draw(st.integers(0, 9))):
        return data.draw(ODD)
    key = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value)))))
    copy = value.copy()
    if data.draw(st.integers(0, 9)):
        copy[key] = damaged(value[key], data)
    else:
        del copy[key]
    return copy


@pytest.mark.parametrize(("wire", "streams"), SOUND)
@settings(max_examples=400)
@given(data=st.data())
async def test_a_damaged_response(wire, streams, data):
    parts = list(SOUND[wire, streams])
    for position in data.draw(st.lists(st.integers(0, len(parts) - 1), min_size=1, max_size=2)):
        parts[position] = damaged(parts[position], data)
    ending = DONE * (wire == "openai")
    body = b"".join(map(event, parts)) + ending if streams else json.dumps(parts[0]).encode()
    client = httpx.AsyncClient(
        transport=httpx.MockTransport(lambda _: httpx.Response(200, content=body))
    )
    model = llm.model(f"{wire}:m", api_key="k", client=client, max_retries=0, price=llm.Price(1, 1))
    try:
        *chunks, reply = await (llm.stream if streams else llm.call)(model).collect(["Hi"])
    except llm.ModelError:
        return
    texts = [reply.content, reply.reasoning, *(c.text for c in chunks if hasattr(c, "text"))]
    texts += [text for call in reply.tool_calls for text in (call.id, call.name)]
    assert {*map(type, texts), *map(type, (reply.finish_reason, reply.id, reply.model))} == {str}
    assert all(type(call.arguments) is dict for call in reply.tool_calls)
    assert (reply.usage + reply.usage).total_tokens >= 0
