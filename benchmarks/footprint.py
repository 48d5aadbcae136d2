"""Memory and start-up time, each figure from a fresh process."""

import compileall
import subprocess
import sys
from functools import partial
from statistics import median

import flowtea

from .measure import Row, in_turns, ratio

PEAK_MEMORY = """
import asyncio, pathlib, re, sys
import flowtea as ft

async def fetch(n):
    await asyncio.sleep(0)
    return "x" * 200 + str(n)

@ft.node
async def lengths(texts):
    async for text in texts:
        yield len(text)

g = ft.Graph(int)
again = g.feedback(int)
odd, even = g.merge(g.input, again).split(lambda n: n % 2)
again.connect(odd.map(lambda n: n + 1))
flow = g.output(even) | ft.map(fetch, concurrency=64) | lengths | ft.batch(10)
asyncio.run(flow.drain(range(int(sys.argv[1]))))
# Not ru_maxrss, which a process inherits from its parent.
print(int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) / 1024)
"""

IMPORT_TIME = """
import sys, time
began = time.perf_counter()
__import__(sys.argv[1])
print((time.perf_counter() - began) * 1000)
"""


def figure(source, argument):
    return float(subprocess.check_output([sys.executable, "-c", source, str(argument)]))


def memory(rounds):
    runs = (partial(figure, PEAK_MEMORY, size) for size in (1_000_000, 100_000))
    many, few = in_turns(min(rounds, 2), *runs)
    times = ratio(many, few)
    sizes = f"{median(many):.1f} MB", f"100,000 items, {median(few):.1f} MB"
    yield Row("peak memory, 1,000,000 items", *sizes, f"{times:.2f} ×", "< 1.1 ×", times < 1.1)


def imports(rounds):
    compileall.compile_dir(flowtea.__path__[0], quiet=1)  # as pip does for what it installs
    runs = (partial(figure, IMPORT_TIME, name) for name in ("flowtea", "httpx"))
    ours, theirs = in_turns(rounds * 3, *runs)
    times = ratio(ours, theirs)
    spans = f"{median(ours):.0f} ms", f"`import httpx`, {median(theirs):.0f} ms"
    yield Row("`import flowtea`", *spans, f"{times:.2f} ×", "< 1 ×", times < 1)


BENCHMARKS = {"memory": memory, "imports": imports}
