import asyncio
from pathlib import Path

import pytest

import flowtea as ft
from flowtea import actions, stores
from tests.support.servers import free_port, redis_serving
from tests.support.workflows import loaded


@pytest.fixture(params=["file", "redis"])
def where(request, tmp_path):
    if request.param == "file":
        yield "memory.db"
    else:
        with redis_serving(tmp_path) as url:
            yield url


async def test_values_outlast_their_run(where):
    async def run(name, **params):
        with actions.session({"ltm": {"path": where}}):
            return await actions.run(f"ltm.{name}", **params)

    await run("store", key="ada", value={"likes": ["绿茶"]}, metadata={"from": "chat"})
    await run("store", key="null", value=None)
    await run("store", key="ada", value="coffee", namespace="*")
    await run("store", key="brief", value="绿茶", ttl=0.001)
    await asyncio.sleep(0.01)
    ada = {"value": {"likes": ["绿茶"]}, "metadata": {"from": "chat"}}
    assert await run("retrieve", key="ada") == ada | {"found": True}
    assert (await run("retrieve", key="null", default=1))["value"] is None
    assert (await run("retrieve", key="brief", default=1))["value"] == 1
    for query in ("绿茶", "chat", "Ada"):
        assert await run("search", query=query) == {"results": [{"key": "ada", **ada}], "count": 1}
    assert (await run("search", query="ada null", limit=1))["count"] == 1
    assert (await run("search", query="chat", namespace="*"))["count"] == 0
    assert [(await run("delete", key="ada"))["deleted"] for _ in range(2)] == [True, False]
    assert (await run("search", query="chat"))["count"] == 0


async def test_what_cannot_be_stored_or_reached_says_so():
    with pytest.raises(TypeError, match="must be JSON"):
        await stores.Memory("m.db").store("a", object())
    with pytest.raises(ft.StorageError, match="cannot use Redis at 127") as caught:
        await stores.Memory(f"redis://:hunter2@127.0.0.1:{free_port()}").retrieve("a")
    assert "hunter2" not in str(caught.value)


async def test_no_store_gets_a_workflows_secret():
    text = """
        settings: {retrieval: {path: index.db}, graph: {path: graph.db}}
        nodes:
          - {uses: ltm.store, with: {key: a, value: {k: "x {{ secrets.KEY }}"}}}
          - {uses: retrieval.upsert, with: {text: "x {{ secrets.KEY }}"}}
          - {uses: graph.store_entity, with: {entity_id: "{{ secrets.KEY }}"}}
    """
    await loaded(text, secrets={"KEY": "hunter2hunter2"}).call({})
    [row] = await stores.KnowledgeGraph("graph.db").query("MATCH (e:Entity) RETURN e.id AS id")
    assert row["id"].startswith("***")
    assert (await stores.Memory(".flowtea/ltm.db").retrieve("a")).value == {"k": f"x {row['id']}"}
    assert not any(b"hunter2" in path.read_bytes() for path in Path().rglob("*.db*"))


async def test_namespaces_made_of_secrets_stay_apart():
    text = """
        - {uses: ltm.retrieve, with: {key: a, namespace: "{{ secrets.WHO }}"}}
        - {uses: ltm.store, with: {key: a, value: 1, namespace: "{{ secrets.WHO }}"}}
    """
    runs = [await loaded(text, secrets={"WHO": who}).call({}) for who in ("ann1", "bob2", "ann1")]
    assert [state["found"] for state in runs] == [False, False, True]
