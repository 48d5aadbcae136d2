"""Follow the pages of several listings at once, with a feedback edge for each "next" link.

The API is a function here. For a real one, drop `transport=` or use `flowtea.net.Transport()`.
"""

import asyncio
from dataclasses import dataclass

import httpx

import flowtea as ft

PAGES = {"green": 3, "black": 1, "oolong": 2}


def shop(request: httpx.Request) -> httpx.Response:
    kind, number = request.url.path.strip("/"), int(request.url.params.get("page", 1))
    following = f"/{kind}?page={number + 1}" if number < PAGES[kind] else None
    teas = [f"{kind} tea {2 * number - 1}", f"{kind} tea {2 * number}"]
    return httpx.Response(200, json={"items": teas, "next": following})


@dataclass
class Page:
    items: list[str]
    next: str | None


def all_items(client: httpx.AsyncClient) -> ft.Node[str, str]:
    async def fetch(url: str) -> Page:
        response = await client.get(url)
        return Page(**response.raise_for_status().json())

    def links(page: Page) -> list[str]:
        return [page.next] if page.next else []

    def items(page: Page) -> list[str]:
        return page.items

    g = ft.Graph(str)
    again = g.feedback(str, max_laps=100)
    pages = g.merge(g.input, again) | ft.map(fetch, concurrency=10, ordered=False)
    to_follow, to_read = pages.tee(2)
    again.connect(to_follow | ft.flat_map(links))
    return g.output(to_read | ft.flat_map(items))


async def main() -> None:
    transport = httpx.MockTransport(shop)
    async with httpx.AsyncClient(base_url="https://shop.example", transport=transport) as client:
        flow = all_items(client)
        print(flow.mermaid(), end="\n\n")
        async with flow.open(f"/{kind}" for kind in PAGES) as run:
            async for tea in run:
                print(tea)


if __name__ == "__main__":
    asyncio.run(main())
