"""Reading one turn of Thought / Action / Action Input / Final Answer, as models really write it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_LABEL = re.compile(
    r"""[\s>#*_`-]{0,12} (?:\d{1,3}[.)]\s{0,3}[*_]{0,3})?
        (thought|action[ _-]?input|action|observation|final[ _-]?answer)
        \s?\d{0,3} (?: [*_`]{0,3} \s? [:：] (?:[*_`]{1,3}(?=\s|$)|\*\*)? )""",
    re.IGNORECASE | re.VERBOSE,
)
# A label that follows a thought on the same line.
_RUN_ON = re.compile(
    r"(?<=[.!?] )(?=\**(?:Final Answer|Action)\**:)|(?<=\S )(?=\**Action Input\**:)"
)
_NO_ACTION = ("", "none", "n/a", "null")
_CALL = re.compile(r"([^\s(\[{]+)\s*(?:\((.*)\)|\[(.*)\]|(\{.*\}))\s*", re.DOTALL)


class Turn(NamedTuple):
    thought: str
    action: str | None = None
    input: str = ""
    answer: str | None = None


def parse(text: str) -> Turn | None:
    """None if it has neither an action nor an answer before the first observation."""
    sections = list(_sections(_unwrapped(text)))
    labels = [label for label, _, _ in sections]
    sections = sections[: labels.index("observation")] if "observation" in labels else sections
    thoughts, answer = list[str](), None
    for position, (label, body, _) in enumerate(sections):
        follows = sections[position + 1] if position + 1 < len(sections) else ("", "", "")
        has_input = follows[0] == "actioninput"
        if label == "action" and (answer is None or has_input):
            name, given = _action(body)
            given = _unfenced(follows[1]) if has_input else given
            if re.sub(r"\W|_", "", name.lower()) == "finalanswer" and given:
                answer = answer or given
            elif name.lower() not in _NO_ACTION:
                # Even after an answer: that one was written without the action's result.
                return Turn("\n".join(thoughts), name, given)
        elif label == "finalanswer" and answer is None:
            later = (whole for _, _, whole in sections[position + 1 :])
            answer = "\n".join((body, *later)).strip() or None
        elif label == "thought" and answer is None and body.strip():
            thoughts.append(body.strip())
    return None if answer is None else Turn("\n".join(thoughts), answer=answer)


def _sections(text: str) -> Iterator[tuple[str, str, str]]:
    """Each label, its text, and both as written. Inside a code fence nothing is a label."""
    label, body, whole, fenced = "thought", list[str](), list[str](), False
    for written in re.split(r"\r\n?|\n", text):
        runs_on = not fenced and label != "finalanswer" and not _holds_data(written, label)
        for line in _RUN_ON.split(written) if runs_on else [written]:
            if not fenced and (match := _LABEL.match(line)):
                yield label, "\n".join(body), "\n".join(whole)
                label, body, whole = (
                    re.sub(r"[ _-]", "", match[1].lower()),
                    [line[match.end() :]],
                    [line],
                )
            else:
                body.append(line)
                whole.append(line)
            fenced ^= line.count("```") % 2 == 1 and label != "thought"
    yield label, "\n".join(body), "\n".join(whole)


def _holds_data(line: str, label: str) -> bool:
    match = _LABEL.match(line)
    return (match[1].lower() if match else label).endswith(("input", "answer"))


def _unwrapped(text: str) -> str:
    """Without a fence round the whole turn."""
    text = text.strip()
    if text.startswith("```") and text.endswith("```") and "\n" in text:
        return text[text.index("\n") + 1 : -3]
    return text


def _unfenced(text: str) -> str:
    text = text.strip()
    if text.startswith("```"):
        inside = text[3:].partition("```")[0]
        return re.sub(r"\A[\w+-]*[ \t]*\n", "", inside).strip("\n")
    if text.count("```") == 1:  # the end of a fence that began before the label
        return text.partition("```")[0].strip()
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] == "`" else text


def _action(body: str) -> tuple[str, str]:
    """The tool's name, and its input if that is written like a function call."""
    body = body.strip()
    if match := _CALL.fullmatch(body.strip("`")):
        return match[1].strip("`*'\""), (match[2] or match[3] or match[4] or "").strip()
    return body.partition("\n")[0].strip(" `*'\"[]."), ""
