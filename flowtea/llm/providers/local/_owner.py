"""A llama.cpp context must never be shared, so one thread owns each and takes requests."""

from __future__ import annotations

import atexit
import os
import threading
from collections import deque
from pathlib import Path
from typing import Protocol

from ._job import Job, Settings


class Engine(Protocol):
    @property
    def busy(self) -> bool: ...

    def step(self, waiting: deque[Job]) -> None:
        """Take on what there is room for, and decode once. Failures go to their jobs."""


class Owner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._waiting: deque[Job] = deque()
        self._called = threading.Event()
        self._in_native_code = threading.Lock()
        self._allowed = threading.Event()
        self._allowed.set()
        # A daemon, so that neither an idle model nor a download keeps the process alive.
        threading.Thread(target=self._serve, name="flowtea-local", daemon=True).start()

    def submit(self, job: Job) -> None:
        self._waiting.append(job)
        self._called.set()

    def stop(self) -> None:
        """Exiting in the middle of a step would free llama.cpp's globals under it."""
        self._allowed.clear()  # or the thread might win the lock again and again
        self._in_native_code.acquire()

    def _serve(self) -> None:
        engine = None
        while self._allowed.wait():
            self._called.clear()
            if not (self._waiting or (engine and engine.busy)):
                self._called.wait()
                continue
            try:
                engine = engine or self._load()
            except Exception as error:  # all who waited share it, and a later request tries afresh
                for _ in range(len(self._waiting)):
                    self._waiting.popleft().deliver(error)
            else:
                with self._in_native_code:
                    engine.step(self._waiting)

    def _load(self) -> Engine:
        from ._batcher import Batcher
        from ._encoder import Encoder
        from ._hub import fetch

        source = self._settings.source
        path = source if isinstance(source, Path) else fetch(source)
        with self._in_native_code:
            return (Encoder if self._settings.embeds else Batcher)(path, self._settings)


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
