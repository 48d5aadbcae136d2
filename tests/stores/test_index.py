import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowtea as ft
from flowtea import actions, llm, stores
from flowtea.stores import Document
from flowtea.testing import ScriptedModel
from tests.support.models import ENCODER, gguf_of

TEXTS = {
    "en": "Kettles boiled the water",
    "fr": "Le THÉ est prêt",
    "zh": "我喜欢喝绿茶和咖啡",
    "ja": "東京でラーメンを食べました",
    "kyoto": "京都の寺",
    "ko": "서울에서 커피를 마셨다",
    "th": "ฉันชอบดื่มชาเขียว",
    "hi": "मुझे किताब पसंद है",
    "ru": "Зелёный чай",
    "ar": "أُحِبُّ الشَّاي",
}


async def ids(index, query, **options):
    return [found.id for found in await index.recall(query, **options)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        *[
            ("boiling kettle", "en"),
            ("pret", "fr"),
            ("绿茶", "zh"),
            ("茶", "zh"),
            ("茶是什么？", "zh"),
        ],
        *[("東京", "ja"), ("ﾗｰﾒﾝ", "ja"), ("커피", "ko"), ("ชาเขียว", "th"), ("किताब", "hi")],
        *[("ЗЕЛЕНЫЙ", "ru"), ("الشاي", "ar"), ("कातिब", ""), ("北京", ""), ("zebra", ""), ("", "")],
    ],
)
async def test_words_are_found_in_any_script(query, expected):
    index = stores.Index()
    await index.upsert(Document(text, id) for id, text in TEXTS.items())
    assert await ids(index, query) == expected.split()


@pytest.mark.parametrize(
    "query",
    ['"tea', "tea NOT milk", "text: tea*", "NEAR(tea", "-tea ^", "tea'; DROP TABLE x;--", "\0tea"],
)
async def test_quotes_and_operators_are_just_text(query):
    await (index := stores.Index()).upsert([Document("tea with milk", "a"), "teapot"])
    await (memory := stores.Memory("m.db")).store("a", "tea with milk")
    assert await ids(index, query) == [entry.key for entry in await memory.search(query)] == ["a"]


@pytest.mark.parametrize("model", [None, ScriptedModel()])
async def test_namespaces_filters_replacing_and_clearing(model):
    index = stores.Index("index.db", model)
    await index.upsert(Document("green tea", "a", {"year": 2020, "tags": ["hot", "asia"]}))
    await index.upsert([Document("tea", "b", {"year": 2021, "a.b'": True}), Document("tea", "c")])
    await index.upsert(Document("green tea", "z"), namespace="other")
    assert await ids(index, "green tea", top_k=1) == ["a"]
    assert await ids(index, "tea", namespace="other") == ["z"]
    for filter, expected in [
        ({"tags": "hot", "year": 2020.0}, ["a"]),
        ({"year": [2020, 2021]}, ["b", "a"]),
        ({"a.b'": True}, ["b"]),
        ({"a.b'": 1}, []),
    ]:
        assert await ids(index, "tea", filter=filter) == expected

    other = stores.Index("index.db", model)
    await other.upsert(Document("coffee", "a"))
    assert (await other.delete("b"), await other.delete("b")) == (True, False)
    assert await ids(index, "green tea") == (["c", "a"] if model else ["c"])
    assert (await other.clear(), await ids(index, "tea coffee")) == (2, [])
    assert await ids(index, "tea", namespace="other") == ["z"]


async def test_rare_words_lead_and_common_ones_still_count():
    await (index := stores.Index()).upsert(f"tea {n}" for n in range(1500))
    await index.upsert(f"milk {n}" for n in range(2000))
    await index.upsert([Document("oolong cake", "a"), Document("oolong tea", "b")])
    assert await ids(index, "oolong tea", top_k=2) == ["b", "a"]
    assert len(await ids(index, "oolong tea", top_k=5)) == 5


async def test_an_unchanged_text_is_not_embedded_again_and_another_model_is_refused():
    index = stores.Index("index.db", model := ScriptedModel())
    await index.upsert(["tea", "milk", " "]), await index.upsert(["tea", "sugar"])
    assert [request.texts for request in model.requests] == [("tea", "milk"), ("sugar",)]
    for other in (
        llm.model("ollama:x", api_base="http://127.0.0.1:9"),
        ScriptedModel(dimensions=8),
    ):
        for work in (
            stores.Index("index.db", other).upsert,
            stores.Index("index.db", other).recall,
        ):
            with pytest.raises(ValueError, match="256 numbers from scripted"):
                await work("coffee")
    assert len(await stores.Index("index.db").recall("tea")) == 1
    with pytest.raises(ft.StorageError, match="not a flowtea memory"):
        await stores.Memory("index.db").retrieve("a")


async def test_the_actions_find_by_meaning_and_by_words_with_a_real_model():
    texts = ["The cat sleeps on the sofa", "Shares fell sharply", "Error XK-4471 in the pump"]
    with actions.session({"retrieval": {"model": f"local:{gguf_of(ENCODER)}"}}):
        for n, text in enumerate(texts):
            put = await actions.run("retrieval.upsert", text=text, id=n, metadata={"n": n})
        for query, expected in [("a kitten napping", 0), ("stock market", 1), ("xk 4471", 2)]:
            found = (await actions.run("retrieval.recall", query=query, top_k=2))["retrieval"]
            best, second = found["memories"]
            assert (best["id"], best["metadata"]) == (str(expected), {"n": expected})
            assert 1 >= best["score"] > second["score"] > 0
        cleared = await actions.run("retrieval.clear")
    assert put["retrieval"]["last_upsert"]["id"] == "2"
    assert cleared == {"retrieval": {"namespace": "default", "cleared": 3}}


@given(st.text("ab .\n茶。", max_size=300), st.integers(2, 40), st.floats(0, 0.5))
def test_chunks_fit_and_cover_the_text(text, size, share):
    chunks, covered = ft.run(stores.split(size, int(size * share)), [text]), set()
    for chunk in chunks:
        start = chunk.metadata["start"]
        assert 0 < len(chunk.text) <= size
        assert text.startswith(chunk.text, start)
        covered.update(range(start, start + len(chunk.text)))
    assert all(n in covered for n, char in enumerate(text) if not char.isspace())


async def test_chunks_end_at_the_best_break_and_know_their_source():
    whole = Document(
        "One two three. Four five.\n\nSix seven eight. Nine ten eleven.", "d", {"k": 1}
    )
    chunks = await stores.split(34, 0).collect([whole])
    assert [chunk.text for chunk in chunks] == whole.text.split("\n\n")
    assert (chunks[1].id, chunks[1].metadata) == ("d#1", {"document_id": "d", "k": 1, "start": 27})
