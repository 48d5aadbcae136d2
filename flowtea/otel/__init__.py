"""OpenTelemetry spans for a run's nodes, model calls and tools."""

from ._tracing import Tracing

__all__ = ["Tracing"]
