import pytest

from flowtea import llm


@pytest.fixture(params=["llama-server", "ollama", "local"])
def encoder(request):
    if request.param == "local":
        return llm.model("local")
    if request.param == "ollama":
        return llm.model("ollama:minilm", api_base=request.getfixturevalue("ollama"))
    return llm.model("openai:minilm", api_base=request.getfixturevalue("llama_encoder") + "/v1")


async def test_embeddings_mean_something_and_keep_their_order(encoder):
    texts = ["The new movie is awesome", *(f"Invoice {n} is overdue" for n in range(20))]
    texts.append("The new movie is so great")
    with llm.Tally() as tally:
        first, *others = await llm.embed(encoder, concurrency=2, batch_size=8).collect(texts)
    cosines = [sum(map(float.__mul__, first.vector, other.vector)) for other in others]
    assert len(first.vector) == 384
    assert cosines[-1] == pytest.approx(0.894, abs=0.01)
    assert max(cosines[:-1]) < 0.3
    assert tally.usage.input_tokens > 100
