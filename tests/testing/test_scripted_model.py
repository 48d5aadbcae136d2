import pytest

from flowtea import llm
from flowtea.testing import ScriptedModel
from tests.support.clock import VirtualLoop, now


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": VirtualLoop}


async def test_replies_come_in_turn_and_then_run_out():
    calls = [llm.ToolCall("1", "f"), llm.ToolCall("2", "g")]
    model = ScriptedModel(["Hello there", calls[0], calls, llm.RequestError("No.")])
    text, one, two = await llm.call(model).collect(["a b c", "d", "e"])
    assert (text.content, text.usage.input_tokens, text.usage.output_tokens) == (
        "Hello there",
        3,
        2,
    )
    assert (one.tool_calls, one.finish_reason) == ((calls[0],), "tool_calls")
    assert two.tool_calls == tuple(calls)
    with pytest.raises(llm.RequestError, match=r"No\."):
        await model.call("f")
    with pytest.raises(llm.RequestError, match="no reply for request 5"):
        await model.call("g")
    assert [request.messages[-1].text for request in model.requests] == ["a b c", *"defg"]


async def test_a_function_sees_the_request():
    async def script(request):
        return f"{request.messages[0].role} at {request.options['temperature']}"

    assert (await ScriptedModel(script, temperature=1).call("hi")).content == "user at 1"


async def test_with_no_script_it_echoes_within_the_requests_limits():
    model = ScriptedModel()
    assert (await model.call("a b. c", stop=".")).content == "a b"
    reply = await model.call("a b c", max_tokens=2)
    assert (reply.content, reply.finish_reason) == ("a b", "length")


async def test_words_come_at_the_pace_set():
    model = ScriptedModel("a b c", latency=5, token_delay=1)
    timed = (llm.stream(model) | llm.text).map(lambda text: (now(), text))
    assert await timed.collect(["hi"]) == [(5, "a"), (6, " b"), (7, " c")]


async def test_a_wrong_line_is_explained():
    with pytest.raises(TypeError, match="not dict"):
        await ScriptedModel([{"content": "x"}]).call("hi")
