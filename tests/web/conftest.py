"""One browser and one aggregator for each file of tests. A capture is imported when a test first opens it."""

import pytest

from tests.support.browser import chromium, fresh_page
from tests.web.samples import Samples


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    with fresh_page(browser) as opened:
        yield opened


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    return Samples(tmp_path_factory.mktemp("samples"))
