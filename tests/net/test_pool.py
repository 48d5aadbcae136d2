import asyncio
import random

import httpx
import pytest

from flowtea.net import Transport
from flowtea.testing import ModelServer
from tests.support.programs import program
from tests.support.raw import eventually, serving


async def test_a_thousand_requests_are_on_the_wire_at_once(client):
    everyone = asyncio.Barrier(1000)

    async def handle(peer):
        await everyone.wait()
        peer.answer(b"ok")

    async with serving(handle) as server:
        responses = await asyncio.gather(*(client.get(server.url, timeout=60) for _ in range(1000)))
    assert [response.text for response in responses] == ["ok"] * 1000


async def test_cancelled_requests_leave_no_connection_open(client):
    chance = random.Random(0)

    async def impatient():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(chance.random() * 0.2):
                await client.get(server.url)

    async with serving(lambda peer: peer.begin() if chance.random() < 0.5 else None) as server:
        await asyncio.gather(*(impatient() for _ in range(300)))
        await eventually(lambda: server.open == 0)


FEW_FILES = """
    import asyncio, random, resource, sys
    import flowtea as ft
    from flowtea import llm

    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    models = [llm.model("openai:m", api_base=url) for url in sys.argv[1:]]
"""


def test_a_low_limit_on_open_files_loses_no_request_and_is_named_once():
    source = """
    async def main():
        for model in models:
            print(len(await llm.call(model, concurrency=500).collect(["hi"] * 500)))
            for file in [open(sys.executable, "rb") for _ in range(20)]:
                file.close()

    asyncio.run(main())
    """
    with ModelServer(latency=0.2) as first, ModelServer(latency=0.2) as second:
        done = program(FEW_FILES + source, first.url, second.url)
    assert done.stdout.split() == ["500", "500"]
    assert done.stderr.count("ulimit -n") == 1


def test_a_storm_of_cancellations_leaves_the_full_capacity():
    source = """
    async def main():
        stalling, counting = models
        chance = random.Random(0)
        for _ in range(5):
            calls = [asyncio.wait_for(stalling.call("hi"), chance.random() / 5) for _ in range(600)]
            await asyncio.gather(*calls, return_exceptions=True)
        await llm.call(counting, concurrency=300).drain(["hi"] * 300)

    asyncio.run(main())
    """
    with ModelServer(latency=60) as stalling, ModelServer(latency=2) as counting:
        done = program(FEW_FILES + source, stalling.url, counting.url)
    assert f"room for {counting.peak} connections" in done.stderr


@pytest.mark.parametrize(
    "running",
    [
        "asyncio.run(main()); asyncio.run(main())",
        "import uvloop; uvloop.run(main()); uvloop.run(main())",
        "import anyio; anyio.run(main); ft.run(llm.call(model), ['hi'])",
        "loop = asyncio.new_event_loop(); [loop.run_until_complete(main()) for _ in 'ab'];"
        "import warnings; warnings.filterwarnings('ignore', 'unclosed event loop')",
    ],
)
def test_nothing_needs_closing_and_the_exit_is_silent(running):
    source = f"""
        import asyncio, sys
        import flowtea as ft
        from flowtea import llm

        model = llm.model("openai:m", api_base=sys.argv[1])

        async def main():
            await model.call("hi")

        {running}
    """
    with ModelServer() as server:
        assert program(source, server.url, PYTHONDEVMODE=1).stderr == ""
    assert len(server.requests) == 2


async def test_a_response_that_is_dropped_unread_hangs_up():
    async with serving(lambda peer: peer.begin()) as server:
        await Transport().handle_async_request(httpx.Request("GET", server.url, headers={}))
        await eventually(lambda: server.connections and server.open == 0)
