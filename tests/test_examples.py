"""Every example, run as the README says."""

from flowtea.testing import ModelServer
from tests.support.programs import ROOT, python

EXAMPLES = ROOT / "examples"


def test_each_example_has_a_test():
    for path in EXAMPLES.glob("*.py"):
        assert any(name.startswith(f"test_{path.stem}") for name in globals()), path


def test_quickstart_needs_no_key_and_no_server():
    done = python(EXAMPLES / "quickstart.py")
    assert "uses HuggingFaceTB/SmolLM2-360M-Instruct" in done.stderr
    lines = [line.split(" | ", 1) for line in done.stdout.splitlines()]
    assert len({prompt for prompt, _ in lines}) == 3
    assert any("tea" in sentence for _, sentence in lines)


def test_quickstart_takes_another_model():
    with ModelServer("One. Two.", api_key="sk-test") as server:
        settings = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "sk-test"}
        done = python(EXAMPLES / "quickstart.py", "openai:gpt-4.1-mini", **settings)
    sentences = sorted(line.split(" | ")[1] for line in done.stdout.splitlines())
    assert sentences == ["One."] * 3 + ["Two."] * 3


def test_fan_out_accounts_for_every_request():
    *failures, total = python(EXAMPLES / "fan_out.py").stdout.splitlines()
    assert [line.split(":")[0] for line in failures] == [
        f"review {n}" for n in range(999, 10_000, 1000)
    ]
    assert total.startswith("9,990 of 10,000 answered")


def test_paginate_reads_every_page_once():
    drawing, teas = python(EXAMPLES / "paginate.py").stdout.split("\n\n")
    assert "-.->" in drawing
    sizes = {"green": 6, "black": 2, "oolong": 4}
    expected = [f"{kind} tea {n + 1}" for kind, size in sizes.items() for n in range(size)]
    assert sorted(teas.strip().splitlines()) == sorted(expected)
