"""A thousand requests in flight, against a loopback server in a process of its own."""

import asyncio
import resource

import aiohttp
import orjson

import flowtea as ft
from flowtea import llm

from . import server
from .measure import race

IN_FLIGHT = 1000
MESSAGES = [{"role": "user", "content": "Say a hundred words."}]

resource.setrlimit(resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


async def by_hand(size, request):
    """A fixed set of workers, which is faster than a task for each request and a semaphore."""
    pending, words = iter(range(size)), 0

    async def worker():
        nonlocal words
        for _ in pending:
            heard = await request()
            words += heard

    await asyncio.gather(*(worker() for _ in range(IN_FLIGHT)))
    assert words == size * server.CHUNKS
    return size


def with_aiohttp(url, size, read, **fields):
    async def work():
        async def request():
            body = orjson.dumps({"model": "m", "messages": MESSAGES, **fields})
            async with session.post(f"{url}/chat/completions", data=body) as response:
                response.raise_for_status()
                return await read(response)

        headers = {"authorization": "Bearer key", "content-type": "application/json"}
        connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            return await by_hand(size, request)

    return work


def with_sdk(url, size, read, **fields):
    import openai

    async def work():
        async def request():
            create = client.chat.completions.create
            return await read(await create(model="m", messages=MESSAGES, **fields))

        http = openai.DefaultAioHttpClient()
        async with openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http) as client:
            return await by_hand(size, request)

    return work


def calling(url, size, **settings):
    async def work():
        model, words = llm.model("openai:m", api_base=url, api_key="key", **settings), 0
        async with llm.call(model, concurrency=IN_FLIGHT).open([MESSAGES] * size) as run:
            async for reply in run:
                words += reply.content.count(" ")
        assert words == size * server.CHUNKS
        return size

    return work


def streaming(url, size):
    async def work():
        model, words = llm.model("openai:m", api_base=url, api_key="key"), 0
        flow = ft.tagged(llm.stream(model) | llm.text, concurrency=IN_FLIGHT)
        async with flow.open([MESSAGES] * size) as run:
            async for _ in run:
                words += 1
        assert words == size * server.CHUNKS
        return size

    return work


def calls(rounds, size=15_000):
    async def read(response):
        return orjson.loads(await response.read())["choices"][0]["message"]["content"].count(" ")

    async def read_sdk(completion):
        return completion.choices[0].message.content.count(" ")

    with server.running() as url:
        peers = {
            "aiohttp by hand": (with_aiohttp(url, size, read), 0.7),
            "openai SDK": (with_sdk(url, size // 3, read_sdk), 3.5),
        }
        yield from race("`llm.call`, 1,000 in flight", rounds, calling(url, size), peers)


def streams(rounds, size=5000):
    async def read(response):
        # Splitting whole reads is much faster than aiohttp's own iteration over lines.
        words, rest = 0, b""
        async for data in response.content.iter_any():
            *events, rest = (rest + data).split(b"\n\n")
            for event in events:
                if event != b"data: [DONE]":
                    choices = orjson.loads(event[6:])["choices"]
                    if choices and choices[0]["delta"].get("content"):
                        words += 1
        return words

    async def read_sdk(chunks):
        words = 0
        async for chunk in chunks:
            if chunk.choices and chunk.choices[0].delta.content:
                words += 1
        return words

    with server.running() as url:
        peers = {
            "aiohttp by hand": (with_aiohttp(url, size, read, stream=True), 0.55),
            "openai SDK": (with_sdk(url, size * 2 // 5, read_sdk, stream=True), 3.5),
        }
        yield from race("1,000 streams of 100 chunks", rounds, streaming(url, size), peers)


BENCHMARKS = {"calls": calls, "streams": streams}
