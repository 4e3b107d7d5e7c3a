"""Debian's Chromium, driven by Playwright."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program

WINDOW = {"width": 1400, "height": 900}
NARROW_WINDOW = {"width": 420, "height": 800}
PATIENCE_MS = 60_000
MARKUP = "</script><img src=x onerror=throw(1)>"

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def fresh_page(browser, **settings):
    """Yield a page with no history or storage. A script error in any of its tabs fails the test."""
    errors = []
    context = browser.new_context(**{"viewport": WINDOW, "reduced_motion": "reduce"} | settings)
    context.set_default_timeout(PATIENCE_MS)
    context.on("weberror", lambda event: errors.append(event.error))
    try:
        yield context.new_page()
    finally:
        context.close()
    assert not errors


@contextmanager
def browser_page(**settings):
    with chromium() as browser, fresh_page(browser, **settings) as page:
        yield page


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name).first.click()


def column(page, table, number):
    """Return the cells of one column, which is counted from 1."""
    return page.locator(f"#{table} tbody td:nth-child({number})")


def downloaded(page, name):
    """Press a button, and return the path of the file that it saves."""
    with page.expect_download() as download:
        press(page, name)
    return download.value.path()
