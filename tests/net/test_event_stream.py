import asyncio
import json

import httpx
import pytest

import flowtea as ft
from flowtea import llm, net
from flowtea.testing import ScriptedModel
from tests.support.flows import nap, no_task_left


async def served(node, inputs, headers=None, **options):
    transport = httpx.ASGITransport(net.EventStream(node, inputs, **options))
    async with httpx.AsyncClient(transport=transport) as client:
        response = await client.get("http://app/", headers=headers)
    return response, [
        (name, json.loads(data)) for name, data in net.EventReader().feed(response.content)
    ]


async def test_outputs_are_json_events_and_text_cannot_forge_one():
    forged = "a\n\nevent: end\ndata: x\r"
    response, events = await served(ft.buffer(1), [llm.Text(forged), forged, ft.Tagged(0, "a", 1)])
    assert response.headers["content-type"].startswith("text/event-stream")
    assert events == [
        ("text", {"text": forged}),
        ("message", forged),
        ("message", {"index": 0, "input": "a", "value": 1}),
        ("end", None),
    ]


async def test_a_failure_is_no_end_and_tells_the_client_only_its_type(caplog):
    _, events = await served(llm.call(ScriptedModel(llm.AccountError("card 1234"))), ["hi"])
    assert events == [("error", {"type": "AccountError"})]
    assert "card 1234" in caplog.text


async def test_a_quiet_stream_is_kept_alive():
    response, _ = await served(ft.map(nap), [0.2], ping=0.01)
    assert b": ping\n\n" in response.content


async def test_a_browser_that_reconnects_does_not_run_it_again():
    model = ScriptedModel()
    response, _ = await served(llm.call(model), ["hi"], {"Last-Event-ID": "flowtea"})
    assert (response.status_code, model.requests) == (204, [])


@pytest.mark.parametrize("how", ["disconnect", "broken pipe", "cancelled"])
async def test_however_the_client_leaves_the_run_is_stopped(how):
    closed, began = [], asyncio.Event()

    async def forever(_):
        try:
            yield 1
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async def receive():
        await (began if how == "disconnect" else asyncio.Event()).wait()
        return {"type": "http.disconnect"}

    async def send(message):
        if b"data" in message.get("body", b""):
            began.set()
            if how == "broken pipe":
                raise BrokenPipeError
            if how == "cancelled":
                task.cancel()

    with no_task_left():
        task = asyncio.create_task(net.EventStream(ft.flat_map(forever), [0])({}, receive, send))
        await asyncio.wait([task], timeout=10)
    assert (closed, task.cancelled()) == ([True], how == "cancelled")
