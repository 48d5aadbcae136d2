"""The FastAPI example under uvicorn."""

import os
import sys

import httpx
import pytest

from flowtea import llm
from flowtea.testing import ModelServer
from tests.support.browser import browser_page
from tests.support.programs import ROOT
from tests.support.raw import eventually
from tests.support.servers import free_port, started

ANSWER = "It is <img src=x onerror=alert(1)> late."


def reply(request):
    last = request.messages[-1]
    if last.text == "Go on.":
        return "and on " * 10_000
    return ANSWER if last.role == "tool" else llm.ToolCall("1", "local_time", {"zone": "UTC"})


@pytest.fixture
def app(tmp_path):
    url = f"http://127.0.0.1:{(port := free_port())}"
    folder = ROOT / "examples/agent_server"
    command = [sys.executable, "-m", "uvicorn", "--app-dir", folder, "--port", port, "app:app"]
    with ModelServer(reply, token_delay=0.02) as upstream:
        env = os.environ | {"MODEL": "openai:m", "OPENAI_BASE_URL": upstream.url}
        with started(command, url, tmp_path, env):
            yield url, upstream
    assert "Traceback" not in (tmp_path / "server.log").read_text()


async def test_a_client_that_leaves_stops_the_upstream_request(app):
    url, upstream = app
    async with httpx.AsyncClient(trust_env=False) as client:
        async with client.stream("GET", f"{url}/ask", params={"question": "Go on."}):
            await eventually(lambda: upstream.in_flight)
        await eventually(lambda: upstream.abandoned == 1 and not upstream.in_flight)


async def test_the_page_shows_tools_and_tokens_as_text(app):
    url, upstream = app
    async with browser_page() as page:
        await page.goto(url)
        await page.click("button")
        await page.wait_for_selector("#log[aria-busy=false]")
        call, result, answer = await page.locator("#log p").all_text_contents()
    assert (call, answer) == ('local_time({"zone":"UTC"})', ANSWER)
    assert "day" in result
    assert len(upstream.requests) == 2
