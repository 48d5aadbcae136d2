"""GGUF models in this process, through llama-cpp-python."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import AsyncGenerator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ....core.checks import require_count
from ..._chunks import Chunk, EmbeddingBatch, Reply
from ..._errors import ModelError, RequestError
from ..._prices import Price
from ..._provider import Provider
from ..._request import Request
from ._owner import Job, Settings, owner_of

logger = logging.getLogger("flowtea")

_FALLBACK = "HuggingFaceTB/SmolLM2-360M-Instruct"
_FALLBACK_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*(:[\w.-]+)?", re.ASCII)


def local(
    name: str, n_ctx: int = 4096, n_threads: int | None = None, n_gpu_layers: int = -1
) -> Provider:
    if not (find_spec("llama_cpp") and find_spec("huggingface_hub") and find_spec("gguf")):
        raise ImportError(
            'local models need an extra. In a clone of flowtea, run: pip install ".[local]"'
        )
    require_count("n_ctx", n_ctx, least=16)
    require_count("n_gpu_layers", n_gpu_layers, least=-1)
    if n_threads is not None:
        require_count("n_threads", n_threads)
    settings = Settings(_source(name), n_ctx, n_threads, n_gpu_layers)
    return _Local(f"local:{name}" if name else "local", settings)


def _source(name: str) -> Path | str:
    if not name:
        logger.warning("No local model was named, so flowtea uses %s, a small one.", _FALLBACK)
        return _FALLBACK
    path = Path(name).expanduser()
    if path.is_file():
        return path.resolve()
    if _REPOSITORY.fullmatch(name) and not name.lower().endswith(".gguf") and not path.is_dir():
        return name
    raise FileNotFoundError(
        f"there is no model file at {path.absolute()}. Write 'local:PATH.gguf' for a file, "
        "or 'local:org/repo' for a model on the Hugging Face hub."
    )


class _Local(Provider):
    price = Price(0, 0)

    def __init__(self, name: str, settings: Settings) -> None:
        self._name = name
        self._settings = settings
        self.address = str(settings[0])

    async def stream(self, request: Request) -> AsyncGenerator[Chunk]:
        # The context's size bounds this queue, so a slow reader never holds up the model.
        results: asyncio.Queue[Any] = asyncio.Queue()
        job = Job(request, asyncio.get_running_loop(), results.put_nowait)
        owner_of(self._settings).submit(job)
        try:
            while True:
                result = await results.get()
                if isinstance(result, ModelError):
                    result.model = self._name
                if isinstance(result, Exception):
                    raise result
                yield result
                if isinstance(result, Reply):
                    return
        finally:
            job.cancelled = True

    async def embed(self, request: Request) -> EmbeddingBatch:
        if "dimensions" in request.options:
            raise RequestError("a local model cannot shorten its embeddings.", model=self._name)
        source = _FALLBACK_ENCODER if self._name == "local" else self._settings.source
        results: asyncio.Queue[Any] = asyncio.Queue()
        job = Job(request, asyncio.get_running_loop(), results.put_nowait)
        owner_of(self._settings._replace(source=source, embeds=True)).submit(job)
        try:
            result: EmbeddingBatch | Exception = await results.get()
        finally:
            job.cancelled = True
        if isinstance(result, Exception):
            raise result
        return result
