"""Stand-ins for a model, for your own tests: one in the process, and one behind a socket."""

from ._scripted import ScriptedModel
from ._server import ModelServer

__all__ = ["ModelServer", "ScriptedModel"]
