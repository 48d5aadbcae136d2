"""The dataflow engine. It knows nothing of HTTP or models."""

from ._bodies import Outcome, Tagged
from ._builders import attempt, batch, buffer, each, filter, flat_map, map, node, tagged, take
from ._errors import FlowError, LapLimitError, StallError, WiringError
from ._graph import Feedback, Graph, Port
from ._node import Node, run
from ._run import Run
from ._stats import NodeStats
from .events import Event, emit

__all__ = [
    "Event",
    "Feedback",
    "FlowError",
    "Graph",
    "LapLimitError",
    "Node",
    "NodeStats",
    "Outcome",
    "Port",
    "Run",
    "StallError",
    "Tagged",
    "WiringError",
    "attempt",
    "batch",
    "buffer",
    "each",
    "emit",
    "filter",
    "flat_map",
    "map",
    "node",
    "run",
    "tagged",
    "take",
]
