"""Running one row, in the job's own process or in a worker's."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import orjson

from .. import llm
from ..core import Node
from ..core.composite import Attempt
from ..middleware import Quota, QuotaError, StorageError, ambient
from ..middleware._errors import UnknownPrice
from ..workflow import StepError, Workflow
from ._recorder import Log, Recorder, place
from ._records import Call, Fault, Finished, Task
from ._status import Load

_GENERAL = (llm.AccountError, QuotaError, StorageError, UnknownPrice, ImportError)
_RAISED_IN = re.compile(r"Raised in .*?`([^`]+)`")


class Runner:
    def __init__(
        self, node: Node[Any, Any], record: Callable[[Call], Awaitable[None]], cap: Quota | None
    ) -> None:
        self._workflow = node if isinstance(node, Workflow) else None
        self._cap = cap
        self._recorder = Recorder(record, self._cap)
        self._waits = ambient.Waits()
        self._load = Load()

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Around the run in which `run` is called."""
        token, caps = ambient.waits.set(self._waits), (self._cap,) if self._cap else ()
        try:
            with ambient.applying(outer=(self._recorder,), inner=caps):
                yield
        finally:
            ambient.waits.reset(token)

    def pressure(self) -> tuple[int, float]:
        """How many calls are waiting for a limit, and how busy the event loop has been."""
        return self._waits.now, self._load()

    async def run(self, task: Task, attempt: Attempt) -> Finished:
        # First, since the node may change the row.
        before = b"" if self._workflow else b'"input":%b,' % as_json(task.row)
        token = place.set((log := Log(task), b""))
        try:
            outcome = await attempt(task.row)
        finally:
            place.reset(token)
        cost, error, outputs = self._recorder.unreported(), outcome.error, outcome.outputs
        if error is None:
            try:
                state = as_json(outputs[-1] if outputs else None)
                every = b"" if len(outputs) == 1 else b',"outputs":%b' % as_json(outputs)
            except (ValueError, TypeError, RecursionError) as problem:
                error = TypeError(f"the result cannot be written as JSON: {problem}")
            else:
                line = b'"ok":true,%b"state":%b%b}' % (before, state, every)
                return Finished(line, None, log.worth, cost, None, log.halt)
        cause = error._cause if isinstance(error, StepError) else error
        fault = _fault(error, cause)
        row = self._workflow._redactor.clean(task.row) if self._workflow else task.row
        forget = log.last if isinstance(cause, llm.OutputError) else None
        return Finished(failed(row, fault).line, fault, log.worth, cost, forget, log.halt)


def _fault(error: Exception, cause: object) -> Fault:
    general = isinstance(cause, _GENERAL) or getattr(cause, "general", False)
    if isinstance(cause, llm.ModelError):
        general = general or cause.status == 404 or cause.code == "unreachable"
    if isinstance(error, StepError):
        return Fault(error.type, error.message, error.node, general)
    notes = getattr(error, "__notes__", [])
    node = next((found[1] for note in notes if (found := _RAISED_IN.match(note))), None)
    message = " ".join([str(error), *(note for note in notes if not _RAISED_IN.match(note))])
    return Fault(type(error).__name__, message, node, general)


def failed(row: Any, fault: Fault) -> Finished:
    error = {"type": fault.type, "message": fault.message, "node": fault.node}
    return Finished(b'"ok":false,"input":%b,"error":%b}' % (as_json(row), as_json(error)), fault)


def as_json(value: Any) -> bytes:
    try:
        return orjson.dumps(value, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # a very long number, or half a surrogate pair
        return json.dumps(value, default=_plain, separators=(",", ":")).encode()


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if hasattr(value, "_asdict"):
        return value._asdict()
    return to_jsonable_python(value, bytes_mode="base64")
