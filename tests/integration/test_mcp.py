import os
import sys

import pytest

from flowtea import llm
from flowtea.testing import ScriptedModel
from tests.support.programs import ROOT
from tests.support.servers import free_port, started

COMMAND = [sys.executable, ROOT / "tests/support/mcp_server.py"]


@pytest.fixture(params=["stdio", "http"])
def server(request, tmp_path):
    if request.param == "stdio":
        yield COMMAND
    else:
        url = f"http://127.0.0.1:{(port := free_port())}"
        with started([*COMMAND, port], url, tmp_path):
            yield f"{url}/mcp"


async def results_of(tools, *calls):
    asked = [llm.ToolCall(str(n), name, arguments) for n, (name, arguments) in enumerate(calls)]
    return (await llm.tools(ScriptedModel([asked, "done"]), tools).call("hi")).tool_results


async def test_a_servers_tools_are_described_checked_and_run(server):
    async with llm.mcp_tools(server) as tools:
        assert (tools[0].name, tools[0].description) == ("maths.divide", "Divide a by b.")
        calls = (("maths.divide", {"a": 1, "b": b}) for b in (4, 0, "x"))
        good, failed, wrong = await results_of(tools, *calls)
    assert (good.text, good.error, failed.error) == ("0.25", False, True)
    assert "wrong arguments" in wrong.text


async def test_the_process_gets_no_keys_and_ends_with_the_block(monkeypatch):
    async def fail_inside():
        async with llm.mcp_tools(COMMAND, env={"GIVEN": "yes"}) as tools:
            names = ("pid", "GIVEN", "OPENAI_API_KEY")
            raise KeyError(*await results_of(tools, *(("variable", {"name": n}) for n in names)))

    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    with pytest.raises(KeyError) as caught:
        await fail_inside()
    pid, given, key = (result.text for result in caught.value.args)
    assert (given, key) == ("yes", "unset")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


async def test_a_server_that_dies_fails_the_call_and_hangs_nothing():
    async with llm.mcp_tools(COMMAND) as tools:
        [result] = await results_of(tools, ("crash", {}))
    assert result.error


@pytest.mark.parametrize(
    "server", ["no-such-program --key secret", [sys.executable, "-c", "input(); input(); input()"]]
)
async def test_a_server_that_does_not_start_is_named(server):
    with pytest.raises(ConnectionError, match=r"MCP server `.*` did not start") as caught:
        async with llm.mcp_tools(server, timeout=1):
            pass
    assert "secret" not in str(caught.value)
