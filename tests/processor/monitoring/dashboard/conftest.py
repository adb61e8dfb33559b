import shutil

import pytest

from tests.support.brokers import skip_unless_ci

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    programs = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    if not (program := next(filter(None, programs), None)):
        skip_unless_ci("no Chromium on the PATH")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A page that keeps its `errors` and the addresses of its `fetched` files."""
    with browser.new_context() as context:
        page = context.new_page()
        page.errors, page.fetched = [], []
        page.on("console", lambda note: note.type == "error" and page.errors.append(note.text))
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on("request", lambda request: page.fetched.append(request.url))
        yield page


@pytest.fixture
def _no_plots(page):
    """For a test that reads only text. Plotly takes most of a page's time."""
    script = "window.Plotly = { react() {}, relayout() {}, purge() {} };"
    page.route("**/plotly.min.js", lambda r: r.fulfill(body=script, content_type="text/javascript"))
