"""Named actions: JSON-like parameters in, a dict out. Workflows and models call them by name."""

from ._registry import Action, ActionError, action, get, names, run
from ._session import session
from ._tools import as_tool

__all__ = ["Action", "ActionError", "action", "as_tool", "get", "names", "run", "session"]
