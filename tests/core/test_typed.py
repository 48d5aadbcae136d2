"""Guarantee: a mismatch is caught by type checkers, and again at wiring."""

import functools
import json
import re
import subprocess
import sys
import typing as t
from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from pathlib import Path

import pytest

import flowtea as ft

CASES = Path(__file__).with_name("typing_cases.py")


class Invoice:
    pass


class CreditNote(Invoice):
    pass


class Row(t.TypedDict):
    name: str


class Sized(t.Protocol):
    size: int


def parse(text: str) -> Invoice: ...
def shout(text: str) -> str: ...


def join(yields, takes, between=None):
    def first(item) -> yields: ...
    def second(item: takes): ...

    return (ft.map(first) if between is None else ft.map(first) | between) | ft.map(second)


def test_the_error_names_both_nodes_and_both_types():
    with pytest.raises(ft.WiringError) as caught:
        ft.map(parse) | ft.take(3) | ft.map(shout)
    assert str(caught.value) == "cannot connect `parse` (yields Invoice) to `shout` (takes str)."


@pytest.mark.parametrize(
    ("yields", "takes"),
    [
        (CreditNote, Invoice),
        (int, float),
        (int, int | None),
        (t.Any, int),
        (int, object),
        (int, t.TypeVar("T")),
        (list[int], Sequence[float]),
        (tuple[int, int], Iterable[int]),
        (tuple[int, int], tuple[int, ...]),
        (dict[str, int], Mapping[str, int]),
        (dict[str, int], Iterable[str]),
        (Row, dict[str, t.Any]),
        (dict[str, str], Row),
        (Invoice, Sized),
        (t.Literal["a"], str),
        (t.NewType("Id", int), int),
        (t.Annotated[int, "m"], int),
        (Awaitable[int], int),
        ("Unknown", int),
        ("Invoice", Invoice),
    ],
)
def test_types_that_may_fit_are_accepted(yields, takes):
    assert isinstance(join(yields, takes), ft.Node)


@pytest.mark.parametrize(
    ("yields", "takes"),
    [
        (Invoice, CreditNote),
        (float, int),
        (int | None, int),
        (None, int),
        (list[int], list[str]),
        (list[int], Sequence[str]),
        (dict[str, int], Mapping[str, str]),
        (tuple[int, str], tuple[int, int]),
        (tuple[int], tuple[int, int]),
        (Awaitable[int], str),
        ("Invoice", "str"),
    ],
)
def test_types_that_cannot_fit_are_refused(yields, takes):
    with pytest.raises(ft.WiringError, match="cannot connect `first`"):
        join(yields, takes)


@pytest.mark.parametrize(
    ("between", "right", "wrong"),
    [
        (ft.batch(2), list[int | None], list[str]),
        (ft.filter(bool), int, str),
        (ft.each(ft.buffer(1)), int | None, int),
        (ft.tagged(ft.map(str)), ft.Tagged[int | None, str], ft.Tagged[int | None, int]),
        (ft.attempt(ft.map(str)), ft.Outcome, str),
    ],
    ids=repr,
)
def test_types_pass_through_the_builders(between, right, wrong):
    join(int | None, right, between)
    with pytest.raises(ft.WiringError):
        join(int | None, wrong, between)


def test_generators_partials_and_objects_are_read():
    async def lengths(words: AsyncIterator[str]) -> AsyncIterator[int]:
        yield 0

    def scale(factor: float, n: int) -> list[int]: ...

    class Reader:
        async def __call__(self, n: int) -> bytes: ...

    flow = ft.node(lengths) | ft.flat_map(functools.partial(scale, 2)) | ft.map(Reader())
    assert repr(flow) == "<Node lengths | scale | Reader: str -> bytes>"


def test_ports_are_checked_too():
    g = ft.Graph(int)
    with pytest.raises(ft.WiringError, match=r"`input` \(yields int\) to `shout`"):
        g.input.map(shout)
    with pytest.raises(ft.WiringError, match=r"to `feedback` \(takes str\)"):
        g.feedback(str).connect(g.input)
    g = ft.Graph(int, name="numbers")
    with pytest.raises(ft.WiringError, match=r"to `numbers` \(takes int\)"):
        ft.map(shout) | g.output(g.input)


def check(*command):
    result = subprocess.run([sys.executable, "-m", *command, CASES], capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr
    return result.stdout


def marked_lines():
    lines = CASES.read_text().splitlines()
    return {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}


def test_mypy_infers_flows_and_flags_mismatches():
    report = check("mypy", "--strict")
    assert {int(n) for n in re.findall(r":(\d+): error", report)} == marked_lines(), report


def test_pyright_infers_flows_and_flags_mismatches():
    report = check("pyright", "--outputjson", "--pythonpath", sys.executable)
    errors = [d for d in json.loads(report)["generalDiagnostics"] if d["severity"] == "error"]
    assert {d["range"]["start"]["line"] + 1 for d in errors} == marked_lines(), report
