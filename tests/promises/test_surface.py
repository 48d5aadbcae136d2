"""A program written against a release keeps working in every later one."""

from pathlib import Path

from tests.promises.surface import surface

PINNED = Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()


def pairs(owners):
    return {(owner, part) for owner, parts in owners for part in ["", *parts]}


def test_nothing_public_is_gone_or_changed_and_nothing_is_added_by_accident():
    pinned = pairs((owner, parts) for owner, *parts in (line.split(" | ") for line in PINNED))
    now = pairs(surface().items())
    assert sorted(pinned - now) == [], "this would break users' programs"
    assert sorted(now - pinned) == [], "if this is meant to be kept for good, pin it"
