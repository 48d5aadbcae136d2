"""Web pages as Markdown: one, or a site's."""

from ._crawl import crawl
from ._page import Page, scrape

__all__ = ["Page", "crawl", "scrape"]
