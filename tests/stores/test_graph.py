import asyncio
from pathlib import Path

import pytest

import flowtea as ft
from flowtea import actions, stores, workflow
from tests.support.workflows import loaded

ODD = 'x\'}) DETACH DELETE e // "$id" \\'


async def test_context_reaches_as_far_as_its_hops_in_both_directions():
    with actions.session():
        await actions.run("graph.store_entity", entity_id="a", entity_type="old")
        given = {"entity_type": "tea", "properties": {"n": [1, None]}}
        assert await actions.run("graph.store_entity", entity_id="a", **given) == {"stored": True}
        for pair in ("ab", "cb", "cd", "ab", "aa"):
            ends = {"from_entity": pair[0], "to_entity": pair[1]}
            await actions.run("graph.store_relation", **ends, relation_type="near")
        for hops, ids, count in [(0, "a", 0), (1, "ab", 2), (2, "abc", 3), (9, "abcd", 4)]:
            found = await actions.run("graph.retrieve_context", entity_id="a", hops=hops)
            assert "".join(entity["entity_id"] for entity in found["entities"]) == ids
            assert len(found["relations"]) == count
        nothing = await actions.run("graph.retrieve_context", entity_id="z")
    assert found["entities"][0] == {"entity_id": "a", **given}
    assert nothing == {"entities": [], "relations": []}


@pytest.mark.parametrize("text", [ODD, "[1, 2]", '{"a": 1}', "007", "2020-01-01", "茶"])
async def test_values_stay_text(text):
    graph = stores.KnowledgeGraph()
    await graph.store_entity(text, text, {text: text})
    await graph.store_relation(text, "b", text, {text: text})
    entities, relations = await graph.context(text)
    assert entities[0] == stores.Entity(text, text, {text: text})
    assert relations == [stores.Relation(text, "b", text, {text: text})]
    query = "MATCH (e:Entity) WHERE e.type = $t RETURN e.id AS id"
    assert await graph.query(query, {"t": text}) == [{"id": text}]


@pytest.mark.parametrize(
    "cypher", ["MATCH (e) DELETE e", "load from 'a.csv' RETURN *", "COPY (RETURN 1) TO 'b.csv'"]
)
async def test_a_models_query_can_only_read_the_graph(cypher):
    Path("a.csv").write_text("private")
    with actions.session():
        tool = actions.as_tool("graph.query").function
        assert await tool(cypher="MATCH (e:Entity) RETURN count(e) AS n") == {"rows": [{"n": 0}]}
        with pytest.raises(ValueError, match="may only read"):
            await tool(cypher=cypher)


async def test_mistakes_are_named():
    with pytest.raises(workflow.WorkflowError, match="give the value in `params`"):
        loaded("""{uses: graph.query, with: {cypher: "RETURN '{{ state.x }}'"}}""")
    with pytest.raises(ValueError, match="Parser exception"):
        await stores.KnowledgeGraph().query("MATCH (")
    Path("notes.txt").write_text("Not a database. " * 1000)
    with pytest.raises(ft.StorageError, match=r"notes\.txt"):
        await stores.KnowledgeGraph("notes.txt").store_entity("a")
    assert Path("notes.txt").read_text() == "Not a database. " * 1000


async def test_two_objects_on_one_file_lose_nothing():
    graphs = [stores.KnowledgeGraph("graph.db"), stores.KnowledgeGraph("./graph.db")]
    await asyncio.gather(*(graphs[n % 2].store_entity(str(n)) for n in range(40)))
    await asyncio.sleep(0.2)  # so that the file is opened afresh
    assert await graphs[0].query("MATCH (e:Entity) RETURN count(e) AS n") == [{"n": 40}]
