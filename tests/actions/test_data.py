import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtea.actions import ActionError, run
from tests.support.raw import serving

TEAS = [
    {"name": "sencha", "price": 4, "tags": ["green"], "farm": {"land": "JP"}},
    {"name": "assam", "price": 2.5, "tags": ["black"], "farm": {"land": "IN"}},
    {"name": "mystery", "price": None},
]


async def test_json_goes_both_ways():
    text = (await run("json.stringify", input={"é": [1, None]}))["output"]
    assert await run("json.parse", input=f"\ufeff{text}") == {"parsed": {"é": [1, None]}}
    with pytest.raises(ActionError, match=r"not JSON.*line 2"):
        await run("json.parse", input='{"a":\n}')


@pytest.mark.parametrize("name", ["query", "expression"])
async def test_transform(name):
    result = await run("json.transform", input=TEAS, **{name: "[?price > `3`].name"})
    assert result == {"transformed": ["sencha"]}


@pytest.mark.parametrize(
    ("params", "message"),
    [({"query": "[?"}, "JMESPath"), ({"query": "abs(@)"}, "JMESPath"), ({}, "needs .* `query`")],
)
async def test_transform_fails_clearly(params, message):
    with pytest.raises(ActionError, match=message):
        await run("json.transform", input=TEAS, **params)


@pytest.mark.parametrize("name", ["data", "input"])
async def test_validate_gives_each_error_with_its_path(name):
    properties = {"mail": {"format": "email"}, "cups": {"items": {"type": "integer"}}}
    schema = {"type": "object", "required": ["who"], "properties": properties}
    bad = await run("data.validate", schema=schema, **{name: {"mail": "no", "cups": [1, "2"]}})
    assert not bad["valid"]
    assert sorted(error["path"] for error in bad["errors"]) == ["", "cups[1]", "mail"]
    assert all(error["message"] for error in bad["errors"])
    good = await run("data.validate", schema=schema, **{name: {"who": 1, "mail": "a@b.example"}})
    assert good == {"valid": True, "errors": []}


async def test_validate_refuses_a_bad_schema_and_fetches_nothing():
    with pytest.raises(ActionError, match="schema"):
        await run("data.validate", data=1, schema={"type": "whole"})
    async with serving(lambda peer: peer.answer({})) as server:
        with pytest.raises(ActionError, match="Nothing is fetched"):
            await run("data.validate", data=1, schema={"$ref": f"{server.url}/schema"})
    assert server.connections == 0


async def test_merge():
    sources = [{"a": {"x": 1}, "b": 1}, {"a": {"y": 2}}]
    before = copy.deepcopy(sources)
    assert await run("data.merge", sources=sources) == {"merged": {"a": {"y": 2}, "b": 1}}
    deep = await run("data.merge", sources=sources, deep=True)
    assert deep == {"merged": {"a": {"x": 1, "y": 2}, "b": 1}}
    assert sources == before


@pytest.mark.parametrize(
    ("key", "operator", "value", "names"),
    [
        ("price", "eq", 4, "sencha"),
        ("price", "eq", None, "mystery"),
        ("price", "ne", 4, "assam mystery"),
        ("price", "gt", 2.5, "sencha"),
        ("price", "gte", 2.5, "sencha assam"),
        ("price", "lt", 4, "assam"),
        ("price", "lte", 4, "sencha assam"),
        ("farm.land", "in", ["IN", "CN"], "assam"),
        ("tags", "contains", "green", "sencha"),
    ],
)
async def test_filter(key, operator, value, names):
    result = await run("data.filter", input=TEAS, key=key, operator=operator, value=value)
    assert [tea["name"] for tea in result["filtered"]] == names.split()
    assert result["count"] == len(names.split())


async def test_filter_compares_cells_as_numbers_and_says_when_it_cannot():
    cells = ["10", "9", ""]
    assert (await run("data.filter", input=cells, operator="gt", value=9))["filtered"] == ["10"]
    assert (await run("data.filter", input=cells))["count"] == 2
    with pytest.raises(ActionError, match="cannot compare 'ten'"):
        await run("data.filter", input=["ten"], operator="gt", value=9)


@pytest.mark.parametrize(
    "text",
    [
        'id,note\n007,"a, b"\n8,"two\nlines"\n',
        '\ufeffid;note\r\n007;a, b\r\n\r\n8;"two\nlines"\r\n;\r\n',
        'Tea report\n\nid\tnote\n007\ta, b\n8\t"two\nlines"',
        'Tea report,\n,\n id , note \n007,"a, b"\n8,"two\nlines"',
        'sep=|\nid|note\n007|a, b\n8|"two\nlines"',
    ],
)
async def test_csv_as_people_save_it(text):
    records = [{"id": "007", "note": "a, b"}, {"id": "8", "note": "two\nlines"}]
    assert await run("csv.parse", input=text) == {"records": records, "count": 2}


async def test_csv_with_one_column_or_no_header():
    one = await run("csv.parse", input="text\nHello, you\nBye\n")
    assert one["records"] == [{"text": "Hello, you"}, {"text": "Bye"}]
    bare = await run("csv.parse", input="1:2\n3:4", delimiter=":", headers=False)
    assert bare["records"] == [["1", "2"], ["3", "4"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n1,2\n1,2,3\n", "line 4 has 3 cells"),
        ('a,b\n1,2\n"3,4\n', "line 3 has a stray or an unclosed quote"),
        ("a,a\n1,2\n", "two columns called `a`"),
        ("a,b;c\n1,2;3\n", "could be ',' or ';'"),
    ],
)
async def test_csv_that_is_wrong_or_ambiguous(text, message):
    with pytest.raises(ActionError, match=message):
        await run("csv.parse", input=text)


async def test_csv_cells_are_never_formulas():
    rows = [{"a": "=1+1", "b": -3}, {"a": "-3", "c": [1]}, {"a": " @x"}]
    output = (await run("csv.stringify", input=rows))["output"]
    assert output.splitlines() == ["a,b,c", "'=1+1,-3,", "-3,,[1]", "' @x,,"]


CELL = st.text('ab,;"\n é').map("x{}".format)


@given(st.lists(st.fixed_dictionaries({"one": CELL, "two": CELL}), min_size=1))
async def test_csv_round_trip(records):
    text = (await run("csv.stringify", input=records))["output"]
    assert (await run("csv.parse", input=text))["records"] == records
