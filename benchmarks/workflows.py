"""YAML workflows beside LangGraph."""

import compileall
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import TypedDict

import flowtea
from flowtea import workflow

from .measure import Row, apart, in_turns, race, ratio

FIVE_NODES = """
- {uses: json.parse, with: {input: "{{ state.text }}"}, output_key: order}
- {uses: data.filter, with: {input: "{{ state.order.teas }}", key: cups}, output_key: teas}
- {uses: data.merge, with: {sources: ["{{ state.order }}", {paid: true}]}, output_key: bill}
- {uses: json.transform, with: {input: "{{ state.teas }}", query: "[].name"}, output_key: names}
- {uses: json.stringify, with: {input: "{{ state.names }}"}, output_key: output}
"""
ROW = {"text": json.dumps({"teas": [{"name": "sencha", "cups": 2}, {"name": "assam", "cups": 0}]})}


def ours(path):
    flow = workflow.load(path, concurrency=100)

    async def work():
        states = await flow.collect([ROW] * 10_000)
        assert states[-1]["output"] == '["sencha"]'
        return len(states)

    return work


def langgraph():
    """The same steps as plain Python, so it pays for no templates and no checks."""
    from langgraph.graph import START, StateGraph

    steps = {
        "order": lambda state: json.loads(state["text"]),
        "teas": lambda state: [tea for tea in state["order"]["teas"] if tea["cups"]],
        "bill": lambda state: state["order"] | {"paid": True},
        "names": lambda state: [tea["name"] for tea in state["teas"]],
        "output": lambda state: json.dumps(state["names"]),
    }

    def node(key):
        async def step(state):
            return {key: steps[key](state)}

        return f"make_{key}", step

    graph = StateGraph(TypedDict("State", dict.fromkeys(["text", *steps], object)))
    app = graph.add_sequence(list(map(node, steps))).add_edge(START, "make_order").compile()

    async def work():
        states = await app.abatch([ROW] * 1000, {"max_concurrency": 100})
        assert states[-1]["output"] == '["sencha"]'
        return len(states)

    return work


def rows(rounds):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "five.yaml")).write_text(FIVE_NODES)
        peers = {"LangGraph": (apart(langgraph), 10)}
        yield from race("rows through a five-node workflow", rounds, apart(ours, path), peers)


def milliseconds(*arguments):
    began = perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return (perf_counter() - began) * 1000


def start_up(rounds):
    compileall.compile_dir(flowtea.__path__[0], quiet=1)  # as pip does for what it installs
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "one.yaml")).write_text(FIVE_NODES.splitlines()[1])
        command = partial(milliseconds, "-m", "flowtea", "run", path, "-i", json.dumps(ROW))
        peer = partial(milliseconds, "-c", "import langgraph.graph")
        own, theirs = in_turns(rounds * 2, command, peer)
    times = ratio(own, theirs)
    spans = f"{median(own):.0f} ms", f"`import langgraph.graph`, {median(theirs):.0f} ms"
    yield Row("`flowtea run`, one node", *spans, f"{times:.2f} ×", "< 0.5 ×", times < 0.5)


BENCHMARKS = {"workflow": rows, "command": start_up}
