"""Which keys a workflow's input must have, as far as the file tells."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from jinja2 import nodes

from ._plan import START, Place, Plan
from ._sandbox import environment
from ._templates import GUARDED, is_template
from ._yaml import Map

_CONDITIONAL = (nodes.If, nodes.CondExpr, nodes.For, nodes.And, nodes.Or)


class Needs:
    def __init__(self, plan: Plan, defaults: Collection[str]) -> None:
        self._plan = plan
        self._defaults = defaults

    def certain(self) -> list[str]:
        """Those that every run reads before anything can have set them."""
        needed: dict[str, None] = {}
        known = {*self._defaults}
        for node in self._certain_nodes():
            templates = [
                node.get(key) for key in ("with", "params", "for_each", "outputs", "output")
            ]
            needed |= {key: None for key in _reads(templates, surely=True) if key not in known}
            if not (keys := _writes(node)):  # its whole result is merged
                break
            known |= keys
        return list(needed)

    def possible(self) -> set[str]:
        """Those that some node reads, and none names as its output."""
        every = [part for node in self._plan.nodes.values() for part in _parts(node)]
        read = {key for node in every for key in _reads(node, surely=False)}
        return read.difference(*map(_writes, every))

    def _certain_nodes(self) -> Iterator[Map]:
        place = Place(START)
        # A loop with no way out has been refused, so this comes to a choice or to the end.
        while len(jumps := self._plan.jumps(place)) == 1:
            if (node := self._plan.nodes.get((place := jumps[0].to).name)) is None:
                return
            for part in _parts(node):
                if part.keys() & {"fallback", "body"}:
                    return
                if "steps" not in part:
                    yield part


def _parts(node: Map) -> Iterator[Map]:
    yield node
    for inner in node.get("steps") or node.get("body") or ():
        yield from _parts(inner)


def _writes(node: Map) -> set[str]:
    given = node.get("with") or node.get("params") or {}
    named = given.get("output_key"), *map(node.get, ("output_key", "output", "outputs"))
    return {key for n in named if n for key in ([n] if isinstance(n, str) else n)}


def _reads(value: Any, surely: bool) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _reads(item, surely)
    elif is_template(value) and not (surely and GUARDED.search(value)):
        try:
            tree = environment.parse(value)
        except Exception:  # Python or a description, which only looks like a template
            return
        if surely and tree.find(_CONDITIONAL):  # type: ignore[arg-type]
            return
        for node in tree.find_all((nodes.Getattr, nodes.Getitem)):
            match node:
                case nodes.Getattr(node=nodes.Name(name="state"), attr=key) if key not in _METHODS:
                    yield key
                case nodes.Getitem(node=nodes.Name(name="state"), arg=nodes.Const(value=str(key))):
                    yield key


_METHODS = ("get", "keys", "values", "items")
