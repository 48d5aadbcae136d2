"""Jobs of a one-call workflow, with the journal on."""

import asyncio
import re
import tempfile
from pathlib import Path
from time import perf_counter

from flowtea import jobs, llm, workflow

from . import server
from .fan_out import IN_FLIGHT
from .measure import Row, apart, in_fresh_process, race

ASK = '- {uses: llm.call, with: {prompt: "{{ state.text }}"}, output_key: answer}'


def texts(size):
    return (f"Say a hundred words about the number {n}." for n in range(size))


def write_files(folder, size):
    Path(folder, "ask.yaml").write_text(ASK)
    with open(f"{folder}/rows.jsonl", "w") as file:
        file.writelines(f'{{"text": "{text}"}}\n' for text in texts(size))


async def run_job(url, folder, output):
    overrides = {"model": "m", "api_base": url, "api_key": "key"}
    flow = workflow.load(f"{folder}/ask.yaml", overrides=overrides)
    status = await jobs.run(flow, f"{folder}/rows.jsonl", output, concurrency=IN_FLIGHT)
    assert status.done == status.total
    return status


def journalled(url, folder):
    # Both contenders import what they need before the clock starts.
    workflow.load(f"{folder}/ask.yaml"), llm.model("openai:m", api_base=url, api_key="key")

    async def work():
        with tempfile.TemporaryDirectory() as fresh:
            return (await run_job(url, folder, f"{fresh}/out.jsonl")).done

    return work


def bare(url, size):
    node = llm.call(llm.model("openai:m", api_base=url, api_key="key"), concurrency=IN_FLIGHT)

    async def work():
        await node.drain(texts(size))
        return size

    return work


def throughput(rounds, size=20_000):
    with server.running() as url, tempfile.TemporaryDirectory() as folder:
        write_files(folder, size)
        peers = {"bare `llm.call`": (apart(bare, url, size), 0.6)}
        yield from race("a job of one call a row", rounds, apart(journalled, url, folder), peers)


def seconds_and_peak(url, folder, reused):
    began = perf_counter()
    assert asyncio.run(run_job(url, folder, f"{folder}/out.jsonl")).reused == reused
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return perf_counter() - began, int(peak) / 1024


def million(rounds):
    """One round, which takes a quarter of an hour."""
    with server.running() as url:
        with tempfile.TemporaryDirectory() as folder:
            write_files(folder, 100_000)
            small = in_fresh_process(seconds_and_peak, url, folder, 0)
        with tempfile.TemporaryDirectory() as folder:
            write_files(folder, 1_000_000)
            large = in_fresh_process(seconds_and_peak, url, folder, 0)
            again = in_fresh_process(seconds_and_peak, url, folder, 1_000_000)
    for work, ours, beside, theirs, unit, most in [
        ("time of a job of 1,000,000 rows", large[0], "100,000 rows", small[0], "s", 11),
        ("its peak memory", large[1], "100,000 rows", small[1], "MB", 1.2),
        ("resuming it when finished", again[0], "its first run", large[0], "s", 0.1),
    ]:
        figures = f"{ours:.0f} {unit}", f"{beside}, {theirs:.0f} {unit}"
        yield Row(work, *figures, f"{ours / theirs:.2f} ×", f"< {most} ×", ours / theirs < most)


BENCHMARKS = {"job": throughput, "million": million}
