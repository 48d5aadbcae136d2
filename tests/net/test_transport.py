import asyncio
import gzip
import socket

import httpx
import pytest

from tests.support.raw import eventually, serving


async def test_a_request_and_its_response_arrive_unchanged(client):
    async with serving(lambda peer: peer.answer(b"made", 201, x_one="1")) as server:
        response = await client.put(
            f"{server.url}/a%2Fb/é?q=a+b%26", content=b"x", headers={"A": "b"}
        )
    [request] = server.requests
    assert request.line == "PUT /a%2Fb/%C3%A9?q=a+b%26 HTTP/1.1"
    assert (request.body, request.headers["a"]) == (b"x", "b")
    assert "content-type" not in request.headers
    assert (response.status_code, response.text, response.headers["x-one"]) == (201, "made", "1")


async def test_large_and_streamed_uploads_arrive_whole(client):
    async def parts():
        for _ in range(3):
            yield b"y" * 300_000

    async with serving(lambda peer: peer.answer(b"%d" % len(peer.body))) as server:
        assert (await client.post(server.url, content=b"x" * 3_000_000)).text == "3000000"
        assert (await client.post(server.url, content=parts())).text == "900000"


async def test_connections_are_reused(client):
    async with serving(lambda peer: peer.answer(b"ok")) as server:
        for _ in range(5):
            await client.get(server.url)
    assert server.connections == 1


async def test_a_compressed_body_is_decoded_once(client):
    body = gzip.compress(b"hello")
    async with serving(lambda peer: peer.answer(body, content_encoding="gzip")) as server:
        assert (await client.get(server.url)).text == "hello"


async def test_the_pool_keeps_no_cookies_and_follows_no_redirects(client):
    def handle(peer):
        peer.answer(b"", 302, set_cookie="session=secret", location="/other")

    async with serving(handle) as server:
        url = f"http://localhost:{server.port}"
        assert (await client.get(url)).status_code == 302
        client.cookies.clear()
        await client.get(url)
    assert ["cookie" in request.headers for request in server.requests] == [False, False]


async def test_a_latin_1_reason_phrase_is_no_failure(client):
    reply = b"HTTP/1.1 200 Tr\xe8s bien\r\ncontent-length: 2\r\nx-name: Ren\xe9\r\n\r\nok"
    async with serving(lambda peer: peer.write(reply)) as server:
        response = await client.get(server.url)
    assert (response.text, response.headers["x-name"]) == ("ok", "René")
    assert response.reason_phrase.endswith("bien")


async def test_a_port_where_nobody_listens_is_a_connect_error(client):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(httpx.ConnectError):
            await client.get(f"http://127.0.0.1:{unlistening.getsockname()[1]}")


async def test_hanging_up_after_the_request_is_not_a_connect_error_and_is_not_repeated(client):
    def handle(peer):
        peer.answer(b"ok") if len(server.requests) == 1 else peer.close()

    async with serving(handle) as server:
        await client.post(server.url, content=b"warms the connection")
        with pytest.raises(httpx.RemoteProtocolError, match="hung up"):
            await client.post(server.url, content=b"costs money")
    assert len(server.requests) == 2


async def test_an_answer_that_is_not_http_is_a_protocol_error(client):
    async with serving(lambda peer: peer.write(b"SSH-2.0-OpenSSH\r\n\r\n")) as server:
        with pytest.raises(httpx.RemoteProtocolError, match="not valid HTTP"):
            await client.get(server.url)


async def test_a_header_with_a_line_break_is_refused_without_being_quoted(client):
    async with serving(lambda peer: peer.answer(b"ok")) as server:
        with pytest.raises(httpx.LocalProtocolError) as caught:
            await client.get(server.url, headers={"authorization": "sk-secret\nx: y"})
    assert "secret" not in str(caught.value)
    assert not server.requests


async def test_only_http_urls_are_fetched(client):
    with pytest.raises(httpx.UnsupportedProtocol):
        await client.get("ftp://127.0.0.1/file")


async def test_a_malformed_chunk_header_fails_even_with_no_timeout(client):
    async def handle(peer):
        peer.begin()
        peer.chunk(b"fine")
        await asyncio.sleep(0.05)
        peer.write(b"zz\r\nbroken\r\n")
        await peer.until_client_leaves()

    async with serving(handle) as server:
        with pytest.raises(httpx.RemoteProtocolError):
            await client.get(server.url, timeout=None)


async def test_an_upload_that_nobody_reads_times_out(client):
    async with serving(lambda peer: asyncio.sleep(60), read_bodies=False) as server:
        with pytest.raises(httpx.WriteTimeout):
            await client.post(server.url, content=b"x" * 50_000_000, timeout=0.3)


async def test_an_answer_that_comes_before_the_upload_is_over_is_delivered(client):
    async def handle(peer):
        peer.answer(b"too large", 413)
        await asyncio.sleep(60)

    async with serving(handle, read_bodies=False) as server:
        response = await client.post(server.url, content=b"x" * 50_000_000)
    assert (response.status_code, response.text) == (413, "too large")


@pytest.mark.parametrize("said", [b"", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"])
async def test_silence_times_out_and_hangs_up(client, said):
    async with serving(lambda peer: peer.write(said)) as server:
        with pytest.raises(httpx.ReadTimeout):
            await client.get(server.url, timeout=0.2)
        await eventually(lambda: server.open == 0)


async def test_the_read_timeout_does_not_count_the_readers_own_time(client):
    go_on = asyncio.Event()

    async def handle(peer):
        peer.begin()
        peer.chunk(b"one")
        await go_on.wait()
        peer.chunk(b"two")
        peer.end()

    async with serving(handle) as server, client.stream("GET", server.url, timeout=0.5) as response:
        pieces = response.aiter_raw()
        assert await anext(pieces) == b"one"
        await asyncio.sleep(0.7)
        go_on.set()
        assert [piece async for piece in pieces] == [b"two"]


async def test_data_that_came_before_a_cut_is_delivered_first(client):
    def handle(peer):
        peer.begin()
        peer.chunk(b"out of memory")
        peer.close()

    async with serving(handle) as server, client.stream("GET", server.url) as response:
        await asyncio.sleep(0.1)
        pieces = response.aiter_raw()
        assert await anext(pieces) == b"out of memory"
        with pytest.raises(httpx.RemoteProtocolError, match="cut short"):
            await anext(pieces)


async def test_a_slow_reader_slows_the_socket(client):
    sent = 0

    async def handle(peer):
        nonlocal sent
        peer.begin()
        while sent < 1000:
            peer.chunk(b"x" * 1_000_000)
            await peer.writer.drain()
            sent += 1

    async with serving(handle) as server, client.stream("GET", server.url):
        await asyncio.sleep(0.5)
    assert sent < 50


async def test_a_header_cannot_smuggle_another(client):
    async with serving(lambda peer: peer.answer(b"")) as server:
        with pytest.raises(httpx.LocalProtocolError):
            await client.get(server.url, headers={"a": "b\r\nadmin: yes"})
    assert server.requests == []


async def test_a_get_is_sent_again_when_an_idle_connection_has_just_been_closed(client):
    def handle(peer):
        return peer.close() if len(server.requests) == 2 else peer.answer(b"ok")

    async with serving(handle) as server:
        assert [(await client.get(server.url)).text for _ in range(2)] == ["ok", "ok"]


@pytest.mark.parametrize(
    ("method", "said", "body"),
    [
        ("HEAD", b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 204 None\r\n\r\n", b""),
        ("GET", b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok", b"ok"),
    ],
)
async def test_answers_without_a_body_keep_the_connection(client, method, said, body):
    async with serving(lambda peer: peer.write(said)) as server:
        for _ in range(2):
            assert (await client.request(method, server.url)).content == body
    assert server.connections == 1


async def test_a_body_may_end_with_the_connection(client):
    def handle(peer):
        peer.write(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        peer.close()

    async with serving(handle) as server:
        response = await client.get(server.url)
    assert (response.text, response.http_version) == ("all of it", "HTTP/1.0")


async def test_a_failing_upload_raises_its_own_error_and_hangs_up(client):
    async def parts():
        yield b"half"
        raise KeyError("row")

    async with serving(lambda peer: peer.until_client_leaves(), read_bodies=False) as server:
        with pytest.raises(KeyError):
            await client.post(server.url, content=parts())
        await eventually(lambda: server.connections == 1 and server.open == 0)


async def test_a_cancelled_upload_has_ended_when_the_request_has(client):
    began, ended = asyncio.Event(), []

    async def parts():
        try:
            yield b"half"
            began.set()
            await asyncio.Event().wait()
        finally:
            ended.append(True)

    async with serving(lambda peer: peer.until_client_leaves(), read_bodies=False) as server:
        request = asyncio.create_task(client.post(server.url, content=parts()))
        await began.wait()
        request.cancel()
        await asyncio.wait([request])
        assert ended
