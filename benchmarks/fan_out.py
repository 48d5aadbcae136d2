"""A thousand requests in flight, against a loopback server in a process of its own."""

import asyncio
import resource

import aiohttp
import orjson

import flowtea as ft
from flowtea import llm

from . import server
from .measure import apart, race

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


async def read_whole(response):
    return orjson.loads(await response.read())["choices"][0]["message"]["content"].count(" ")


async def read_stream(response):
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


def with_aiohttp(url, size, streamed):
    async def work():
        async def request():
            body = orjson.dumps({"model": "m", "messages": MESSAGES, "stream": streamed})
            async with session.post(f"{url}/chat/completions", data=body) as response:
                response.raise_for_status()
                return await (read_stream if streamed else read_whole)(response)

        headers = {"authorization": "Bearer key", "content-type": "application/json"}
        connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            return await by_hand(size, request)

    return work


def with_sdk(url, size, streamed):
    import openai

    async def work():
        async def request():
            create = client.chat.completions.create
            answer = await create(model="m", messages=MESSAGES, stream=streamed)
            if not streamed:
                return answer.choices[0].message.content.count(" ")
            words = 0
            async for chunk in answer:
                if chunk.choices and chunk.choices[0].delta.content:
                    words += 1
            return words

        http = openai.DefaultAioHttpClient()
        async with openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http) as client:
            return await by_hand(size, request)

    return work


def priced(url, **settings):
    """A model with a list price, so that working out each reply's cost is measured too."""
    return llm.model("openai:gpt-4.1-mini", api_base=url, api_key="key", **settings)


def calling(url, size, guarded=None):
    """`guarded` is True for a limiter with retries, False for neither, None for the defaults."""
    limits = [ft.RateLimit(rpm=1e9, tpm=1e12, burst=IN_FLIGHT)] if guarded else []
    model = priced(url, middleware=limits, max_retries=0 if guarded is False else None)

    async def work():
        words = 0
        async with llm.call(model, concurrency=IN_FLIGHT).open([MESSAGES] * size) as run:
            async for reply in run:
                words += reply.content.count(" ")
        assert words == size * server.CHUNKS
        return size

    return work


def streaming(url, size):
    model = priced(url)

    async def work():
        words = 0
        flow = ft.tagged(llm.stream(model) | llm.text, concurrency=IN_FLIGHT)
        async with flow.open([MESSAGES] * size) as run:
            async for _ in run:
                words += 1
        assert words == size * server.CHUNKS
        return size

    return work


def calls(rounds, size=15_000):
    with server.running() as url:
        peers = {
            "aiohttp by hand": (apart(with_aiohttp, url, size, False), 0.7),
            "openai SDK": (apart(with_sdk, url, size // 3, False), 3.5),
        }
        yield from race("`llm.call`, 1,000 in flight", rounds, apart(calling, url, size), peers)


def streams(rounds, size=6000):
    with server.running() as url:
        peers = {
            "aiohttp by hand": (apart(with_aiohttp, url, size, True), 0.55),
            "openai SDK": (apart(with_sdk, url, size // 3, True), 3.5),
        }
        yield from race("1,000 streams of 100 chunks", rounds, apart(streaming, url, size), peers)


def guarded(rounds, size=15_000):
    with server.running() as url:
        peers = {"with neither": (apart(calling, url, size, False), 0.9)}
        work = "`llm.call` with a limiter and retries"
        yield from race(work, rounds, apart(calling, url, size, True), peers)


BENCHMARKS = {"calls": calls, "streams": streams, "guarded": guarded}
