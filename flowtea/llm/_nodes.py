"""Models as nodes."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Unpack

from .. import core
from ..core import Node
from ..core.projection import Projection
from ._chunks import Chunk, Reply, Text
from ._messages import Prompt
from ._model import Model, Options, merge_options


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


def _check(model: object, options: Options) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"expected a Model, not {type(model).__name__}. Use llm.model('provider:name')."
        )
    merge_options({}, options)


text: Node[Chunk, str] = Projection("llm.text", Chunk, Text, "text")
"""The answer's text, without the other chunks."""
