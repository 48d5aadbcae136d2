"""An agent's tokens and tool events, streamed to a page.

pip install fastapi uvicorn
MODEL=ollama:llama3.2 uvicorn --app-dir examples/agent_server app:app
"""

import os
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from fastapi import FastAPI
from fastapi.responses import FileResponse

import flowtea as ft
from flowtea import llm
from flowtea.net import EventStream


def local_time(zone: str) -> str:
    """The time now in a time zone, such as Asia/Tokyo."""
    return datetime.now(ZoneInfo(zone)).strftime("%A %H:%M")


# All visitors share this limiter.
model = llm.model(os.environ.get("MODEL", "ollama:llama3.2"), middleware=[ft.RateLimit(rpm=600)])
# The other chunks repeat these, and a ToolRun holds the whole conversation.
shown = ft.filter(lambda chunk: isinstance(chunk, llm.Text | llm.ToolCall | llm.ToolResult))
agent = llm.stream(model, tools=[local_time]) | shown
app = FastAPI()


@app.get("/")
def page() -> FileResponse:
    return FileResponse(Path(__file__).with_name("index.html"))


@app.get("/ask")
async def ask(question: str) -> EventStream:
    return EventStream(agent, [question])
