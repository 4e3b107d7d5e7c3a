from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import program

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
expect.set_options(timeout=30_000)


@contextmanager
def browser_page(**context):
    """A script error fails the test."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=_FLAGS)
        page, errors = browser.new_page(viewport={"width": 1400, "height": 900}, **context), []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        browser.close()
    assert not errors
