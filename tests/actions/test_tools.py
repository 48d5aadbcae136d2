import asyncio

import pytest

from flowtea import actions
from flowtea.actions import ActionError, run
from flowtea.llm import ToolCall
from flowtea.testing import ScriptedModel

SHORT = {
    "name": "steep",
    "description": "How long to steep",
    "parameters": {"tea": {"type": "string", "required": True}},
    "action": "tea.steep",
}
OPENAI = {
    "type": "function",
    "function": {
        "name": "steep",
        "parameters": {"type": "object", "properties": {"tea": {"type": "string"}}},
    },
    "action": "tea.steep",
}
CALL = ToolCall("c1", "steep", {"tea": "green"})


async def steep(tea: str):
    """Minutes to steep a tea."""
    return {"minutes": len(tea)}


def scripted(script):
    return actions.session(models=ScriptedModel(script), actions={"tea.steep": steep})


@pytest.mark.parametrize("tool", [SHORT, OPENAI])
async def test_a_tool_really_runs_its_action(tool):
    with scripted([CALL, "Five minutes"]):
        result = await run("llm.tools", prompt="Green?", tools=[tool])
    assert (result["content"], result["stop_reason"]) == ("Five minutes", "final")
    assert result["tool_calls"] == [{"id": "c1", "name": "steep", "arguments": {"tea": "green"}}]
    assert result["tool_results"] == [
        {"tool_call_id": "c1", "name": "steep", "result": {"minutes": 5}, "error": False}
    ]
    assert (result["rounds"], result["usage"]["completion_tokens"]) == (1, 3)


@pytest.mark.parametrize(
    "params", [{"tools": [SHORT], "auto_execute": False}, {"tools": [SHORT | {"action": None}]}]
)
async def test_unrun_calls_come_back_with_messages_to_go_on_from(params):
    with scripted([CALL, "Three"]):
        result = await run("llm.tools", prompt="Green?", **params)
        assert (result["stop_reason"], result["tool_results"]) == ("tool_calls", [])
        messages = [*result["messages"], {"role": "tool", "tool_call_id": "c1", "content": "3"}]
        assert (await run("llm.tools", messages=messages, **params))["content"] == "Three"


async def test_rounds_are_capped():
    with scripted(CALL):
        result = await run("llm.tools", prompt="Hi", tools=[SHORT], max_tool_rounds=2)
    assert (result["rounds"], result["stop_reason"]) == (2, "max_tool_rounds")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("tools.execute", {"tool_name": "file.write", "params": {"path": "x", "content": ""}}),
        (
            "ratelimit.wrap",
            {"action": "file.write", "limiter": "a", "args": {"path": "x", "content": ""}},
        ),
    ],
)
async def test_a_model_reaches_only_the_tools_that_it_was_given(tool, arguments, folder):
    direct = ToolCall("1", "file.write", {"path": "x", "content": ""})
    with scripted([[direct, ToolCall("2", tool, arguments)], "Done"]):
        result = await run("llm.tools", prompt="Hi", tools=[tool])
    assert [r["error"] for r in result["tool_results"]] == [True, True]
    assert not (folder / "x").exists()


@pytest.mark.parametrize(
    ("protocol", "script"),
    [
        ("text", ['Action: steep\nAction Input: {"tea": "green"}', "Final Answer: Five"]),
        ("native", [CALL, "Five"]),
    ],
)
async def test_react(protocol, script):
    with scripted(script):
        result = await run("agent.react", input="Green?", tools=[SHORT], protocol=protocol)
    assert (result["output"], result["iterations"], result["stop_reason"]) == ("Five", 2, "final")
    assert 'Observation: {"minutes":5}' in result["scratchpad"]


async def test_list_and_execute():
    with actions.session(actions={"tea.steep": steep, "wait": asyncio.Event().wait}):
        [listed] = (await run("tools.list", filter="TEA."))["tools"]
        assert (listed["name"], listed["parameters"]["required"]) == ("tea.steep", ["tea"])
        bare = await run("tools.list", allowed_tools=["tea.steep"], include_schema=False)
        described = {"name": "tea.steep", "description": "Minutes to steep a tea."}
        assert bare == {"tools": [described], "count": 1}
        result = await run("tools.execute", tool_name="tea.steep", params={"tea": "red"})
        assert result == {"tool_name": "tea.steep", "status": "success", "result": {"minutes": 3}}
        with pytest.raises(TimeoutError):
            await run("tools.execute", tool_name="wait", timeout=10)
        with pytest.raises(ActionError, match=r"no action `tea\.stew`"):
            await run("tools.execute", tool_name="tea.stew")
