"""Language models: call them, stream them, and use them as nodes."""

from ._chunks import (
    Chunk,
    Embedding,
    EmbeddingBatch,
    Reasoning,
    Reply,
    Text,
    ToolCall,
    ToolResult,
    ToolRun,
    Usage,
)
from ._errors import (
    AccountError,
    ContextLengthError,
    ModelError,
    NetworkError,
    OutputError,
    RateLimitError,
    RequestError,
    ServerError,
)
from ._extract import extract
from ._fallback import fallback
from ._image import Image
from ._mcp import mcp_tools
from ._messages import Message, Prompt
from ._model import Model
from ._nodes import call, embed, stream, text, tools
from ._prices import Price
from ._provider import Provider
from ._request import Options, Request
from ._sentences import sentences
from ._spec import model
from ._spending import Tally
from ._tool_runner import ToolError
from ._tools import Tool, tool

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
    "OutputError",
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
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "ToolRun",
    "Usage",
    "call",
    "embed",
    "extract",
    "fallback",
    "mcp_tools",
    "model",
    "sentences",
    "stream",
    "text",
    "tool",
    "tools",
]
