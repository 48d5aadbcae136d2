"""Chat Completions responses, written out by hand."""

import json
from contextlib import asynccontextmanager

import httpx

from flowtea import llm

from .raw import serving

DONE = b"data: [DONE]\n\n"


def delta(finish=None, **fields):
    return {"id": "c1", "model": "m", "choices": [{"delta": fields, "finish_reason": finish}]}


def event(data):
    if isinstance(data, bytes):
        return data
    return f"data: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def completion(content="Hi", finish="stop", **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": 3, "completion_tokens": 1}
    return {"id": "c1", "model": "m", "choices": [choice], "usage": usage}


def streaming(*events):
    def handle(peer):
        peer.begin(content_type="text/event-stream")
        for data in events:
            peer.chunk(event(data))
        peer.end()

    return handle


@asynccontextmanager
async def model_of(handle, spec="openai:m", **settings):
    async with serving(handle) as server:
        yield llm.model(spec, api_base=f"{server.url}/v1", **{"max_retries": 0} | settings), server


async def chunks_from(*events):
    async with model_of(streaming(*events)) as (model, _):
        return await llm.stream(model).collect(["hi"])


def hosted(spec, answer=lambda body: completion(), **settings):
    """A model at its provider's real address, whose requests never leave the process."""
    sent = []

    def handle(request):
        request.body = json.loads(request.content)
        sent.append(request)
        return httpx.Response(200, json=answer(request.body))

    client = httpx.AsyncClient(transport=httpx.MockTransport(handle))
    return llm.model(spec, **{"api_key": "key", "client": client} | settings), sent
