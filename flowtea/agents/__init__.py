"""Agents, built from models and graphs."""

from ._react import AgentResult, ReAct

__all__ = ["AgentResult", "ReAct"]
