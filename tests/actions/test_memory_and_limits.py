import asyncio

import pytest

import flowtea as ft
from flowtea import actions, llm
from flowtea.actions import run
from flowtea.testing import ScriptedModel
from tests.support.clock import VirtualLoop, now


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": VirtualLoop}


async def test_memory():
    with actions.session():
        assert await run("memory.store", key="a", value=None) == {"stored": True, "key": "a"}
        await run("memory.store", key="b", value=[2], ttl=5)
        await run("memory.store", key="a", value=3, namespace="other")
        assert await run("memory.retrieve", key="a", default=1) == {"value": None, "found": True}
        assert await run("memory.list") == {"keys": ["a", "b"]}
        await asyncio.sleep(6)
        assert await run("memory.retrieve", key="b", default=1) == {"value": 1, "found": False}
        for there in (True, False):
            assert await run("memory.delete", key="a") == {"deleted": there}
        assert await run("memory.clear", namespace="other") == {"cleared": 1}
        await run("memory.store", key="left", value=1)
    with actions.session():
        assert await run("memory.list") == {"keys": []}


async def when():
    return {"at": now()}


def wrapped(name="ratelimit.wrap", **params):
    return run(name, **{"action": "when", "limiter": "api"} | params)


@pytest.mark.parametrize("name", ["ratelimit.wrap", "actions.ratelimit_wrap"])
@pytest.mark.parametrize(
    ("figures", "times"),
    [
        ({}, [0, 1, 2]),
        ({"rpm": 30}, [0, 2, 4]),
        ({"rpm": 1, "rps": 4}, [0, 0.25, 0.5]),
        ({"burst": 2}, [0, 0, 1]),
    ],
)
async def test_wrap_paces_the_action(name, figures, times):
    with actions.session(actions={"when": when}):
        results = await asyncio.gather(*(wrapped(name, **figures) for _ in times))
    assert [r["at"] for r in results] == pytest.approx(times)
    assert [r["_ratelimit_waited_ms"] / 1000 for r in results] == pytest.approx(times)
    assert results[0]["_ratelimit_limiter"] == "api"


async def test_the_settings_win_and_the_estimate_counts_the_queue():
    with actions.session({"rate_limiters": {"api": {"rpm": 20}}}, actions={"when": when}):
        calls = (wrapped(rps=100, timeout=4000) for _ in range(3))
        _, second, third = await asyncio.gather(*calls, return_exceptions=True)
    assert second["at"] == pytest.approx(3)
    assert isinstance(third, ft.RateLimitTimeout)
    assert str(third) == (
        "Rate limit timeout for limiter 'api': wait would exceed 4000ms (estimated 6000ms)"
    )


async def test_each_request_of_a_wrapped_tool_loop_takes_a_permit():
    model = ScriptedModel([llm.ToolCall("1", "when", {}), llm.ToolCall("2", "when", {}), "Done"])
    with actions.session(models=model, actions={"when": when}):
        result = await wrapped(action="llm.tools", args={"prompt": "Hi", "tools": ["when"]})
    assert [r["result"]["at"] for r in result["tool_results"]] == pytest.approx([0, 1])
    assert result["_ratelimit_waited_ms"] == pytest.approx(2000)


async def test_a_quota_holds_under_concurrency_rolls_and_resets():
    model = ScriptedModel("Green tea", latency=1)
    with actions.session({"quota": {"max_requests": 2, "window_ms": 10_000}}, models=model):
        calls = (run("llm.call", prompt="Hi") for _ in range(5))
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert [type(result) for result in results] == [dict] * 2 + [ft.QuotaError] * 3
        quota = (await run("quota.status"))["quota"]
        assert (quota["scope"], quota["window_ms"], quota["over_budget"]) == ("default", 1e4, True)
        assert (quota["usage"]["requests"], quota["usage"]["total_tokens"]) == (2, 6)
        assert (quota["limits"]["max_requests"], quota["remaining"]["requests"]) == (2, 0)
        assert not (await run("quota.status", scope="other"))["quota"]["over_budget"]
        await asyncio.sleep(11)
        await run("llm.call", prompt="Hi")
        assert await run("quota.reset") == {"quota": {"scope": "default", "reset": True}}
        assert (await run("quota.status"))["quota"]["remaining"]["requests"] == 2
