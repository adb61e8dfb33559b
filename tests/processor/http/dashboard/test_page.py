"""The page in headless Chromium."""

import itertools
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from processor.board import Board
from processor.http.dashboard import serve_dashboard
from processor.http.server import LOOPBACK, free_port, listen
from processor.settings import Settings
from producers import Producer
from producers.connection import Connection
from producers.synthetic import MoonsStream
from tests.support.commands import start_driftline, wait_until
from tests.support.outputs import as_record, dead_letter, report

MARKUP = '<img src=x onerror="console.error(1)"><a href="/x">y</a>'
SETTINGS = """
name = "{name}"

[streams.moons]
topic = "{name}-moons"
task = "binary"
features = 2
hidden = [32]

[streams.shops]
topic = "{name}-shops"
task = "regression"
features = ["price"]
keyed = true
q = 0.0
noise_variance = 1.0
standardize = false
robust = false
"""


def plotted(page, card, expression):
    """Part of what Plotly is drawing in a card, or None before it draws."""
    plot = f"document.querySelector('#{card}:not([hidden]) .plot')"
    return page.evaluate(f"{plot}?.data && {plot}.data{expression}")


def wait_for_steps(page, card, count):
    wait_until(lambda: plotted(page, card, ".at(-1).x") == list(range(1, count + 1)))


def test_charts_fill_and_change(page, bootstrap_servers, unique_name, tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text(SETTINGS.format(name=unique_name))
    broker = ["--bootstrap-servers", bootstrap_servers]
    connection = Connection(bootstrap_servers=bootstrap_servers)
    batches = iter(MoonsStream())
    with ExitStack() as stack:
        command = start_driftline("dashboard", "--name", unique_name, "--port", 0, *broker)
        dashboard = stack.enter_context(command)
        address = dashboard.wait_until(lambda: dashboard.output.strip())
        page.goto(address)
        expect(page.get_by_role("alert")).to_contain_text(f"no topic {unique_name}.metrics yet")

        moons = stack.enter_context(Producer(f"{unique_name}-moons", connection))
        shops = stack.enter_context(Producer(f"{unique_name}-shops", connection))
        stack.enter_context(start_driftline("run", config, *broker))
        for batch in itertools.islice(batches, 10):
            moons.send(batch)
        wait_for_steps(page, "loss", 10)
        first_surface = wait_until(lambda: plotted(page, "surface", "[0].z"))

        for batch in itertools.islice(batches, 20):
            moons.send(batch)
        for card in ("loss", "score", "drift", "uncertainty"):
            wait_for_steps(page, card, 30)
        wait_until(lambda: plotted(page, "surface", "[0].z") != first_surface)
        newest = next(x for x, label in zip(batch["X"], batch["y"], strict=True) if label)
        wait_until(lambda: newest[0] in plotted(page, "surface", ".at(-1).x"))
        wait_until(lambda: sum(plotted(page, "throughput", "[0].y")) == pytest.approx(30))

        for price in range(40):
            shops.send({"price": price, "y": 3 * price}, key=MARKUP)
            shops.send({"price": price, "y": -price}, key="north")
        shops.send({"price": MARKUP, "y": 1}, key="north")
        page.get_by_role("button", name="shops").click()
        page.get_by_placeholder("Search 2 keys").fill("IMG")
        page.get_by_role("button", name=MARKUP).click()
        expect(page.locator("#model-name")).to_have_text(f"shops / {MARKUP}")
        wait_for_steps(page, "coverage", 40)
        assert plotted(page, "coefficients", "[1].y.at(-1)") == pytest.approx(3, rel=0.01)
        expect(page.locator("#surface")).to_be_hidden()
        expect(page.locator("#letters")).to_contain_text("invalid_feature")

        page.reload()
        expect(page.locator("#model-name")).to_have_text(f"shops / {MARKUP}")
        wait_for_steps(page, "coefficients", 40)
        page.close()
        dashboard.terminate()
        assert dashboard.wait(10) == 0
    assert page.errors == []
    assert {url for url in page.fetched if not url.startswith((address, "data:", "blob:"))} == set()


def board_of(*outputs):
    board = Board(Settings())
    board.has_topic = True
    board.take(map(as_record, outputs))
    return board


def serve(board, port=0):
    # These boards hold no classifier, so the page asks for no topic.
    return serve_dashboard(board, None, listen(LOOPBACK, port))


def test_users_text_stays_text_and_fits_a_phone(page):
    long = MARKUP + "w" * 300
    names = [long, "b", "c", "d", "e"]
    reports = [report(n, long, MARKUP, names, drift=n == 4) for n in range(1, 9)]
    letter = dead_letter(detail=long, key=long, stream=MARKUP, value=long.encode())
    page.set_viewport_size({"width": 360, "height": 1400})
    with serve(board_of(*reports, letter)) as address:
        page.goto(address)
        for place in ("#streams", "#model-name", "#letters code"):
            expect(page.locator(place)).to_contain_text(MARKUP)
        expect(page.locator("#coefficients .annotation").first).to_contain_text(MARKUP[:15])
        page.locator("#coefficients .nsewdrag").first.hover(force=True)
        expect(page.locator("#coefficients .hoverlayer")).to_contain_text("<img")
        assert page.locator("main img, main a, nav img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.errors == []


def test_the_page_tells_what_is_wrong_and_recovers(page):
    port, alert = free_port(), page.get_by_role("alert")
    board = board_of(report())
    with serve(board, port) as address:
        page.goto(f"{address}/?stream=sales&key=absent")
        expect(alert).to_contain_text("No recent report from the key “absent”")
        page.get_by_role("button", name="sales").click()
        wait_for_steps(page, "loss", 1)
        board.connected = False
        expect(alert).to_contain_text("is out of reach")
    expect(alert).to_contain_text("server does not answer")
    with serve(board_of(report(1), report(2, drift=True)), port):
        wait_for_steps(page, "loss", 2)
        expect(page.locator("#loss .legend")).to_contain_text("drift")
        expect(alert).to_be_hidden()
