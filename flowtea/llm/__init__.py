"""Language models: call them, stream them, and use them as nodes."""

from ._chunks import Chunk, Reasoning, Reply, Text, ToolCall, Usage
from ._errors import (
    AccountError,
    ContextLengthError,
    ModelError,
    NetworkError,
    RateLimitError,
    RequestError,
    ServerError,
)
from ._messages import Message, Prompt
from ._model import Model, Options, Provider, Request
from ._nodes import call, stream, text
from ._sentences import sentences
from ._spec import model

__all__ = [
    "AccountError",
    "Chunk",
    "ContextLengthError",
    "Message",
    "Model",
    "ModelError",
    "NetworkError",
    "Options",
    "Prompt",
    "Provider",
    "RateLimitError",
    "Reasoning",
    "Reply",
    "Request",
    "RequestError",
    "ServerError",
    "Text",
    "ToolCall",
    "Usage",
    "call",
    "model",
    "sentences",
    "stream",
    "text",
]
