from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

from tests.support.servers import installed

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@asynccontextmanager
async def browser_page():
    """A page in headless Chromium. An error in its scripts fails the test."""
    program, errors = installed("chromium"), []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        page = await browser.new_page()
        page.on("pageerror", errors.append)
        yield page
        await browser.close()
    assert errors == []
