"""Choosing one request's next token, within a JSON Schema where there is one."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any

import llama_cpp as lib
import numpy as np
from llguidance import LLMatcher

from ....core.schemas import each_part
from ..._errors import RequestError
from ..._request import Options
from ._llama import Context
from ._vocabulary import Vocabulary

# Free whitespace lets a small model write nothing else. What cannot be enforced is checked later.
_JSON: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_JSON |= {"coerce_one_of": True, "lenient": True}


class Sampler:
    def __init__(self, options: Options) -> None:
        temperature, top_p, seed = map(options.get, ("temperature", "top_p", "seed"))
        if temperature == 0:
            links = [lib.llama_sampler_init_greedy()]
        else:  # llama.cpp's own defaults
            links = [
                lib.llama_sampler_init_top_k(40),
                lib.llama_sampler_init_top_p(0.95 if top_p is None else top_p, 1),
                lib.llama_sampler_init_min_p(0.05, 1),
                lib.llama_sampler_init_temp(temperature or 0.8),
                lib.llama_sampler_init_dist(lib.LLAMA_DEFAULT_SEED if seed is None else seed),
            ]
        self._chain = lib.llama_sampler_chain_init(lib.llama_sampler_chain_default_params())
        for link in links:
            lib.llama_sampler_chain_add(self._chain, link)
        weakref.finalize(self, lib.llama_sampler_free, self._chain).atexit = False

    def sample(self, context: Context, row: int, allowed: Any = None) -> int:
        if allowed is not None:
            logits = lib.llama_get_logits_ith(context.pointer, row)
            np.ctypeslib.as_array(logits, allowed.shape)[~allowed] = -np.inf
        return int(lib.llama_sampler_sample(self._chain, context.pointer, row))


class Grammar:
    """llama.cpp's own grammars know little of JSON Schema, and a mistake ends the process."""

    def __init__(self, schema: Mapping[str, Any], vocabulary: Vocabulary) -> None:
        source = LLMatcher.grammar_from_json_schema(_closed(dict(schema)), defaults=_JSON)
        self._matcher = LLMatcher(vocabulary.for_grammars, source, log_level=0)
        self._size = vocabulary.size
        self._require_sound()

    def allowed(self) -> Any:
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self._require_sound()
        return np.unpackbits(bits, count=self._size, bitorder="little").view(bool)

    def accept(self, token: int) -> bool:
        """Returns whether the value is complete."""
        self._matcher.consume_token(token)
        self._require_sound()
        return self._matcher.is_stopped()

    def restart(self) -> None:
        self._matcher.reset()

    def _require_sound(self) -> None:
        if self._matcher.is_error():
            problem = self._matcher.get_error().partition("\n")[0]
            raise RequestError(f"no grammar can be made of the schema: {problem}")


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    """A small model that may add keys never stops."""
    if not schema.keys() & {"allOf", "anyOf", "oneOf", "patternProperties"}:
        listed = schema.get("properties")
        if listed and listed.keys() >= set(schema.get("required", ())):
            schema = {"additionalProperties": False, **schema}
    return schema if "allOf" in schema else each_part(schema, _closed)
