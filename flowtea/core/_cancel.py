"""Cancelling a task without cutting its clean-up short."""

from __future__ import annotations

import ast
import asyncio
import linecache
from functools import lru_cache
from types import AsyncGeneratorType, CodeType, CoroutineType

_RECHECK_SECONDS = 0.005


class Owned:
    """A task of the run, and the user's generator or coroutine that it is driving."""

    __slots__ = ("body", "task")
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.body: object = None

    def cancel(self) -> None:
        """Cancel the task once, but not in the middle of a `finally` block.

        Nodes run ahead of their reader. So when the reader leaves, a node may have reached the end
        of its input already, and be awaiting its own clean-up.
        """
        if self.task.done():
            return
        if _awaiting_in_finally(self.body):
            self.task.get_loop().call_later(_RECHECK_SECONDS, self.cancel)
        else:
            self.task.cancel()


def _awaiting_in_finally(body: object) -> bool:
    while True:
        if isinstance(body, AsyncGeneratorType):
            frame, body = body.ag_frame, body.ag_await
        elif isinstance(body, CoroutineType):
            frame, body = body.cr_frame, body.cr_await
        else:
            return False
        if frame is not None and body is not None and _in_finally(frame.f_code, frame.f_lineno):
            return True


@lru_cache(maxsize=1024)
def _in_finally(code: CodeType, line: int) -> bool:
    """A running frame does not record this, so it takes a look at the source."""
    source = linecache.getlines(code.co_filename)
    if not any("finally" in text for text in source[code.co_firstlineno : line]):
        return False
    try:
        tree = ast.parse("".join(source))
    except SyntaxError:  # edited since it was imported
        return False
    return any(
        code.co_firstlineno < node.finalbody[0].lineno <= line <= (node.end_lineno or 0)
        for node in ast.walk(tree)
        if isinstance(node, ast.Try | ast.TryStar) and node.finalbody
    )
