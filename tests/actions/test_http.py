import httpx
import pytest

from flowtea.actions import ActionError, run
from tests.support.raw import serving


def echo(peer):
    peer.answer({"line": peer.line, "headers": peer.headers, "body": peer.body.decode()})


def redirecting(status, to):
    return lambda peer: echo(peer) if "/end" in peer.line else peer.answer(b"", status, location=to)


@pytest.mark.parametrize("method", ["get", "post", "put", "patch", "delete"])
async def test_a_request_and_its_response(method):
    async with serving(echo) as server:
        params = {"params": {"q": "a&b"}, "headers": {"X-Tea": "green"}, "json": {"n": 1}}
        response = (await run(f"http.{method}", url=f"{server.url}/x?k=1", **params))["response"]
    assert (response["status"], response["headers"]["content-type"]) == (200, "application/json")
    sent = response["body"]
    assert sent["line"] == f"{method.upper()} /x?k=1&q=a%26b HTTP/1.1"
    assert (sent["headers"]["x-tea"], sent["body"]) == ("green", '{"n":1}')
    assert sent["headers"]["content-type"] == "application/json"


async def test_text_is_sent_and_returned_as_it_is():
    kind = "text/plain; charset=latin-1"
    async with serving(lambda peer: peer.answer(b"th\xe9", content_type=kind)) as server:
        response = (await run("http.post", url=server.url, body="[1]"))["response"]
    assert (server.requests[0].body, response["body"]) == (b"[1]", "thé")


async def test_a_bad_status_fails_without_showing_the_query():
    async with serving(lambda peer: peer.answer(b"gone", 404)) as server:
        with pytest.raises(httpx.HTTPStatusError, match=r"/x got HTTP 404: gone"):
            await run("http.get", url=f"{server.url}/x?key=private")
        result = await run("http.get", url=server.url, raise_for_status=False)
    assert result["response"]["status"] == 404


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"headers": {"X-Name": "a\r\nX-Admin: 1"}}, "line break"),
        ({"headers": {"X\nY": "a"}}, "line break"),
        ({"body": "a", "json": 1}, "not both"),
        ({"url": "file:///notes"}, "whole address"),
        ({"url": "items"}, "whole address"),
    ],
)
async def test_a_bad_request_is_not_sent(params, message):
    async with serving(echo) as server:
        with pytest.raises(ActionError, match=message):
            await run("http.post", **{"url": server.url} | params)
    assert server.connections == 0


async def test_a_silent_server_and_an_endless_body_are_left():
    async def flood(peer):
        peer.begin()
        while True:
            peer.chunk(b"x" * 65536)
            await peer.writer.drain()

    async with serving(lambda peer: peer.until_client_leaves()) as server:
        with pytest.raises(TimeoutError, match=r"longer than 0\.05 s"):
            await run("http.get", url=server.url, timeout=0.05)
    async with serving(flood) as server:
        with pytest.raises(ActionError, match="max_bytes"):
            await run("http.get", url=server.url, max_bytes=100_000)


@pytest.mark.parametrize(("status", "method", "body"), [(303, "GET", ""), (307, "POST", "tea")])
async def test_a_redirect_in_one_origin_keeps_the_headers(status, method, body):
    async with serving(redirecting(status, "/end")) as server:
        result = await run("http.post", url=server.url, body="tea", headers={"X-Key": "k"})
    sent = result["response"]["body"]
    assert (sent["line"].split()[0], sent["body"], sent["headers"]["x-key"]) == (method, body, "k")


async def test_another_origin_gets_no_credentials_and_no_body():
    headers = {"Authorization": "private", "Cookie": "private", "X-Key": "private"}
    async with serving(echo) as other, serving(redirecting(307, f"{other.url}/end")) as server:
        result = await run("http.get", url=server.url, headers=headers)
        assert "private" not in result["response"]["body"]["headers"].values()
        with pytest.raises(httpx.HTTPStatusError, match="307"):
            await run("http.post", url=server.url, body="private")
    assert len(other.requests) == 1


async def test_endless_redirects_stop():
    async with serving(redirecting(302, "/again")) as server:
        with pytest.raises(ActionError, match="more than 10 times"):
            await run("http.get", url=server.url)
