"""An index of 100,000 texts with vectors of 384 numbers, in a file."""

import asyncio
import tempfile
from statistics import median
from time import perf_counter

import numpy as np

from flowtea import llm, stores

from .measure import Row, in_turns, ratio

SIZE, DIMENSIONS = 100_000, 384
chance = np.random.default_rng(0)


class Instant(llm.Provider):
    """Embedding takes no time, so the index is what gets measured."""

    def stream(self, request):
        raise NotImplementedError

    async def embed(self, request):
        return llm.EmbeddingBatch(chance.standard_normal((len(request.texts), DIMENSIONS)).tolist())


def texts(count, words):
    """Words as frequent as in real text, by Zipf's law."""
    weights = 1 / np.arange(1, 50_001)
    drawn = chance.choice(len(weights), (count, words), p=weights / weights.sum())
    return [" ".join(f"w{word}" for word in row) for row in drawn]


def seconds(work):
    began = perf_counter()
    asyncio.run(work)
    return perf_counter() - began


def retrieval(rounds):
    documents, queries = texts(SIZE, 40), texts(50, 6)
    matrix = chance.standard_normal((SIZE, DIMENSIONS), np.float32)

    async def scan():
        for vector in matrix[: len(queries)]:
            np.argpartition(matrix @ vector, -3)[-3:]

    async def recall():
        for query in queries:
            await index.recall(query)

    with tempfile.TemporaryDirectory() as folder:
        index = stores.Index(f"{folder}/index.db", llm.Model("instant", Instant()))
        tenths = [
            seconds(index.upsert(documents[n : n + SIZE // 10])) for n in range(0, SIZE, SIZE // 10)
        ]
        ours, bare = in_turns(rounds, lambda: seconds(recall()), lambda: seconds(scan()))
    own, theirs = (f"{median(times) / len(queries) * 1000:.1f} ms" for times in (ours, bare))
    times = ratio(ours, bare)
    yield Row("a recall", own, f"a NumPy scan, {theirs}", f"{times:.2f} ×", "< 2 ×", times < 2)
    first, last = sum(tenths[:2]), sum(tenths[-2:])
    figures = f"{last:.1f} s", f"the first fifth, {first:.1f} s", f"{last / first:.2f} ×"
    yield Row("the last fifth of the upserts", *figures, "< 1.3 ×", last / first < 1.3)


BENCHMARKS = {"retrieval": retrieval}
