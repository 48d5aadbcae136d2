"""Continuous batching. Requests join and leave between decode steps, each in a slot of its own.

The slots share one pool of cells. A prefix that several hold is in it once, and what a finished
request leaves there serves the next.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

import llama_cpp as lib

from ..._errors import RequestError, ServerError
from ._generation import Generation
from ._job import Job, Settings
from ._llama import Context, Piece, context_length, weights
from ._vocabulary import Vocabulary

_PROMPT_PIECE = 256
_PIECE_BESIDE_STREAMS = 64
"""Tokens of prompts in one step. Running streams wait for the step, so beside them it is short."""
_FULL_CONTEXTS = 4
"""The pool's size. Room for every slot's whole context would take gigabytes, and is rarely used."""
_WORTH_A_WAIT = 16


@dataclass(slots=True, eq=False)
class _Slot:
    number: int
    tokens: list[int] = field(default_factory=list)
    """Those that its cells hold."""


class Batcher:
    def __init__(self, path: Path, settings: Settings) -> None:
        model = weights(path, settings.n_gpu_layers)
        self._n_ctx = context_length(model, settings)
        self._context = Context(
            model,
            settings,
            _PROMPT_PIECE + settings.slots,
            n_ctx=max(self._n_ctx * min(settings.slots, _FULL_CONTEXTS), _PROMPT_PIECE * 2),
            n_seq_max=settings.slots,
        )
        if not self._context.memory:
            self._context.close()
            raise RequestError(f"{path.name} is an embedding model, which cannot write text.")
        self._vocabulary = Vocabulary(model, path.stem)
        # Such a model's state cannot be wound back to a prefix.
        recurrent = lib.llama_model_is_recurrent(model) or lib.llama_model_is_hybrid(model)
        self._reuses = settings.reuse_prefix and not recurrent
        self._slots = [_Slot(number) for number in range(settings.slots)]
        self._idle = list(self._slots)
        """The longest unused first."""
        self._running: dict[Generation, _Slot] = {}
        """The oldest first."""
        self._next: deque[Generation] = deque()
        """Taken on, and without a slot."""
        self._crowded = False

    @property
    def busy(self) -> bool:
        return bool(self._running or self._next)

    def step(self, waiting: deque[Job]) -> None:
        for generation in [g for g in self._running if not g.job.is_wanted]:
            self._retire(generation)
        try:
            if batch := self._fill(waiting):
                self._decode(batch)
        except Exception as error:
            for generation in list(self._running):
                generation.job.deliver(error)
                self._retire(generation)
            for slot in self._slots:
                self._keep(slot, 0)

    def _fill(self, waiting: deque[Job]) -> dict[Generation, Piece]:
        """A token for each running stream, and what fits of the prompts, the oldest first."""
        flowing = any(generation.written for generation in self._running)
        room = _PIECE_BESIDE_STREAMS if flowing else _PROMPT_PIECE
        batch, unread = {}, deque(self._running)
        while generation := unread.popleft() if unread else self._admit(waiting, room):
            slot = self._running[generation]
            start = len(slot.tokens)
            if tokens := generation.tokens[start : start + max(room, generation.written > 0)]:
                is_last = start + len(tokens) == len(generation.tokens)
                batch[generation] = Piece(slot.number, start, tokens, is_last)
                room -= len(tokens) - (generation.written > 0)
        return batch

    def _admit(self, waiting: deque[Job], room: int) -> Generation | None:
        if room <= 0 or not self._idle or self._crowded:
            return None
        if (generation := self._first_in_line(waiting)) is None:
            return None
        # The last token is always decoded, since its output is what is sampled from.
        wanted = generation.tokens[:-1] if self._reuses else []
        shared = {slot: _common(slot.tokens, wanted) for slot in self._slots}
        source = max(shared, key=shared.__getitem__)
        soon = (_common(other.tokens, wanted) for other in self._running if not other.written)
        if max(soon, default=0) >= shared[source] + _WORTH_A_WAIT:
            return None
        # A slot that would lose most of what it holds may be another conversation's.
        goes_on = [s for s in self._idle if shared[s] and 2 * shared[s] >= len(s.tokens)]
        slot = max(goes_on, key=shared.__getitem__, default=self._idle[0])
        if shared[slot] < shared[source]:
            self._keep(slot, 0)
            memory, count = self._context.memory, shared[source]
            lib.llama_memory_seq_cp(memory, source.number, slot.number, 0, count)
            slot.tokens = source.tokens[:count]
        else:
            self._keep(slot, shared[slot])
        generation.reused(len(slot.tokens))
        self._idle.remove(slot)
        self._running[self._next.popleft()] = slot
        return generation

    def _first_in_line(self, waiting: deque[Job]) -> Generation | None:
        while self._next or waiting:
            if self._next:
                if self._next[0].job.is_wanted:
                    return self._next[0]
                self._next.popleft()
            elif (job := waiting.popleft()).is_wanted:
                try:
                    self._next.append(Generation(job, self._vocabulary, self._n_ctx))
                except Exception as error:
                    job.deliver(error)
        return None

    def _decode(self, batch: dict[Generation, Piece]) -> None:
        if not self._context.decode(batch.values()):
            self._make_room()
            return
        row = -1
        for generation, piece in batch.items():
            self._running[generation].tokens += piece.tokens
            row += len(piece.tokens)
            if piece.is_last:
                try:
                    ended = generation.advance(self._context, row)
                except Exception as error:
                    generation.job.deliver(error)
                    ended = True
                if ended:
                    self._retire(generation)

    def _make_room(self) -> None:
        if stale := next((slot for slot in self._idle if slot.tokens), None):
            self._keep(stale, 0)
        elif len(self._running) > 1:
            # The youngest waits until another has ended, and then reads its tokens again.
            generation, slot = self._running.popitem()
            self._next.appendleft(generation)
            self._idle.insert(0, slot)
            self._keep(slot, 0)
            self._crowded = True
        else:
            raise ServerError("llama.cpp found no room for the request.", retryable=False)

    def _retire(self, generation: Generation) -> None:
        self._idle.append(slot := self._running.pop(generation))
        self._crowded = False
        if not self._reuses:
            self._keep(slot, 0)

    def _keep(self, slot: _Slot, count: int) -> None:
        lib.llama_memory_seq_rm(self._context.memory, slot.number, count, -1)
        del slot.tokens[count:]


def _common(a: list[int], b: list[int]) -> int:
    """The length of their common prefix."""
    return next(
        (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b))
    )
