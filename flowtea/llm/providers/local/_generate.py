"""One request's way through a loaded model, step by step."""

from __future__ import annotations

import codecs
import secrets
from collections.abc import Generator, Sequence

from ..._chunks import Chunk, Reply, Text, Usage
from ..._errors import ContextLengthError, RequestError
from ..._request import Request
from ._llama import PROMPT_PIECE, Llama

# No tokeniser packs this many characters into a token on average, and tokenising cannot be stopped.
_MOST_CHARS_PER_TOKEN = 64


def generate(llama: Llama, request: Request) -> Generator[Chunk | None]:
    """Yields after every step, with None if the step gave no text."""
    options = request.options
    if options.get("extra_body"):
        raise RequestError("extra_body is for models behind HTTP. Leave it out for a local model.")
    prompt = _tokens(llama, request)
    llama.forget()
    for start in range(0, len(prompt), PROMPT_PIECE):
        llama.read(prompt[start : start + PROMPT_PIECE])
        yield None

    room = llama.n_ctx - len(prompt)
    most = min(room, options.get("max_tokens") or room)
    temperature, top_p = options.get("temperature"), options.get("top_p")
    writer, count, ended = _Writer(options.get("stop") or ()), 0, False
    with llama.sampler(
        0.8 if temperature is None else temperature,
        0.95 if top_p is None else top_p,
        options.get("seed"),
    ) as sample:
        while True:
            token = sample()
            count += 1
            ended = llama.ends_turn(token)
            text = writer.add(b"" if ended else llama.piece(token), last=ended or count >= most)
            yield Text(text) if text else None
            if ended or writer.stopped or count >= most:
                break
            llama.read([token])
    reason = "stop" if ended or writer.stopped else "length"
    usage = Usage(len(prompt), count)
    yield Reply(writer.text, (), reason, usage, llama.name, f"local-{secrets.token_hex(8)}")


def _tokens(llama: Llama, request: Request) -> list[int]:
    characters = sum(len(message.text) for message in request.messages)
    size = f"{characters:,} characters"
    if characters < llama.n_ctx * _MOST_CHARS_PER_TOKEN:
        tokens = llama.tokenize(llama.template.render(request.messages))
        if not tokens:
            raise RequestError("the model's chat template made an empty prompt of the messages.")
        if len(tokens) < llama.n_ctx:
            return tokens
        size = f"{len(tokens):,} tokens"
    raise ContextLengthError(
        f"the prompt has {size}, and the context holds {llama.n_ctx:,} tokens with the reply. "
        "Shorten it, or raise n_ctx= if the model allows."
    )


class _Writer:
    """Turns tokens into whole characters, and holds back what may begin a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self.text = ""
        self.stopped = False
        self._stops = [stop for stop in stops if stop]
        self._held = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def add(self, piece: bytes, last: bool) -> str:
        held = self._held + self._decoder.decode(piece)
        end = len(held)
        if found := [at for stop in self._stops if (at := held.find(stop)) >= 0]:
            self.stopped, end = True, min(found)
        elif not last:
            tails = (at for at in range(end) if any(s.startswith(held[at:]) for s in self._stops))
            end = next(tails, end)
        self._held = held[end:]
        self.text += held[:end]
        return held[:end]
