"""One loaded model: the few calls into llama.cpp that generation needs. Not safe to share."""

from __future__ import annotations

import ctypes
import logging
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import llama_cpp as lib

from ..._errors import ContextLengthError, RequestError, ServerError
from ._template import ChatTemplate

logger = logging.getLogger("flowtea.llama")

PROMPT_PIECE = 256
"""Tokens read in one step. A request can be cancelled between steps."""

_ERROR_LEVEL = 4
_complaints: deque[str] = deque(maxlen=3)


@lib.llama_log_callback  # type: ignore[untyped-decorator]
def _log(level: int, text: bytes, _: object) -> None:
    line = text.decode(errors="replace").strip()
    logger.debug("%s", line)
    if level == _ERROR_LEVEL:
        _complaints.append(line)


class Llama:
    # The low-level bindings, because the `Llama` class silences the whole process while it loads.
    def __init__(self, path: Path, n_ctx: int, n_threads: int | None, n_gpu_layers: int) -> None:
        model = _load(path, n_gpu_layers)
        self.name = path.stem
        self.n_ctx = min(n_ctx, lib.llama_model_n_ctx_train(model) or n_ctx)
        params = lib.llama_context_default_params()
        params.n_ctx = self.n_ctx
        params.n_batch = params.n_ubatch = PROMPT_PIECE
        params.n_threads = params.n_threads_batch = n_threads or _default_threads()
        if not (context := lib.llama_init_from_model(model, params)):
            lib.llama_model_free(model)
            raise RequestError(f"no room for n_ctx={self.n_ctx}: {' '.join(_complaints)}")
        if not (memory := lib.llama_get_memory(context)):
            lib.llama_free(context)
            lib.llama_model_free(model)
            raise RequestError(f"{path.name} is an embedding model, which cannot write text.")
        vocab = lib.llama_model_get_vocab(model)
        assert vocab is not None
        self._context, self._memory, self._vocab = context, memory, vocab
        self._piece = ctypes.create_string_buffer(1024)

        tokens = range(lib.llama_vocab_n_tokens(vocab))
        self.template = ChatTemplate(
            (lib.llama_model_chat_template(model, None) or b"").decode(),
            bos=self._spelling(lib.llama_vocab_bos(vocab)),
            eos=self._spelling(lib.llama_vocab_eos(vocab)),
            specials=[self._spelling(t) for t in tokens if lib.llama_vocab_is_control(vocab, t)],
        )

    def _spelling(self, token: int) -> str:
        return "" if token < 0 else self.piece(token, special=True).decode(errors="replace")

    def piece(self, token: int, special: bool = False) -> bytes:
        buffer = self._piece
        size = lib.llama_token_to_piece(self._vocab, token, buffer, len(buffer), 0, special)
        return ctypes.string_at(buffer, max(size, 0))

    def tokenize(self, parts: Sequence[str]) -> list[int]:
        tokens: list[int] = []
        for part in parts:
            text = part.encode(errors="replace")
            buffer = (lib.llama_token * (len(text) + 8))()
            size = lib.llama_tokenize(
                self._vocab, text, len(text), buffer, len(buffer), False, True
            )
            tokens += buffer[:size]
        bos = lib.llama_vocab_bos(self._vocab)
        if lib.llama_vocab_get_add_bos(self._vocab) and tokens[:1] != [bos]:
            tokens.insert(0, bos)
        return tokens

    def ends_turn(self, token: int) -> bool:
        return bool(lib.llama_vocab_is_eog(self._vocab, token))

    def forget(self) -> None:
        lib.llama_memory_clear(self._memory, False)

    def read(self, tokens: Sequence[int]) -> None:
        array = (lib.llama_token * len(tokens))(*tokens)
        if status := lib.llama_decode(self._context, lib.llama_batch_get_one(array, len(array))):
            raise ServerError(f"llama.cpp failed with status {status}: {' '.join(_complaints)}")

    @contextmanager
    def sampler(
        self, temperature: float, top_p: float, seed: int | None
    ) -> Iterator[Callable[[], int]]:
        if temperature <= 0:
            links = [lib.llama_sampler_init_greedy()]
        else:  # llama.cpp's own defaults
            links = [
                lib.llama_sampler_init_top_k(40),
                lib.llama_sampler_init_top_p(top_p, 1),
                lib.llama_sampler_init_min_p(0.05, 1),
                lib.llama_sampler_init_temp(temperature),
                lib.llama_sampler_init_dist(lib.LLAMA_DEFAULT_SEED if seed is None else seed),
            ]
        chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
        for link in links:
            lib.llama_sampler_chain_add(chain, link)
        try:
            yield lambda: lib.llama_sampler_sample(chain, self._context, -1)
        finally:
            lib.llama_sampler_free(chain)


class Encoder:
    """A model loaded for embeddings, with its own pooling or else the mean."""

    def __init__(self, path: Path, n_ctx: int, n_threads: int | None, n_gpu_layers: int) -> None:
        model = _load(path, n_gpu_layers)
        self._n_ctx = min(n_ctx, lib.llama_model_n_ctx_train(model) or n_ctx)
        params = lib.llama_context_default_params()
        params.n_ctx = params.n_batch = params.n_ubatch = self._n_ctx
        params.n_threads = params.n_threads_batch = n_threads or _default_threads()
        params.embeddings = True
        context = lib.llama_init_from_model(model, params)
        if context and lib.llama_pooling_type(context) == lib.LLAMA_POOLING_TYPE_NONE:
            lib.llama_free(context)
            params.pooling_type = lib.LLAMA_POOLING_TYPE_MEAN
            context = lib.llama_init_from_model(model, params)
        if not context:
            lib.llama_model_free(model)
            raise RequestError(f"no room for n_ctx={self._n_ctx}: {' '.join(_complaints)}")
        self._context, self._vocab = context, lib.llama_model_get_vocab(model)
        self._dimensions = lib.llama_model_n_embd(model)

    def embed(self, text: str) -> tuple[list[float], int]:
        """A vector of length one, and how many tokens went into it."""
        assert self._vocab is not None
        data, tokens = text.encode(errors="replace"), (lib.llama_token * self._n_ctx)()
        count = lib.llama_tokenize(self._vocab, data, len(data), tokens, len(tokens), True, False)
        if count <= 0:
            raise ContextLengthError(
                f"a text has {-count} tokens, and the model takes 1 to {self._n_ctx}."
            )
        if memory := lib.llama_get_memory(self._context):
            lib.llama_memory_clear(memory, False)
        if status := lib.llama_decode(self._context, lib.llama_batch_get_one(tokens, count)):
            raise ServerError(f"llama.cpp failed with status {status}: {' '.join(_complaints)}")
        vector = lib.llama_get_embeddings_seq(self._context, 0)[: self._dimensions]
        length = math.hypot(*vector) or 1.0
        return [value / length for value in vector], count


def _load(path: Path, n_gpu_layers: int) -> lib.llama_model_p:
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
    return cast("lib.llama_model_p", model)


def _default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Beyond a few, half of them are usually hyperthreads, which only slow llama.cpp down.
    return min(cores or 1, max(4, (cores or 1) // 2))
