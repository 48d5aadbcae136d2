"""Language models: call them, stream them, and use them as nodes."""

from ._chunks import Chunk, Embedding, EmbeddingBatch, Reasoning, Reply, Text, ToolCall, Usage
from ._errors import (
    AccountError,
    ContextLengthError,
    ModelError,
    NetworkError,
    RateLimitError,
    RequestError,
    ServerError,
)
from ._fallback import fallback
from ._image import Image
from ._messages import Message, Prompt
from ._model import Model
from ._nodes import call, embed, stream, text
from ._prices import Price
from ._provider import Provider
from ._request import Options, Request
from ._sentences import sentences
from ._spec import model
from ._spending import Tally

__all__ = [
    "AccountError",
    "Chunk",
    "ContextLengthError",
    "Embedding",
    "EmbeddingBatch",
    "Image",
    "Message",
    "Model",
    "ModelError",
    "NetworkError",
    "Options",
    "Price",
    "Prompt",
    "Provider",
    "RateLimitError",
    "Reasoning",
    "Reply",
    "Request",
    "RequestError",
    "ServerError",
    "Tally",
    "Text",
    "ToolCall",
    "Usage",
    "call",
    "embed",
    "fallback",
    "model",
    "sentences",
    "stream",
    "text",
]
