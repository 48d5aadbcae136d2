import itertools

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flowtea.net import EventReader


def read(*pieces, **options):
    reader = EventReader(**options)
    return [event for piece in pieces for event in reader.feed(piece)]


@pytest.mark.parametrize(
    ("stream", "events"),
    [
        (b"data: a\n\n", [("message", b"a")]),
        (b"data:a\r\n\r\ndata:  b\r\r", [("message", b"a"), ("message", b" b")]),
        (b"data: a\ndata\ndata: b\n\n", [("message", b"a\n\nb")]),
        (b"event: ping\nid: 4\nretry: 1\ndata: {}\n\n", [("ping", b"{}")]),
        (b": keep-alive\n\nevent: empty\n\n\n\ndata: a\n\n", [("message", b"a")]),
        (b"\xef\xbb\xbfdata: a\n\n", [("message", b"a")]),
        (b'error: {"code":400}\n\n', [("error", b'{"code":400}')]),
        (b"data: a\n\ndata: cut", [("message", b"a")]),
    ],
)
def test_framing_is_the_same_whole_and_byte_by_byte(stream, events):
    assert read(stream) == events
    assert read(*(bytes([byte]) for byte in stream)) == events


def test_unicode_line_separators_are_content():
    payload = "a\u2028b\u2029c\x85d\x0be\x0cf".encode()
    assert read(b"data: " + payload + b"\n\n") == [("message", payload)]


lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=8)
events = st.tuples(st.sampled_from(["message", "delta"]), st.lists(lines, min_size=1, max_size=3))


@given(st.lists(events, max_size=5), st.sampled_from(["\n", "\r", "\r\n"]), st.data())
def test_any_way_of_cutting_the_bytes_gives_the_same_events(sent, newline, data):
    text = data.draw(st.sampled_from(["", "\ufeff"]))
    for name, content in sent:
        fields = [f"event: {name}"] * (name != "message") + [f"data: {line}" for line in content]
        noise = data.draw(st.sampled_from([[], [""], [": comment"], [": comment", ""]]))
        text += newline.join([*noise, *fields, "", ""])
    stream = text.encode()
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(stream))))), len(stream)]
    pieces = [stream[start:end] for start, end in itertools.pairwise(cuts)]
    assert read(*pieces) == [(name, "\n".join(content).encode()) for name, content in sent]


def test_an_event_without_its_blank_line_can_be_looked_at():
    reader = EventReader()
    assert reader.feed(b"data: [DONE]\n") == []
    assert reader.unfinished() == ("message", b"[DONE]")


@pytest.mark.parametrize("pieces", [[b"data: ", *[b"x" * 10] * 11], [b"data: %0101d\n\n" % 0]])
def test_an_event_past_the_cap_is_refused(pieces):
    with pytest.raises(httpx.DecodingError, match="over 100 bytes"):
        read(*pieces, max_event_bytes=100)


def test_the_cap_is_on_one_event_and_not_on_the_stream():
    assert len(read(b"data: x\n\n" * 1000, max_event_bytes=100)) == 1000
