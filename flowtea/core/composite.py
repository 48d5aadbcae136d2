"""A base for the layers above, whose nodes are made of other nodes and have methods besides."""

from __future__ import annotations

from typing import TypeVar

from ._mermaid import Diagram, Wire
from ._node import Node
from ._stage import Start
from ._stats import Meters
from ._types import Edge

A = TypeVar("A")
B = TypeVar("B")


class Composite(Node[A, B]):
    def __init__(self, name: str, inner: Node[A, B], yields: object = None) -> None:
        """`yields` is for when the inner node's annotations say less than is known."""
        self._yields = yields
        self._name = name
        self._inner = inner
        self._takes = inner._takes

    def _connect(self, edge: Edge) -> Edge:
        edge.check(self._name, self._takes)
        return Edge(self._yields or self._inner._connect(edge).type, self._name)

    def _prepare(self, meters: Meters) -> Start:
        return self._inner._prepare(meters)

    def _whole_stream_part(self) -> str | None:
        return self._inner._whole_stream_part()

    def _draw(self, diagram: Diagram, wire: Wire) -> Wire:
        return self._inner._draw(diagram, wire)._replace(edge=self._connect(wire.edge))
