"""Two processes write at once, and are killed in the middle of it."""

import random
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from flowtea import stores
from flowtea.testing import ScriptedModel

WRITER = """
import asyncio, itertools, sys
from flowtea import stores
from flowtea.testing import ScriptedModel

kind, name = sys.argv[1:]

async def main():
    if kind == "memory":
        store = stores.Memory("db")
        write = lambda key: store.store(key, [key] * 500)
    elif kind == "index":
        store = stores.Index("db", ScriptedModel())
        write = lambda key: store.upsert(stores.Document(f"{key} " * 500, key))
    else:
        store = stores.KnowledgeGraph("db")
        write = lambda key: store.store_relation(key, "hub", "to", {"k": [key] * 500})
    for n in itertools.count():
        await write(f"{name}x{n}")
        print(f"{name}x{n}", flush=True)

asyncio.run(main())
"""


@pytest.mark.parametrize("kind", ["memory", "index", "graph"])
async def test_all_that_was_confirmed_is_there(kind):
    confirmed, chance = [], random.Random(3)
    for names in ("ab", "cd"):
        with ExitStack() as stack:
            commands = ([sys.executable, "-c", WRITER, kind, name] for name in names)
            writers = [subprocess.Popen(c, stdout=subprocess.PIPE, text=True) for c in commands]
            for writer in writers:
                stack.enter_context(writer), stack.callback(writer.kill)
            confirmed += [writer.stdout.readline().strip() for writer in writers * 3]
            for writer in writers:
                time.sleep(chance.random() / 10)
                writer.kill()
                confirmed += writer.stdout.read().split("\n")[:-1]
    assert all(confirmed)
    if kind == "graph":
        _, relations = await stores.KnowledgeGraph("db").context("hub", limit=100_000)
        assert {r.source for r in relations if len(r.properties["k"]) == 500} >= set(confirmed)
    elif kind == "memory":
        memory = stores.Memory("db")
        for key in confirmed:
            assert await memory.search(key) == [stores.Entry(key, [key] * 500, {})]
    else:
        index = stores.Index("db", ScriptedModel())
        for key in confirmed:
            assert (await index.recall(key))[0].id == key
