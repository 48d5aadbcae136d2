"""Models as nodes."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Unpack

from .. import core
from ..core import Node
from ..core.checks import require_count
from ..core.projection import Projection
from ._chunks import Chunk, Embedding, Reply, Text
from ._messages import Prompt
from ._model import Model, require_text
from ._request import Options, merge_options

_GATHER_SECONDS = 0.005
"""Longer than a busy source is made to pause for other tasks."""


def call(
    model: Model, concurrency: int = 1, ordered: bool = True, **options: Unpack[Options]
) -> Node[Prompt, Reply]:
    """One whole reply for each prompt."""
    _check(model, options)

    async def ask(prompt: Prompt) -> Reply:
        return await model.call(prompt, **options)

    return core.map(ask, concurrency, ordered, name="llm.call")


def stream(model: Model, concurrency: int = 1, **options: Unpack[Options]) -> Node[Prompt, Chunk]:
    """Each prompt's chunks as they are generated, ending with its `Reply`.

    Replies follow one another in the prompts' order. To see several live, use `ft.tagged`.
    """
    _check(model, options)

    def ask(prompt: Prompt) -> AsyncIterator[Chunk]:
        return model.stream(prompt, **options)

    return core.flat_map(ask, concurrency, name="llm.stream")


def embed(
    model: Model, concurrency: int = 1, batch_size: int | None = None, **options: Unpack[Options]
) -> Node[str, Embedding]:
    """One embedding for each text, in order. Texts that are at hand together share a request."""
    _check(model, options)
    size = model._batch_size if batch_size is None else batch_size
    require_count("batch_size", size)

    async def ask(texts: list[str]) -> list[Embedding]:
        return await model.embed(texts, **options)

    return (
        core.map(require_text, name="text")
        | core.batch(size, _GATHER_SECONDS)
        | core.flat_map(ask, concurrency, name="llm.embed")
    )


def _check(model: object, options: Options) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"expected a Model, not {type(model).__name__}. Use llm.model('provider:name')."
        )
    merge_options({}, options)


text: Node[Chunk, str] = Projection("llm.text", Chunk, Text, "text")
"""The answer's text, without the other chunks."""
