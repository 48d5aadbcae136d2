"""A llama.cpp context must never be shared, so one thread owns each model and takes requests."""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from ..._chunks import Chunk, EmbeddingBatch, Usage
from ..._request import Request

if TYPE_CHECKING:
    from ._llama import Encoder, Llama


class Settings(NamedTuple):
    source: Path | str
    """A file, or a repository on the hub."""
    n_ctx: int
    n_threads: int | None
    n_gpu_layers: int
    embeds: bool = False


@dataclass(slots=True)
class Job:
    request: Request
    loop: asyncio.AbstractEventLoop
    receive: Callable[[Chunk | EmbeddingBatch | Exception], None]
    cancelled: bool = False

    def deliver(self, result: Chunk | EmbeddingBatch | Exception) -> None:
        try:
            self.loop.call_soon_threadsafe(self.receive, result)
        except RuntimeError:  # the loop has closed
            self.cancelled = True


class Owner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._llama: Llama | Encoder | None = None
        self._in_native_code = threading.Lock()
        self._exiting = False
        # A daemon, so that neither an idle model nor a download keeps the process alive.
        threading.Thread(target=self._serve, name="flowtea-local", daemon=True).start()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def stop(self) -> None:
        """Exiting in the middle of a step would free llama.cpp's globals under it."""
        self._exiting = True
        self._in_native_code.acquire()

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            if job.cancelled:
                continue
            try:
                self._llama = self._llama or self._load()
            except Exception as error:
                self._refuse_waiting(job, error)
                continue
            try:
                (self._embed if self._settings.embeds else self._generate)(self._llama, job)  # type: ignore[arg-type]
            except Exception as error:
                job.deliver(error)

    def _load(self) -> Llama | Encoder:
        from ._hub import fetch
        from ._llama import Encoder, Llama

        source, n_ctx, n_threads, n_gpu_layers, embeds = self._settings
        path = source if isinstance(source, Path) else fetch(source)
        with self._in_native_code:
            return (Encoder if embeds else Llama)(path, n_ctx, n_threads, n_gpu_layers)

    def _refuse_waiting(self, job: Job, error: Exception) -> None:
        """All who waited for this attempt share its failure. A later request tries afresh."""
        waiting = [job]
        try:
            while True:
                waiting.append(self._jobs.get_nowait())
        except Empty:
            for job in waiting:
                job.deliver(error)

    def _embed(self, encoder: Encoder, job: Job) -> None:
        vectors, tokens = [], 0
        with self._in_native_code:
            for text in job.request.texts:
                if job.cancelled or self._exiting:
                    return
                vector, count = encoder.embed(text)
                vectors.append(vector)
                tokens += count
        job.deliver(EmbeddingBatch(vectors, Usage(tokens)))

    def _generate(self, llama: Llama, job: Job) -> None:
        from ._generate import generate

        with self._in_native_code:
            steps = generate(llama, job.request)
            try:
                for chunk in steps:
                    if job.cancelled or self._exiting:
                        return
                    if chunk is not None:
                        job.deliver(chunk)
            finally:
                steps.close()


_owners: dict[Settings, Owner] = {}
_lock = threading.Lock()


def owner_of(settings: Settings) -> Owner:
    with _lock:
        if settings not in _owners:
            _owners[settings] = Owner(settings)
        return _owners[settings]


@atexit.register
def _stop_all() -> None:
    for owner in _owners.values():
        owner.stop()


if hasattr(os, "register_at_fork"):  # a child has none of the threads
    os.register_at_fork(after_in_child=_owners.clear)
