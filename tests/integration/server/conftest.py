import shutil

import httpx
import pages
import pytest
from playwright.sync_api import sync_playwright
from servers import run_server


@pytest.fixture(scope="session")
def server_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="session")
def client(server_directory):
    with run_server(server_directory) as url, httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture
def scan(tmp_path, sample):
    """A PNG with a watermark and a stamp."""
    pages.multiply_mark(sample.marked, pages.create_seal_mask(sample.marked.size)).save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_page(browser):
    """Open URLs in new profiles. At the end, assert that there was no script error and no request to another origin."""
    pages_opened, errors = [], []

    def open_url(url, **options):
        page = browser.new_page(**{"viewport": {"width": 1280, "height": 800}, "reduced_motion": "reduce"} | options)
        origin = str(url).split("/?")[0]
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("request", lambda request: request.url.startswith((origin, "blob:")) or errors.append(request.url))
        page.set_default_timeout(60_000)
        page.goto(str(url))
        pages_opened.append(page)
        return page

    yield open_url
    for page in pages_opened:
        page.close()
    assert errors == []


@pytest.fixture
def page(open_page, client):
    return open_page(client.base_url)
