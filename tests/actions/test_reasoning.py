import json

import pytest

from flowtea import actions, llm
from flowtea.testing import ScriptedModel
from tests.support.models import TINY, gguf_of


async def ran(name, *script, **params):
    model = ScriptedModel([s if isinstance(s, str) else json.dumps(s) for s in script])
    with actions.session(models=model):
        result = await actions.run(name, **params)
    assert (result["model"], result["usage"]["total_tokens"] > 0) == ("scripted", True)
    return result, model.requests[0].messages[-1].text


async def test_a_plan_keeps_to_its_number_of_steps():
    replies = {"steps": ["a", "b", "c"]}, {"steps": ["Boil", "Pour"]}
    given = {"goal": "Tea", "constraints": ["no milk"], "resources": "a kettle", "max_steps": 2}
    result, prompt = await ran("plan.create", *replies, **given)
    assert (result["steps"], result["plan"]) == (["Boil", "Pour"], "1. Boil\n2. Pour")
    assert all(text in prompt for text in ("Tea", "- no milk", "a kettle", "at most 2"))


async def test_a_decomposition_is_a_tree_of_limited_depth():
    tree = {"parts": [{"goal": "a", "parts": [{"goal": "a1"}]}, {"goal": "b", "parts": []}]}
    result, prompt = await ran("plan.decompose", tree, goal="G", context="C3", max_depth=2)
    assert (result["sub_goals"], result["depth"], "C3" in prompt) == (["a", "a1", "b"], 2, True)
    assert result["decomposition"] == "- a\n  - a1\n- b"
    with pytest.raises(ValueError, match="from 1 to 5"):
        await ran("plan.decompose", goal="G", max_depth=6)


async def test_each_task_is_ordered_once_even_if_the_model_first_drops_one():
    full = {f"task_{n}": {"reason": "So.", "score": s} for n, s in enumerate([2, 9, 2], 1)}
    given = {"tasks": ["a", "b", "c", "a"], "criteria": "cost"}
    result, prompt = await ran("plan.prioritize", {"task_1": full["task_1"]}, full, **given)
    assert (result["ordered_tasks"], "cost" in prompt) == (["b", "a", "c"], True)
    assert result["scores"] == {"b": 9, "a": 2, "c": 2}


async def test_each_kind_of_analysis_and_explanation_asks_for_something_else():
    kinds = [{"analysis_type": kind} for kind in ("summary", "sentiment", "topics", "entities")]
    kinds += [{"analysis_type": "custom", "custom_prompt": "Count"}, {"custom_prompt": "In Thai"}]
    runs = [await ran("reason.analyze", "Said", input="{text}", **kind) for kind in kinds]
    levels = [{"detail_level": level} for level in ("basic", "intermediate", "advanced")]
    levels += [{"audience": "cooks"}, {"include_examples": False}]
    runs += [await ran("reason.explain", "Said", topic="{text}", **level) for level in levels]
    assert len({prompt for _, prompt in runs if "{text}" in prompt}) == 11
    assert {result["result"] for result, _ in runs} == {"Said"}
    with pytest.raises(ValueError, match="custom_prompt"):
        await ran("reason.analyze", input="x", analysis_type="custom")


async def test_an_inference_has_its_reasoning():
    reply = {"reasoning": "He is a man.", "answer": "Yes"}
    result, prompt = await ran("reason.infer", reply, premises=["Men die"], question="Does he?")
    assert (result["result"], result["reasoning"]) == ("Yes", "He is a man.")
    assert "- Men die" in prompt


async def test_a_strategy_takes_actions_as_tools_and_a_timeout_in_milliseconds():
    script = 'Action: json.parse\nAction Input: {"input": "[7]"}', "Final Answer: 7"
    given = {"strategy": "react", "prompt": "?", "options": {"tools": ["json.parse"]}}
    result, _ = await ran("reason.run", *script, **given)
    assert (result["status"], result["output"]) == ("success", "7")
    assert 'Observation: {"parsed":[7]}' in result["diagnostics"]["scratchpad"]
    with actions.session(models=ScriptedModel(latency=30)), pytest.raises(TimeoutError):
        await actions.run("reason.run", strategy="cot", prompt="?", timeout=20)
    with pytest.raises(actions.ActionError, match="`samples`"):
        await ran("reason.run", strategy="cot", prompt="?", options={"sample": 2})


SMALL = {
    "cot": {"samples": 2},
    "react": {"tools": ["json.parse"], "max_iterations": 2},
    "tot": {"branching_factor": 2, "max_nodes": 3},
    "got": {"branching_factor": 2, "max_nodes": 3},
    "trm": {"max_supervision_steps": 2},
    "adaptive": {"strategies": ["cot", "cod", "aot"]},
}


@pytest.mark.parametrize("strategy", [*SMALL, "cod", "aot"])
async def test_a_strategy_ends_cleanly_on_a_real_model(strategy):
    given = {"strategy": strategy, "prompt": "What is 2 + 3?", "options": SMALL.get(strategy)}
    with llm.Tally() as tally, actions.session():
        model = f"local:{gguf_of(TINY)}"
        result = await actions.run("reason.run", **given, model=model, max_tokens=60, temperature=0)
    assert (result["status"] == "failure") == (result["output"] == "")
    assert result["usage"]["total_tokens"] == tally.usage.total_tokens > 0
