"""Loading weights and decoding a batch: the few calls into llama.cpp that its users here share.

These are the low-level bindings. The `Llama` class has one sequence, and silences the whole process
while it loads.
"""

from __future__ import annotations

import ctypes
import logging
import os
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp as lib

from ..._errors import RequestError, ServerError
from ._job import Settings

logger = logging.getLogger("flowtea.llama")

_ERROR_LEVEL = 4
_NO_ROOM = 1
_complaints: deque[str] = deque(maxlen=3)
_loading = threading.Lock()


@lib.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    logger.debug("%s", line)
    if level == _ERROR_LEVEL:
        _complaints.append(line)


def weights(path: Path, n_gpu_layers: int) -> Any:
    """Loaded once. Unlike a context, they can be shared between threads."""
    with _loading:
        return _load(path, n_gpu_layers)


@cache
def _load(path: Path, n_gpu_layers: int) -> Any:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise RequestError(f"{path} is not a GGUF file.")
    lib.llama_log_set(_log, ctypes.c_void_p())
    lib.llama_backend_init()
    _complaints.clear()
    wanted = lib.llama_model_default_params()
    wanted.n_gpu_layers = n_gpu_layers
    if not (model := lib.llama_model_load_from_file(os.fsencode(path), wanted)):
        raise RequestError(f"{path} is damaged or of an unknown kind: {' '.join(_complaints)}")
    return model


def context_length(model: Any, settings: Settings) -> int:
    return min(settings.n_ctx, lib.llama_model_n_ctx_train(model) or settings.n_ctx)


class Piece(NamedTuple):
    """Some tokens of one sequence, from the position `start` on."""

    sequence: int
    start: int
    tokens: Sequence[int]
    is_last: bool


class Context:
    """Never to be shared between threads."""

    def __init__(self, model: Any, settings: Settings, n_batch: int, **params: Any) -> None:
        wanted = lib.llama_context_default_params()
        wanted.n_batch = wanted.n_ubatch = n_batch
        wanted.n_threads = wanted.n_threads_batch = settings.n_threads or _default_threads()
        wanted.kv_unified = True  # sequences share the cells of a prefix, and all the room
        for name, value in params.items():
            setattr(wanted, name, value)
        self.pointer: Any = lib.llama_init_from_model(model, wanted)
        if not self.pointer:
            problem = " ".join(_complaints)
            raise RequestError(f"the model does not fit. Lower n_ctx= or slots=. {problem}")
        self.memory: Any = lib.llama_get_memory(self.pointer)
        self._batch = lib.llama_batch_init(n_batch, 0, 1)

    def decode(self, pieces: Iterable[Piece], every_output: bool = False) -> bool:
        """False if there is no room for them, and then nothing has changed."""
        batch, row = self._batch, 0
        token, pos, counts, owners = batch.token, batch.pos, batch.n_seq_id, batch.seq_id
        outputs = batch.logits
        for sequence, start, tokens, is_last in pieces:
            for position, value in enumerate(tokens, start):
                token[row], pos[row], counts[row], owners[row][0] = value, position, 1, sequence
                outputs[row] = every_output
                row += 1
            outputs[row - 1] = is_last
        batch.n_tokens = row
        if (status := lib.llama_decode(self.pointer, batch)) not in (0, _NO_ROOM):
            raise ServerError(f"llama.cpp failed with status {status}: {' '.join(_complaints)}")
        return not status

    def close(self) -> None:
        lib.llama_batch_free(self._batch)
        lib.llama_free(self.pointer)


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Beyond a few, half of them are usually hyperthreads, which only slow llama.cpp down.
    return min(cores or 1, max(4, (cores or 1) // 2))
