"""Jobs on a real Ray cluster on loopback."""

import os
import signal
import time
from pathlib import Path

import pytest
import ray

import flowtea as ft
from flowtea import agents, jobs, llm
from flowtea.jobs._cluster import connect
from flowtea.testing import ModelServer
from tests.support.jobs import ASK, DOLLAR_A_TOKEN, job, lines, rows, rows_file
from tests.support.servers import free_port, redis_serving
from tests.support.workflows import flowtea, loaded, written

pytestmark = [
    pytest.mark.usefixtures("folder"),
    # Ray leaves its log files open.
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::FutureWarning"),
]

LIMITED = """
    settings: {rate_limiters: {main: {rps: 40}}}
    nodes:
      - uses: ratelimit.wrap
        with: {action: llm.call, limiter: main, args: {prompt: "{{ state.text }}"}}
        output_key: answer
"""


@pytest.fixture(scope="module")
def cluster():
    context = connect(None, 2)
    yield context.address_info["gcs_address"]
    ray.shutdown()


def test_the_local_cluster_stays_on_this_machine(cluster):
    assert cluster.startswith("127.0.0.1:")
    assert "dashboard" not in ray._private.worker._global_node.all_processes


@pytest.mark.parametrize("shared", [False, True])
async def test_four_workers_keep_to_one_limit(cluster, shared, tmp_path):
    times = []

    def answer(request):
        times.append(time.monotonic())
        return request.messages[0].text

    with ModelServer(answer) as server, redis_serving(tmp_path) as store:
        flow = loaded(LIMITED, models=server.model(), store=store if shared else None)
        status = await jobs.run(flow, rows(100), "out.jsonl", workers=4)
    assert [line["state"]["answer"] for line in lines()] == [row["text"] for row in rows(100)]
    assert times[-1] - times[0] > 96 / 40 - 0.4
    assert (server.connections >= 4, status.tokens) == (True, 200)


async def test_a_killed_worker_loses_no_row_and_a_deadly_row_fails_alone(cluster, folder):
    def look(word: str):
        return word

    async def risk(run, killed=folder / "killed"):
        if run.content == "13" or (run.content == "40" and not killed.exists()):
            killed.touch() if run.content == "40" else None
            os.kill(os.getpid(), signal.SIGKILL)
        return run.content

    def answer(request):
        text = request.messages[0].text
        return text if len(request.messages) > 1 else llm.ToolCall("1", "look", {"word": text})

    with ModelServer(answer) as server:
        model = server.model(middleware=[ft.RateLimit(rps=1000), ft.Quota(), ft.Timeout(60)])
        node = llm.tools(llm.fallback(model, server.model()), [look]).map(risk)
        await jobs.run(node, map(str, range(60)), "out.jsonl", workers=2, concurrency=4)
    results = [line.get("state") or line["error"]["type"] for line in lines()]
    assert results == ["WorkerDied" if n == 13 else str(n) for n in range(60)]
    assert (folder / "killed").exists()
    assert len(server.requests) <= 120 + 5 * 3


async def test_workers_divide_the_cap_and_one_process_can_resume(cluster):
    with ModelServer() as server:
        flow = loaded(ASK, models=server.model(price=DOLLAR_A_TOKEN, max_tokens=1))
        with pytest.raises(jobs.JobStopped, match="cost cap") as stop:
            await jobs.run(flow, rows(100), "out.jsonl", workers=2, max_cost=100)
        assert 0 < stop.value.status.spent == 2 * len(server.requests) <= 100
        assert (await jobs.run(flow, rows(100), "out.jsonl")).done == len(server.requests) == 100


def test_every_kind_of_node_can_be_sent(cluster):
    model = llm.model("anthropic:m", api_key="key", middleware=[ft.Cache("cache.db")])
    nodes = [
        llm.stream(model, tools=[]) | llm.text | llm.sentences,
        llm.extract(llm.model("local:org/repo"), {"type": "object"}),
        llm.embed(llm.model("ollama:m")),
        agents.ReAct(model, [llm.tool(lambda: 1, name="one")]),
        loaded(ASK),
    ]
    for node in nodes:
        assert ray.cloudpickle.loads(ray.cloudpickle.dumps(node)).mermaid() == node.mermaid()


async def test_a_node_that_cannot_be_sent_says_so(cluster):
    with Path("file").open("w") as file, pytest.raises(jobs.JobError, match="cannot be sent"):
        await jobs.run(ft.map(lambda row: file.write(row)), ["a"], "out.jsonl", workers=1)


@pytest.mark.parametrize("joins", [False, True])
def test_from_the_command_line(cluster, joins):
    written(ASK), rows_file(50)
    with ModelServer() as server:
        more = ("--ray", cluster) if joins else ("--workers", 2)
        assert "50 done" in flowtea(*job(server, *more)).stderr
        flowtea(*job(server, out="alone.jsonl"))
    assert lines() == lines("alone.jsonl")


def test_a_cluster_that_is_not_there_is_named_at_once():
    written(ASK), rows_file(1)
    address = f"127.0.0.1:{free_port()}"
    with ModelServer() as server:
        assert f"Ray at {address}" in flowtea(*job(server, "--ray", address), status=2).stderr
