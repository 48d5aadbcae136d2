"""Send 10,000 requests, 500 at a time, and keep going when some of them fail.

The server is a stand-in on loopback that refuses one request in a thousand. For a real one, use
`llm.model("openai:gpt-4.1-mini")` in place of `server.model()`.
"""

import asyncio
import time

import flowtea as ft
from flowtea import llm
from flowtea.testing import ModelServer

REQUESTS = 10_000


def answer(request: llm.Request) -> str | Exception:
    if request.messages[-1].text.endswith("999"):
        return llm.RequestError("This review breaks the content policy.")
    return "positive"


def to_prompt(number: int) -> str:
    return f"Classify review {number}"


async def main(model: llm.Model) -> None:
    classify = ft.attempt(ft.map(to_prompt) | llm.call(model), concurrency=500)
    answered, usage, began = 0, llm.Usage(), time.perf_counter()

    async with classify.open(range(REQUESTS)) as run:
        async for outcome in run:
            if outcome.ok:
                answered += 1
                usage += outcome.outputs[0].usage
            else:
                print(f"review {outcome.input}: {outcome.error}")

    seconds = time.perf_counter() - began
    print(f"{answered:,} of {REQUESTS:,} answered, {seconds:.1f} s, {usage.total_tokens:,} tokens")


if __name__ == "__main__":
    with ModelServer(answer, latency=0.05) as server:
        asyncio.run(main(server.model()))
