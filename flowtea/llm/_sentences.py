"""Regrouping a stream of text into sentences."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator

from .. import core

_LONGEST = 2000

# An end counts only once the next character has come, so no way of cutting the text changes it.
_END = re.compile(
    r"""(?<![.!?…؟।]) [.!?…؟।]++ ["'”’»)\]*_]*+ (?=\s)
      | (?<![。！？]) [。！？]++ [」』”’）]*+ (?=.|\n)
      | \n""",
    re.VERBOSE,
)
_NOT_AN_END = re.compile(
    r"""(?: ^[\s#*]*\d+                              # a list's number
          | \b(?:Mr|Mrs|Ms|Dr|Prof|Sr|Jr|St|Mt|Fig|vs|cf)
          | (?<!\w)(?:[^\W\d]\.)+[^\W\d]             # e.g., U.S.
          | (?<!\S)[A-HJ-Z]                          # an initial
        )\.\Z""",
    re.VERBOSE,
)


async def _sentences(pieces: AsyncIterator[str]) -> AsyncIterator[str]:
    """Whole sentences, each as soon as its end is certain. A line break ends one too."""
    text = ""
    async for piece in pieces:
        text += piece
        start = 0
        while end := _next_end(text, start):
            if sentence := text[start:end].strip():
                yield sentence
            start = end
        text = text[start:]
    if sentence := text.strip():
        yield sentence


def _next_end(text: str, start: int) -> int | None:
    window = text[start : start + _LONGEST]
    for match in _END.finditer(window):
        end = match.end()
        if match[0] != "." or not _NOT_AN_END.search(window, max(0, end - 16), end):
            return start + end
    if len(window) < _LONGEST:
        return None
    return start + (window.rfind(" ") + 1 or _LONGEST)


_sentences.__name__ = "llm.sentences"
sentences = core.node(_sentences)
