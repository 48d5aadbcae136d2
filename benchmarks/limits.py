"""A thousand callers against a server that enforces requests and tokens per minute."""

import asyncio
import itertools
import random
from time import perf_counter

import flowtea as ft
from flowtea import llm
from flowtea.testing import ModelServer

from .measure import Row, in_fresh_process

RPM, TPM = 12_000, 1_500_000
REQUESTS, CALLERS = 4000, 1000
PROMPT, MAX_TOKENS = "Say some words. " * 10, 200
PROMPT_TOKENS = 31
MESSAGES = [{"role": "user", "content": PROMPT}]


def with_flowtea(url, figures):
    limits = [] if figures is None else [ft.RateLimit(**figures)]
    model = llm.model("openai:m", api_base=url, middleware=limits, max_tokens=MAX_TOKENS)

    async def ask():
        return (await model.call(PROMPT)).usage.total_tokens

    return asyncio.run(by_callers(ask, llm.ModelError))


def with_sdk(url, limited):
    import openai
    from aiolimiter import AsyncLimiter

    async def work():
        async def ask():
            if "requests" in limited:
                await requests.acquire()
            if "tokens" in limited:  # it cannot settle afterwards, so it reserves the most
                await tokens.acquire(PROMPT_TOKENS + MAX_TOKENS)
            create = client.chat.completions.create
            answer = await create(model="m", messages=MESSAGES, max_tokens=MAX_TOKENS)
            return answer.usage.total_tokens

        requests, tokens = AsyncLimiter(RPM / 60, 1), AsyncLimiter(TPM / 60, 1)
        http = openai.DefaultAioHttpClient()
        async with openai.AsyncOpenAI(base_url=url, api_key="key", http_client=http) as client:
            return await by_callers(ask, openai.APIError)

    return asyncio.run(work())


async def by_callers(ask, failure):
    pending, sizes = iter(range(REQUESTS)), []

    async def caller():
        for _ in pending:
            try:
                size = await ask()
            except failure:
                continue
            sizes.append(size)

    began = perf_counter()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return sizes, perf_counter() - began


def trial(client, setting, troubled):
    """The shares of the allowed throughput used and of requests refused, and the number lost."""
    rng, answered = random.Random(1), itertools.count(1)

    def reply(request):
        if troubled and next(answered) == REQUESTS // 2:
            server.rpm, server.tpm = RPM / 2, TPM / 2
        return " word" * rng.randint(10, MAX_TOKENS)

    faults = (500 if troubled and rng.random() < 0.1 else None for _ in itertools.count())
    with ModelServer(reply, latency=0.1, rpm=RPM, tpm=TPM, faults=faults) as server:
        sizes, seconds = in_fresh_process(client, server.url, setting)
    needed = 60 * max(len(sizes) / RPM, sum(sizes) / TPM)
    return needed / seconds, server.refused / len(server.requests), REQUESTS - len(sizes)


def describe(figures, troubled):
    used, refused, lost = figures
    return f"{'' if troubled else f'{used:.1%} used, '}{refused:.1%} refused, {lost:,} lost"


def limits(rounds):
    ours = [
        ("limits given", {"rpm": RPM, "tpm": TPM}, (0.97, 0.005)),
        ("`ft.RateLimit()`", {}, (0.9, 0.03)),
        ("no limiter", None, None),
    ]
    peers = [
        ("openai SDK, aiolimiter on requests and tokens", ("requests", "tokens")),
        ("openai SDK, aiolimiter on requests", ("requests",)),
        ("openai SDK", ()),
    ]
    for troubled in (False, True):
        for (work, figures, goal), (peer, limited) in zip(ours, peers, strict=True):
            used, refused, lost = own = trial(with_flowtea, figures, troubled)
            theirs = describe(trial(with_sdk, limited, troubled), troubled)
            target, met = "none lost", not lost
            if troubled:
                work += "; failures, limit halved"
            elif goal:
                target = f"{goal[0]:.0%} used, {goal[1]:.1%} refused"
                met = met and used >= goal[0] and refused < goal[1]
            yield Row(work, describe(own, troubled), f"{peer}: {theirs}", "", target, met)


BENCHMARKS = {"limits": limits}
