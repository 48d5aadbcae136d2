"""What outlasts a run: long-term memory, an index for retrieval, and a graph of entities."""

from ._documents import Document, split
from ._graph import Entity, KnowledgeGraph, Relation
from ._index import Index
from ._memory import Entry, Memory

__all__ = [
    "Document",
    "Entity",
    "Entry",
    "Index",
    "KnowledgeGraph",
    "Memory",
    "Relation",
    "split",
]
