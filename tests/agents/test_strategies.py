"""Each strategy, led through its real search by a scripted model."""

import itertools
import json
import re
from fractions import Fraction

import pytest

import flowtea as ft
from flowtea import agents, llm
from flowtea.testing import ScriptedModel
from tests.support.clock import VirtualLoop, now


@pytest.fixture
def anyio_backend():
    return "asyncio", {"loop_factory": VirtualLoop}


def asked(request):
    return request.messages[-1].text


def part(request, name):
    found = re.search(rf"^{name}:\n(.*?)\n\n", asked(request), re.S | re.M)
    return found[1] if found else ""


def steps(*texts, answer=False):
    return json.dumps({"steps": [{"text": text, "is_answer": answer} for text in texts]})


@pytest.mark.parametrize(
    ("text", "status", "output"),
    [
        ("1. Add.\n2. Check.\nConclusion: 42", "success", "42"),
        ("The answer: maybe 4.\n**Final Answer:** 42\n", "success", "42"),
        ('I write "Conclusion:" last.', "incomplete", 'I write "Conclusion:" last.'),
        ("Conclusion: 42\n\nHope that helps!", "success", "42"),
        ("I wonder.", "incomplete", "I wonder."),
        (llm.Reply("Conclusion: 4", finish_reason="length"), "incomplete", "Conclusion: 4"),
    ],
)
async def test_a_chain_ends_in_its_marked_conclusion(text, status, output):
    found = await agents.chain_of_thought(ScriptedModel(text)).call("?")
    assert (found.strategy, found.status, found.output) == ("cot", status, output)


async def test_samples_run_together_and_vote_each_with_its_own_seed():
    answers = ["Lyon", "Paris.", "paris", "Nice", "PARIS"]
    model = ScriptedModel(lambda r: f"Conclusion: {answers[r.options['seed']]}", latency=1)
    found = await agents.chain_of_draft(model, samples=5).call("?")
    assert (found.output, now(), found.usage.output_tokens) == ("Paris.", 1, 10)
    assert found.diagnostics["votes"] == {"Paris.": 3, "Lyon": 1, "Nice": 1}
    assert "five words" in asked(model.requests[0])


async def test_algorithm_of_thoughts_shows_backtracking_and_needs_an_answer():
    model = ScriptedModel(["Try 1. Go back.\nAnswer: 2", "Try 1. Try 2."])
    found = await agents.algorithm_of_thoughts(model).call("?")
    lost = await agents.algorithm_of_thoughts(model, examples=["Mine"]).call("?")
    assert (found.output, lost.output, lost.status) == ("2", "", "failure")
    assert "Go back" in part(model.requests[0], "Examples")
    assert part(model.requests[1], "Examples") == "Mine"


def moves(numbers):
    for (i, a), (j, b) in itertools.permutations(enumerate(numbers), 2):
        rest = [n for k, n in enumerate(numbers) if k not in (i, j)]
        for sign, value in {"+": a + b, "-": a - b, "*": a * b, "/": b and a / b}.items():
            yield f"{a} {sign} {b} = {value}, left: {' '.join(map(str, [*rest, value]))}"


def left(text):
    return [Fraction(n) for n in text.rpartition(": ")[2].split()]


def reaches_24(numbers):
    return numbers == [24] or any(reaches_24(left(move)) for move in moves(numbers))


def player_of_24(request):
    """It judges well, except that it loves 4 + 9, from which there is no way on."""
    if last := part(request, "Last step"):
        good = 1 if left(last) == [24] else 0.6 * reaches_24(left(last))
        return json.dumps({"score": 0.9 if last.startswith("4 + 9") else good})
    numbers = left(part(request, "Steps so far") or part(request, "Problem"))
    every = list(moves(numbers))
    good = [move for move in every if reaches_24(left(move))]
    return steps(*every[:2], *good[:1], answer=len(numbers) == 2)


@pytest.mark.parametrize("search", ["best_first", "dfs", "bfs"])
async def test_the_tree_backs_out_of_a_dead_end_and_makes_24(search):
    model = ScriptedModel(player_of_24)
    found = await agents.tree_of_thoughts(model, search=search).call("Make 24 of: 4 9 10 13")
    path, expanded = found.diagnostics["best_path"], found.diagnostics["expanded"]
    assert expanded[1] == ["4 + 9 = 13, left: 10 13 13"]
    assert (found.status, left(found.output), len(path)) == ("success", [24], 3)
    for before, step in zip([": 4 9 10 13", *path], path, strict=False):
        assert step in moves(left(before))
    assert found.diagnostics["requests"] == len(model.requests)


def endless_tree(request):
    scores = {"a": 0.7, "b": 0.6, "aa": 0.5, "ab": 0.4, "ba": 0.55}
    if last := part(request, "Last step"):
        return json.dumps({"score": scores.get(last, 0.3)})
    parent = part(request, "Steps so far").rpartition(" ")[2]
    return steps(*(parent + x for x in "abc"[: int(re.search(r"up to (\d)", asked(request))[1])]))


@pytest.mark.parametrize(
    ("options", "order", "nodes"),
    [
        ({}, "a b ba aa ab bb", 14),
        ({"search": "bfs"}, "a b ba aa ab bb", 14),
        ({"search": "dfs"}, "a aa ab b ba bb", 14),
        ({"search": "bfs", "beam_width": 1}, "a aa", 6),
        ({"max_depth": 2}, "a b", 6),
        ({"max_nodes": 5}, "a b", 5),
        ({"min_score": 0.58}, "a b", 6),
        ({"branching_factor": 1}, "a aa", 3),
    ],
)
async def test_each_option_of_the_tree_shapes_the_search(options, order, nodes):
    tree = agents.tree_of_thoughts(ScriptedModel(endless_tree), **{"branching_factor": 2} | options)
    found = await tree.call("?")
    assert " ".join(path[-1] for path in found.diagnostics["expanded"][1:]) == order
    assert (found.diagnostics["nodes"], found.status, found.output) == (nodes, "incomplete", "a")


async def test_siblings_go_together_through_the_models_limits_and_usage_adds_up():
    model = ScriptedModel(endless_tree, latency=1, middleware=[quota := ft.Quota()])
    found = await agents.tree_of_thoughts(model, search="bfs", top_k=2).call("?")
    assert (now(), len(found.diagnostics["candidates"])) == (6, 2)
    assert (quota.status().requests, quota.status().tokens) == (13 + 39, found.usage.total_tokens)
    poor = ScriptedModel(endless_tree, middleware=[ft.Quota(max_requests=5)])
    with pytest.raises((ft.QuotaError, ExceptionGroup)):
        await agents.tree_of_thoughts(poor).call("?")
    assert len(poor.requests) == 5


def weaver(request):
    def thought(answer):
        return json.dumps({"reasoning": "So.", "answer": answer})

    if solution := part(request, "Solution"):
        answer = solution.rpartition(" ")[2]
        return json.dumps({"score": {"red": 0.3, "blue": 0.4, "red+blue": 0.95}.get(answer, 0.1)})
    if "Merge" in asked(request):
        return thought("red+blue")
    number = re.search(r"take number (\d)", asked(request))
    return thought("blue" if number and number[1] == "2" else "red" if number else "grey")


@pytest.mark.parametrize("aggregation", ["synthesis", "weighted"])
async def test_the_graph_merges_several_parents(aggregation):
    model = ScriptedModel(weaver, latency=1)
    found = await agents.graph_of_thoughts(model, aggregation=aggregation).call("?")
    best = found.diagnostics["thoughts"][found.diagnostics["best"]]
    assert (found.status, found.output, now()) == ("success", "red+blue", 4)
    assert (best["operation"], sorted(best["parents"])) == ("merge", [0, 1, 2])
    [merging] = [request for request in model.requests if "Merge" in asked(request)]
    assert ("(weight 0.40)" in asked(merging)) == (aggregation == "weighted")


@pytest.mark.parametrize(
    ("limit", "size"), [({"max_nodes": 5}, 5), ({"max_depth": 2}, 7), ({"threshold": 0.4}, 3)]
)
async def test_a_vote_merges_without_the_model_and_limits_end_the_graph(limit, size):
    graph = agents.graph_of_thoughts(ScriptedModel(weaver), aggregation="voting", **limit)
    thoughts = (await graph.call("?")).diagnostics["thoughts"]
    assert len(thoughts) == size
    assert [t["answer"] for t in thoughts if t["operation"] == "merge"] == ["red"] * (size > 3)


@pytest.mark.parametrize(
    ("scores", "options", "best", "why"),
    [
        ([0.2, 0.5, 0.95], {}, "2", "threshold"),
        ([0.2, 0.5], {"act_threshold": 0.5}, "1", "threshold"),
        ([0.2, 0.6, 0.6, 0.3], {}, "1", "plateau"),
        ([0.6, 0.5], {"patience": 1}, "0", "plateau"),
        ([0.1, 0.2, 0.3], {"max_supervision_steps": 3}, "2", "max_steps"),
    ],
)
async def test_refinement_returns_its_best_answer(scores, options, best, why):
    turns = ([str(n), json.dumps({"critique": f"c{n}", "score": s})] for n, s in enumerate(scores))
    model = ScriptedModel(itertools.chain(*turns))
    found = await agents.recursive_refinement(model, **options).call("?")
    assert (found.output, found.diagnostics["stop_reason"]) == (best, why)
    assert (len(model.requests), part(model.requests[2], "Critique")) == (2 * len(scores), "c0")


async def test_adaptive_says_what_it_chose_and_offers_react_only_with_tools():
    def clock() -> str:
        return "noon"

    choice = json.dumps({"strategy": "react", "reason": "It needs the clock."})
    model = ScriptedModel([choice, "Action: clock\nAction Input: {}", "Final Answer: Noon"])
    with llm.Tally() as tally:
        found = await agents.adaptive(model, tools=[clock], approve=print).call("What time is it?")
    assert (found.strategy, found.output, found.usage) == ("adaptive", "Noon", tally.usage)
    assert found.diagnostics["reason"] == "It needs the clock."
    assert "not allowed" in found.diagnostics["scratchpad"][2]

    model = ScriptedModel([choice] * 3 + ["Conclusion: 4"])
    found = await agents.adaptive(model).call("2 + 2?")
    assert (found.diagnostics["chosen"], found.diagnostics["unreadable"]) == ("cot", 1)


NAMES = ["cot", "cod", "react", "aot", "tot", "got", "trm", "adaptive"]


@pytest.mark.parametrize("name", NAMES)
async def test_nonsense_ends_every_strategy_cleanly_and_problems_keep_their_order(name):
    node = agents.strategy(name, ScriptedModel("Um.", latency=1), concurrency=2)
    short, long = await node.collect(["Why?", "Why not, after all?"])
    assert "success" not in (short.status, long.status) or name == "react"
    assert 0 < short.usage.input_tokens < long.usage.input_tokens
    assert ("-.->" in node.mermaid()) == (name in ("tot", "got", "trm", "adaptive", "react"))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("tot", {"max_dept": 2}, "Did you mean `max_depth`"),
        ("tot", {"search": "astar"}, "best_first, bfs or dfs"),
        ("trm", {"act_threshold": 9}, "from 0 to 1"),
        ("cot", {"tools": []}, "no option `tools`"),
        ("adaptive", {"strategies": ["react"]}, "some of"),
        ("tree", {}, "the strategies are"),
    ],
)
def test_a_wrong_option_is_refused_before_any_call(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        agents.strategy(name, ScriptedModel(), **options)
