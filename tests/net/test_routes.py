"""Proxies and certificates."""

import asyncio
import base64
import ssl

import httpx
import pytest
import trustme

from flowtea.net import Transport
from tests.support.raw import serving


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture
async def secure(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with serving(
        lambda peer: peer.answer(b"secure", connection="close"), ssl=context
    ) as server:
        yield server


@pytest.fixture
def trusted(authority, monkeypatch, tmp_path):
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))


async def test_an_unknown_authority_is_refused(client, secure):
    with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        await client.get(secure.url)


async def test_ssl_cert_file_is_trusted(client, secure, trusted):
    assert (await client.get(secure.url)).text == "secure"


async def test_a_context_of_the_users_own_is_trusted(authority, secure):
    context = ssl.create_default_context()
    authority.configure_trust(context)
    async with httpx.AsyncClient(transport=Transport(verify=context)) as client:
        assert (await client.get(secure.url)).text == "secure"


async def test_http_proxy_and_no_proxy_are_followed(client, monkeypatch):
    async with (
        serving(lambda peer: peer.answer(b"proxied")) as proxy,
        serving(lambda peer: peer.answer(b"direct")) as server,
    ):
        monkeypatch.setenv("HTTP_PROXY", f"http://me:pass@127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", "localhost")
        assert (await client.get(f"{server.url}/a")).text == "proxied"
        assert (await client.get(f"http://localhost:{server.port}")).text == "direct"
    [request] = proxy.requests
    assert request.line == f"GET {server.url}/a HTTP/1.1"
    assert base64.b64decode(request.headers["proxy-authorization"].split()[1]) == b"me:pass"


async def test_https_goes_through_a_tunnel(client, secure, trusted, monkeypatch):
    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)

    async def tunnel(peer):
        reader, writer = await asyncio.open_connection("127.0.0.1", secure.port)
        peer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            await asyncio.gather(pipe(peer.reader, writer), pipe(reader, peer.writer))
        finally:
            writer.close()

    async with serving(tunnel) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        assert (await client.get(secure.url)).text == "secure"
    assert proxy.requests[0].line == f"CONNECT 127.0.0.1:{secure.port} HTTP/1.1"


async def test_a_refusing_proxy_is_reported_without_its_password(client, secure, monkeypatch):
    async with serving(lambda peer: peer.answer(b"", 407)) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:hunter2@127.0.0.1:{proxy.port}")
        with pytest.raises(httpx.ProxyError, match=r"^the proxy answered 407$"):
            await client.get(secure.url)
