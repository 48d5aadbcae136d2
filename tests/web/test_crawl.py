import gzip
import time

import httpx
import pytest

import flowtea as ft
from flowtea import actions, web
from tests.support.raw import serving

PROSE = "<p>Green tea is steeped for <b>two minutes</b> in water that is not quite boiling.</p>"


def page(*links, title="Tea"):
    anchors = "".join(f'<a href="{link}">x</a>' for link in links)
    body = f"<nav>{anchors}</nav><article><h1>Brewing</h1>{PROSE * 5}</article>"
    return f"<html><head><title>{title}</title></head><body>{body}<script>evil()</script></html>"


def site(pages, robots=404):
    """A page is its markup, a status, or an address to redirect to in a tuple."""

    def handle(peer):
        peer.path, peer.time = peer.line.split()[1], time.monotonic()
        found = {"/robots.txt": robots, **pages}.get(peer.path, 404)
        if isinstance(found, tuple):
            peer.answer(b"", 302, location=found[0])
        elif isinstance(found, int):
            peer.answer(b"", found)
        else:
            peer.answer(found.encode(), content_type="text/html; charset=utf-8")

    return serving(handle)


def paths(server):
    return [peer.path for peer in server.requests]


async def test_a_page_becomes_markdown_with_its_title_and_links():
    markup = page("b#top", "/b", "mailto:a@b.c", "javascript:x()", "http://[", title="Thé")
    async with site({"/old": ("/a",), "/a": markup}) as server:
        found = await actions.run("web.scrape", url=f"{server.url}/old")
        with pytest.raises(httpx.HTTPStatusError, match="404"):
            await web.scrape(f"{server.url}/gone")
    assert (found["title"], found["links"]) == ("Thé", [f"{server.url}/b"])
    assert found["content"].startswith("# Brewing")
    assert ("**two minutes**" in found["content"], "evil" in found["content"]) == (True, False)


async def test_other_encodings_and_kinds():
    legacy = page(title="Thé").replace("<head>", '<head><meta charset="windows-1252">')
    answers = {
        "/legacy": (legacy.encode("cp1252"), {"content_type": "text/html"}),
        "/zip": (
            gzip.compress(b"Plain"),
            {"content_type": "text/plain", "content_encoding": "gzip"},
        ),
        "/pdf": (b"%PDF", {"content_type": "application/pdf"}),
        "/huge": (b"x" * 9_000_000, {}),
    }

    def handle(peer):
        body, headers = answers[peer.line.split()[1]]
        peer.answer(body, **headers)

    async with serving(handle) as server:
        assert (await web.scrape(f"{server.url}/legacy")).title == "Thé"
        assert (await web.scrape(f"{server.url}/zip")).content == "Plain"
        for path, why in [("pdf", "not a page"), ("huge", "over max_bytes")]:
            with pytest.raises(ft.FlowError, match=why):
                await web.scrape(f"{server.url}/{path}")


async def test_a_crawl_keeps_to_its_site_its_depth_and_robots_txt():
    async with site({"/": page()}) as other:
        pages = {
            "/": page(
                "/a", "/a#x", "/", other.url, "/x.secret", "/away", "/sly", "/gone", "/again"
            ),
            "/a": page("/b", "/"),
            "/b": page("/c"),
            "/away": (other.url,),
            "/sly": ("/y.secret",),
            "/again": ("/a",),
        }
        async with site(pages, "\ufeffUser-agent: *\nDisallow: /*.secret$") as server:
            found = (await actions.run("web.crawl", url=server.url, rps=1000))["pages"]
    errors = {page["url"].removeprefix(server.url): page["error"] for page in found}
    assert list(errors) == ["/", "/a", "/away", "/sly", "/gone", "/b"]
    assert [path for path, error in errors.items() if not error] == ["/", "/a", "/b"]
    assert ("another site" in errors["/away"], "robots.txt" in errors["/sly"]) == (True, True)
    assert (other.requests, paths(server).count("/robots.txt")) == ([], 1)
    assert not any("secret" in path for path in paths(server))


@pytest.mark.parametrize(("rps", "robots"), [(20, 404), (1000, "User-agent: *\nCrawl-delay: 0.05")])
async def test_crawls_of_one_host_share_its_pace_and_each_has_its_limit(rps, robots):
    crawl = web.crawl(limit=4, rps=rps, concurrency=2)
    async with site({f"/{n}": page(*range(50)) for n in range(50)}, robots) as server:
        began = time.monotonic()
        assert len(await crawl.collect([f"{server.url}/0", f"{server.url}/9"])) == 8
    assert (len(server.requests), server.requests[-1].time - began >= 7 * 0.049) == (9, True)
    assert "-.->" in crawl.mermaid()


@pytest.mark.parametrize("robots", ["User-agent: flowtea\nDisallow: /", 503])
async def test_a_site_that_forbids_or_cannot_say_is_not_crawled(robots):
    async with site({"/": page()}, robots) as server:
        with pytest.raises(ft.FlowError, match=r"robots\.txt"):
            await web.crawl(rps=1000).collect([server.url])
    assert paths(server) == ["/robots.txt"]


async def test_a_fragment_a_broken_redirect_and_a_password_in_the_address():
    pages = {"/": '<p>Green tea is fine. <a href="/bad">More</a></p>', "/bad": ("http://a:b/",)}
    async with site(pages) as server:
        address = server.url.replace("//", "//me:hunter2@")
        found = [await web.scrape(address), *await web.crawl(rps=1000).collect([address])]
    assert ("Green tea" in found[0].content, "malformed" in found[2].error) == (True, True)
    assert "hunter2" not in str(found)
