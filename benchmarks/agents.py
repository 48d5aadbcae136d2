"""Agents that call a tool in each of three rounds and then answer, a thousand at a time."""

import asyncio
import re
from pathlib import Path

import orjson

from . import server
from .measure import Row, apart, compared, in_fresh_process, in_turns, rate

IN_FLIGHT = 1000
QUESTION = "What is the weather in Paris?"


async def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}."


async def by_workers(size, agent):
    pending = iter(range(size))

    async def worker():
        for _ in pending:
            assert await agent() == server.ROUNDS

    await asyncio.gather(*(worker() for _ in range(IN_FLIGHT)))
    return size


def with_flowtea(url, size, ordered):
    from flowtea import llm

    model = llm.model("openai:gpt-4.1-mini", api_base=url, api_key="key")
    agent = llm.tools(model, [get_weather], concurrency=IN_FLIGHT, ordered=ordered)

    async def work():
        async with agent.open([QUESTION] * size) as runs:
            async for run in runs:
                assert sum(not result.error for result in run.tool_results) == server.ROUNDS
        return size

    return work


def with_aiohttp(url, size):
    import aiohttp

    parameters = {"type": "object", "properties": {"city": {"type": "string"}}}
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": parameters}}]

    async def work():
        async def agent():
            messages, rounds = [{"role": "user", "content": QUESTION}], 0
            while True:
                body = orjson.dumps({"model": "m", "messages": messages, "tools": tools})
                async with session.post(f"{url}/chat/completions", data=body) as response:
                    response.raise_for_status()
                    message = orjson.loads(await response.read())["choices"][0]["message"]
                if not message.get("tool_calls"):
                    return rounds
                messages.append(message)
                for call in message["tool_calls"]:
                    result = await get_weather(**orjson.loads(call["function"]["arguments"]))
                    messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
                rounds += 1

        headers = {"authorization": "Bearer key", "content-type": "application/json"}
        connector = aiohttp.TCPConnector(limit=IN_FLIGHT)
        async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
            return await by_workers(size, agent)

    return work


def with_langgraph(url, size):
    import warnings

    import openai
    from langchain_openai import ChatOpenAI
    from langgraph.prebuilt import create_react_agent

    warnings.simplefilter("ignore")  # of the prebuilt agent's move to another package

    async def work():
        async def agent():
            state = await graph.ainvoke({"messages": [("user", QUESTION)]})
            return sum(message.type == "tool" for message in state["messages"])

        async with openai.DefaultAioHttpClient() as http:
            model = ChatOpenAI(model="m", base_url=url, api_key="key", http_async_client=http)
            graph = create_react_agent(model, [get_weather])
            return await by_workers(size, agent)

    return work


def peak_memory(url, size):
    rate(with_flowtea(url, size, ordered=True))
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def agents(rounds, size=10_000):
    with server.running() as url:
        peers = {"aiohttp by hand": 0.5, "LangGraph's prebuilt agent": 15}
        *ours, by_hand, langgraph = in_turns(
            min(rounds, 3),
            *(apart(with_flowtea, url, size, ordered) for ordered in (True, False)),
            apart(with_aiohttp, url, size),
            apart(with_langgraph, url, IN_FLIGHT),
        )
        work = "10,000 three-round agents"
        for own, order in zip(ours, ("in order", "as they end, like the peers"), strict=True):
            yield from compared(f"{work}, {order}", own, peers, [by_hand, langgraph])
        peak = in_fresh_process(peak_memory, url, size)
        yield Row(f"{work}, peak memory", "", "", f"{peak:.0f} MB", "< 150 MB", peak < 150)


BENCHMARKS = {"agents": agents}
