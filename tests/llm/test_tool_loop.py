import asyncio
import itertools
import threading

import orjson
import pytest

import flowtea as ft
from flowtea import llm
from flowtea.testing import ScriptedModel
from tests.support.clock import VirtualLoop, now
from tests.support.flows import Endless, no_task_left, timeline


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": VirtualLoop}


async def wait(seconds: float):
    await asyncio.sleep(seconds)
    return {"waited": seconds}


def waiting(*durations):
    return [llm.ToolCall(str(n), "wait", {"seconds": s}) for n, s in enumerate(durations)]


def as_the_prompt_says(request):
    prompt = request.messages[0].text
    return prompt if request.messages[-1].role == "tool" else waiting(float(prompt))


async def result_of(call, tools=(wait,), **options):
    model = ScriptedModel([call, "done"])
    run = await llm.tools(model, tools, **options).call("hi")
    assert model.requests[1].messages[-1].text == run.tool_results[0].text
    return run.tool_results[0]


async def test_a_run_records_every_round():
    model = ScriptedModel([waiting(3, 2), waiting(1), "All done."], price=llm.Price(1, 1))
    with llm.Tally() as tally:
        run = await llm.tools(model, [wait]).call("hi")
    assert (run.content, run.rounds, run.stop_reason, now()) == ("All done.", 2, "final", 4)
    assert [r.result for r in run.tool_results] == [{"waited": s} for s in (3, 2, 1)]
    assert [m.role[0] for m in run.messages] == list("uattata")
    assert model.requests[2].messages == run.messages[:-1]
    assert (run.usage, tally.requests) == (tally.usage, 3)
    assert orjson.loads(orjson.dumps(run))["tool_calls"][0]["name"] == "wait"


async def test_the_live_loop_yields_each_thing_when_it_happens():
    model = ScriptedModel([waiting(3, 2), "All done."], token_delay=1)
    seen = await timeline(llm.stream(model, tools=[wait]), ["hi"])
    assert [(type(chunk).__name__, at) for chunk, at in seen] == [
        *[("ToolCall", 0), ("ToolCall", 1), ("Reply", 1), ("ToolResult", 3), ("ToolResult", 4)],
        *[("Text", 4), ("Text", 5), ("Reply", 5), ("ToolRun", 5)],
    ]


def test_the_loop_is_a_graph_with_a_feedback_edge():
    node = llm.tools(ScriptedModel(), [wait])
    assert "-.->" in node.mermaid()
    assert repr(node).endswith("-> ToolRun>")
    with pytest.raises(ft.WiringError):
        node | llm.sentences


async def test_one_slow_agent_delays_no_other():
    model, prompts = ScriptedModel(as_the_prompt_says), ["100", *["1"] * 20]
    seen = await timeline(llm.tools(model, [wait], concurrency=3, ordered=False), prompts)
    assert [at for _, at in seen][-2:] == [10, 100]
    seen = await timeline(llm.tools(model, [wait], concurrency=3), prompts)
    assert [(run.content, at) for run, at in seen] == [(prompt, 100) for prompt in prompts]


async def test_concurrent_live_loops_do_not_mix():
    live = llm.stream(ScriptedModel(as_the_prompt_says), 3, tools=[wait]) | llm.text
    assert await live.collect(["3", "1", "2"]) == ["3", "1", "2"]


@pytest.mark.parametrize("ordered", [False, True])
async def test_leaving_stops_the_tools_and_little_was_begun(ordered):
    source, model = Endless(), ScriptedModel(as_the_prompt_says)
    flow = ft.map(lambda n: str(n + 1)) | llm.tools(model, [wait], 5, ordered) | ft.take(1)
    with no_task_left():
        await flow.drain(source)
    assert now() == 1
    assert len(model.requests) <= 7


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (llm.ToolCall("1", "nap"), "no tool `nap`. The tools are: wait"),
        (llm.ToolCall("1", "wait"), "seconds: Field required"),
        (llm.ToolCall("1", "wait", {"seconds": 1, "how": 2}), "how: Extra inputs"),
        (llm.ToolCall("1", "wait", malformed='{"sec'), "not a complete JSON object"),
        (llm.ToolCall("1", "wait", {"seconds": 999}), "longer than 120 s"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(call, words):
    result = await result_of(call)
    assert result.error
    assert words in result.text


async def test_a_tools_exception_goes_back_to_the_model():
    async def fail(politely: bool):
        raise llm.ToolError("no such city") if politely else TimeoutError("mine")

    for politely, text in [(True, "Error: no such city"), (False, "Error: TimeoutError: mine")]:
        assert (
            await result_of(llm.ToolCall("1", "fail", {"politely": politely}), [fail])
        ).text == text


async def test_a_schema_tools_arguments_are_checked_too():
    tool = llm.tool(wait, parameters={"seconds": {"type": "number", "maximum": 5}})
    assert "seconds: 9 is greater" in (await result_of(waiting(9), [tool])).text


async def test_a_long_result_is_cut_and_says_so():
    result = await result_of(waiting(1), max_tool_output=5)
    assert result.text == '{"wai\n[9 more characters were cut off]'


@pytest.mark.parametrize(
    ("verdict", "text"),
    [
        (True, '{"waited":1.0}'),
        ({"seconds": 2}, '{"waited":2.0}'),
        ({"seconds": "x"}, "Error: wrong arguments"),
        (False, "Error: this call was not allowed."),
        (None, "Error: this call was not allowed."),
        ("too long", "Error: this call was not allowed: too long"),
    ],
)
async def test_approval_allows_edits_or_denies(verdict, text):
    assert (await result_of(waiting(1), approve=lambda call: verdict)).text.startswith(text)
    slowly = await result_of(waiting(1), approve=lambda call: asyncio.sleep(9999, verdict))
    assert slowly.text.startswith(text)


async def test_a_forced_choice_holds_for_the_first_round():
    model = ScriptedModel([waiting(1), "done"])
    await llm.tools(model, [wait], tool_choice="wait").call("hi")
    assert [request.options["tool_choice"] for request in model.requests] == ["wait", "auto"]


@pytest.mark.parametrize("rounds", [0, 3])
async def test_running_out_of_rounds_is_a_stop_reason(rounds):
    model = ScriptedModel(itertools.repeat(waiting(1)))
    run = await llm.tools(model, [wait], max_tool_rounds=rounds).call("hi")
    assert (run.stop_reason, run.rounds, len(run.tool_calls)) == (
        "max_tool_rounds",
        rounds,
        rounds + 1,
    )


async def test_a_tool_with_no_function_is_left_to_the_caller():
    agent = llm.tools(
        ScriptedModel([llm.ToolCall("7", "ask_user"), "Thanks."]), [{"name": "ask_user"}]
    )
    run = await agent.call("hi")
    assert (run.stop_reason, run.tool_calls[-1].id) == ("tool_calls", "7")
    run = await agent.call([*run.messages, llm.Message("tool", "yes", tool_call_id="7")])
    assert run.content == "Thanks."


async def test_what_a_server_wants_echoed_stays_with_its_turn():
    model = ScriptedModel([llm.Reply("", tuple(waiting(1)), echo={"origin": "x"}), "done"])
    await llm.tools(model, [wait]).call("hi")
    assert model.requests[1].messages[1].echo == {"origin": "x"}


async def test_each_call_has_a_span_and_reports_its_result():
    events = []
    await llm.tools(ScriptedModel([waiting(1, 2), "ok"]), [wait]).call("hi", on_event=events.append)
    assert sorted(e.kind for e in events if e.node == "wait") == sorted(
        ["start", "tool_result", "end"] * 2
    )


def test_blocking_tools_all_run_at_once_and_one_that_hangs_is_left_behind():
    barrier, release = threading.Barrier(50), threading.Event()

    def wait(seconds: float):
        return release.wait(60) if seconds else barrier.wait(60)

    model = ScriptedModel(as_the_prompt_says)
    runs = ft.run(llm.tools(model, [wait], concurrency=50), ["0"] * 50)
    assert sorted(run.tool_results[0].result for run in runs) == list(range(50))
    [run] = ft.run(llm.tools(model, [wait], tool_timeout=0.05), ["1"])
    release.set()
    assert "longer than" in run.tool_results[0].text
