import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import flowtea as ft
from flowtea import llm


@pytest.mark.parametrize(
    "sentences",
    [
        ["It rains.", "Does it?", "Yes!"],
        ["Pi is 3.14 or so.", "See example.com now."],
        ["Dr. Jones met J. Smith, e.g. in the U.S. last year.", "So did I.", "Fine."],
        ['She said "Stop."', "He did...", "(Really.)", "No end"],
        ["1. Boil water.", "2. Add tea."],
        ["你好。", "再见！", "好"],
    ],
)
def test_text_is_cut_at_the_ends_of_sentences(sentences):
    text = " ".join(sentences)
    assert ft.run(llm.sentences, [text]) == sentences
    assert ft.run(llm.sentences, list(text)) == sentences


def test_a_line_break_ends_a_sentence():
    assert ft.run(llm.sentences, ["# Tea\n\n- green\n- black"]) == ["# Tea", "- green", "- black"]


def test_text_with_no_end_is_not_held_for_ever():
    pieces = ft.run(llm.sentences | ft.take(3), itertools.repeat("word "))
    assert [set(piece.split()) for piece in pieces] == [{"word"}] * 3
    assert max(map(len, pieces)) <= 2000


async def test_a_sentence_leaves_as_soon_as_its_end_is_certain():
    async def pieces():
        yield "One."
        yield " Two"
        await asyncio.Event().wait()

    assert await (llm.sentences | ft.take(1)).collect(pieces()) == ["One."]


@given(
    st.lists(st.lists(st.sampled_from([*'aB1 .!\n")。」', "Dr", "e.g"]), max_size=5).map("".join))
)
def test_the_cuts_between_tokens_change_nothing_and_no_text_is_lost(pieces):
    sentences = ft.run(llm.sentences, pieces)
    assert sentences == ft.run(llm.sentences, ["".join(pieces)])
    assert "".join("".join(sentences).split()) == "".join("".join(pieces).split())
