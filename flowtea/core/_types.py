"""Reading item types from annotations, and judging whether two of them fit.

Only a certain mismatch is refused. Whatever cannot be read or compared counts as `Any`.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from collections import abc
from dataclasses import dataclass, replace
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Never, NoReturn, Union, get_args, get_origin

from ._errors import WiringError

_PROMOTIONS: dict[type, tuple[type, ...]] = {float: (int,), complex: (int, float)}


@dataclass(frozen=True, slots=True)
class Edge:
    """What is known, before a run, of the items at some point of a flow."""

    type: Any = Any
    producer: str = "input"
    narrowed: bool = False
    """A filter or a split has passed only some of them, perhaps by their type."""

    def narrow(self) -> Edge:
        return replace(self, narrowed=True)

    def check(self, consumer: str, takes: Any) -> None:
        if _may_fit(self.type, takes) if self.narrowed else fits(self.type, takes):
            return
        raise WiringError(
            f"cannot connect `{self.producer}` (yields {describe(self.type)}) "
            f"to `{consumer}` (takes {describe(takes)})."
        )


def signature_types(fn: abc.Callable[..., Any]) -> tuple[Any, Any]:
    """The types of a callable's first argument and of its result."""
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):  # many built-ins have no signature
        return Any, fn if isinstance(fn, type) else Any
    first = next(iter(signature.parameters.values()), None)
    takes = Any if first is None else _resolve(first.annotation, fn)
    return takes, fn if isinstance(fn, type) else _resolve(signature.return_annotation, fn)


def _resolve(annotation: Any, fn: Any) -> Any:
    if annotation is inspect.Signature.empty:
        return Any
    if not isinstance(annotation, str):
        return NoneType if annotation is None else annotation
    while isinstance(fn := inspect.unwrap(fn), functools.partial):
        fn = fn.func
    module = sys.modules.get(getattr(fn, "__module__", ""))
    try:
        # One at a time, so that a name known only to type checkers spoils no other annotation.
        resolved = eval(annotation, getattr(fn, "__globals__", getattr(module, "__dict__", {})))
    except Exception:
        return Any
    return NoneType if resolved is None else resolved


def awaited(annotation: Any) -> Any:
    origin = get_origin(annotation) or annotation
    if origin in (Union, UnionType):
        return union(map(awaited, get_args(annotation)))
    if isinstance(origin, type) and issubclass(origin, abc.Awaitable):
        return (get_args(annotation) or [Any])[-1]
    return annotation


def element(annotation: Any) -> Any:
    """The item type of an iterable or async iterable type."""
    origin, args = get_origin(annotation), get_args(annotation)
    if origin is tuple:
        return union(arg for arg in args if arg is not ...)
    standard = isinstance(origin, type) and origin.__module__.startswith(
        ("builtins", "collections")
    )
    return args[0] if standard and args else Any


def union(types: abc.Iterable[Any]) -> Any:
    members = tuple(types)
    return Any if not members or Any in members else Union[members]  # noqa: UP007


def _members(annotation: Any) -> list[Any]:
    if get_origin(annotation) is Annotated:
        return _members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for arg in get_args(annotation) for member in _members(arg)]
    if hasattr(annotation, "__supertype__"):  # a NewType
        return _members(annotation.__supertype__)
    if get_origin(annotation) is Literal:
        return [type(value) for value in get_args(annotation)]
    return [NoneType if annotation is None else annotation]


def fits(given: Any, wanted: Any) -> bool:
    return all(any(_fits_one(g, w) for w in _members(wanted)) for g in _members(given))


def _may_fit(given: Any, wanted: Any) -> bool:
    return any(
        _fits_one(g, w) or _fits_one(w, g) for g in _members(given) for w in _members(wanted)
    )


def _fits_one(given: Any, wanted: Any) -> bool:
    given_class, wanted_class = get_origin(given) or given, get_origin(wanted) or wanted
    if given in (Any, Never, NoReturn) or wanted is Any:
        return True
    if not (isinstance(given_class, type) and isinstance(wanted_class, type)):
        return True
    if hasattr(wanted_class, "__required_keys__"):  # a TypedDict is a plain dict at run time
        wanted = wanted_class = dict
    try:
        if not issubclass(given_class, (wanted_class, *_PROMOTIONS.get(wanted_class, ()))):
            return False
    except TypeError:  # a protocol that cannot be checked
        return True
    return _arguments_fit(given, wanted)


def _arguments_fit(given: Any, wanted: Any) -> bool:
    given_args, wanted_args = get_args(given), get_args(wanted)
    if not given_args or not wanted_args:
        return True
    origins = get_origin(given), get_origin(wanted)
    alike = origins[0] is origins[1] or all(o in (dict, abc.Mapping) for o in origins)
    if alike and ... not in given_args + wanted_args:
        return len(given_args) == len(wanted_args) and all(map(fits, given_args, wanted_args))
    return fits(element(given), element(wanted))


def describe(annotation: Any) -> str:
    if annotation is NoneType:
        return "None"
    if get_origin(annotation) in (Union, UnionType):
        return " | ".join(map(describe, get_args(annotation)))
    if isinstance(annotation, type) and not get_args(annotation):
        return annotation.__name__
    return re.sub(r"(?:[A-Za-z_]\w*\.|<locals>\.)+(?=[A-Za-z_])", "", str(annotation))
