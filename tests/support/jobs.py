"""Rows in, lines out, and jobs as processes that can be killed."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from flowtea import llm

from .workflows import COMMAND

ASK = '- {name: ask, uses: llm.call, with: {prompt: "{{ state.text }}"}, output_key: answer}'
DOLLAR_A_TOKEN = llm.Price(1e6, 1e6)


def lines(path="out.jsonl"):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def rows(count):
    return [{"text": f"row{n}"} for n in range(count)]


def rows_file(count, path="rows.jsonl"):
    Path(path).write_text("".join(f"{json.dumps(row)}\n" for row in rows(count)))
    return path


def job(server, *more, flow="flow.yaml", each="rows.jsonl", out="out.jsonl", model="m"):
    where = "--model", model, "--api-base", server.url
    return "run", flow, "--each", each, "-o", out, *where, *map(str, more)


@contextmanager
def running(arguments, **options):
    options = {"stderr": subprocess.PIPE, "text": True} | options
    with subprocess.Popen([*COMMAND, *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def until(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None or condition(), process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)
