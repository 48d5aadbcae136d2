import asyncio
import base64
import struct

import pytest

import flowtea as ft
from flowtea import llm
from flowtea.testing import ModelServer, ScriptedModel
from tests.support.chat import hosted, model_of


def numbered(request):
    return {"data": [{"index": n, "embedding": [0.5]} for n in range(len(request["input"]))]}


async def test_texts_share_requests_and_keep_their_order():
    texts = [f"text {n}" for n in range(1000)]
    with ModelServer(faults=[None, 503]) as server:
        embeddings = await llm.embed(server.model(), concurrency=4, dimensions=8).collect(texts)
    assert [e.text for e in embeddings] == texts
    expected = await ScriptedModel().embed(texts, dimensions=8)
    assert [e.vector for e in embeddings] == [e.vector for e in expected]
    assert len(server.requests) < 30


async def test_a_lone_text_does_not_wait_for_company():
    async def trickle():
        yield "tea"
        await asyncio.Event().wait()

    [only] = await (llm.embed(ScriptedModel()) | ft.take(1)).collect(trickle())
    assert only.text == "tea"


@pytest.mark.parametrize(
    ("base", "texts", "sizes"),
    [
        (None, ["tea"] * 3000, [2048, 952]),
        (None, ["tea " * 8000] * 60, [15] * 4),
        ("https://generativelanguage.googleapis.com/v1beta/openai", ["tea"] * 150, [100, 50]),
    ],
)
async def test_batches_stay_within_each_providers_limits(base, texts, sizes):
    model, sent = hosted("openai:e", numbered, api_base=base, temperature=0)
    assert len(await model.embed(texts)) == len(texts)
    assert [len(request.body["input"]) for request in sent] == sizes
    assert sent[0].body.keys() - {"model", "input"} == (set() if base else {"encoding_format"})


async def test_vectors_come_packed_or_plain_and_in_any_order():
    packed = base64.b64encode(struct.pack("<2f", 0.5, -2)).decode()
    body = {"data": [{"index": 1, "embedding": packed}, {"embedding": [1.0, 0.0]}]}
    async with model_of(lambda peer: peer.answer(body)) as (model, _):
        assert [e.vector for e in await model.embed(["a", "b"])] == [[1, 0], [0.5, -2]]
        with pytest.raises(llm.ServerError, match="3 texts got 2"):
            await model.embed(["a", "b", "c"])


async def test_what_cannot_be_embedded_is_refused_before_anything_is_sent():
    model = ScriptedModel()
    with pytest.raises(llm.RequestError, match="empty text"):
        await model.embed(["tea", ""])
    with pytest.raises(TypeError, match=r"\[text\]"):
        await model.embed("tea")
    with pytest.raises(llm.RequestError, match="no embeddings"):
        await llm.model("anthropic:m", api_key="key").embed(["tea"])
    assert model.requests == []
