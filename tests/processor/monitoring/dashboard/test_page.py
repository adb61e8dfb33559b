"""The page in headless Chromium."""

import itertools
import re
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from processor.http.server import LOOPBACK, free_port, listen
from processor.local.demo.memory_topics import MemoryTopics
from processor.monitoring.board import Board
from processor.monitoring.board.streams import StreamBoard
from processor.monitoring.dashboard.server import serve_dashboard
from processor.monitoring.workers import GroupHealth
from processor.settings import Settings
from producers import Producer
from producers.connection import Connection
from producers.synthetic import MoonsStream
from tests.support.commands import start_driftline, wait_until
from tests.support.engines import EXACT
from tests.support.monitoring import CARDS, DAY, START, Application, sales
from tests.support.outputs import as_record, auto_report, dead_letter, report, unscored_report
from tests.support.periods import DAILY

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


@pytest.mark.long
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
        worker = stack.enter_context(start_driftline("run", config, *broker))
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
        expect(page.locator("#thresholds")).to_contain_text("precision")
        assert len(plotted(page, "calibration", "[1].x")) == 10
        expect(page.locator("#shapes h3")).to_have_text(["x0", "x1"])
        wait_until(lambda: sum(plotted(page, "throughput", "[0].y")) == pytest.approx(30))

        for price in range(40):
            shops.send({"price": price, "y": 3 * price}, key=MARKUP)
            shops.send({"price": price, "y": -price}, key="north")
        shops.send({"price": MARKUP, "y": 1}, key="north")
        page.get_by_role("link", name="shops").click()
        expect(page.locator("#letters")).to_contain_text("invalid_feature")
        expect(page.locator("#worst a")).to_have_count(2)
        expect(page.locator("#health")).to_contain_text("1 worker")
        page.get_by_placeholder("Search 2 keys").fill("IMG")
        page.get_by_role("button", name=MARKUP).click()
        expect(page.locator("#model-name")).to_have_text(f"shops / {MARKUP}")
        wait_for_steps(page, "coverage", 40)
        assert plotted(page, "coefficients", "[1].y.at(-1)") == pytest.approx(3, rel=0.01)
        expect(page.locator("#surface")).to_be_hidden()
        expect(page.locator("#throughput")).to_be_hidden()
        expect(page.locator("#term-count")).to_have_text("All 2 coefficients")
        assert plotted(page, "forecasts", ".at(-1).y") == list(range(0, 120, 3))

        page.reload()
        expect(page.locator("#model-name")).to_have_text(f"shops / {MARKUP}")
        wait_for_steps(page, "coefficients", 40)
        worker.terminate()
        assert worker.wait(20) == 0
        shops.send({"price": 1, "y": 1}, key="north")
        expect(page.get_by_role("alert")).to_contain_text("No worker is running. About 1 record")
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


def serve(board, port=0, watcher=None):
    """With no stored model to look into."""
    return serve_dashboard(board, MemoryTopics(), listen(LOOPBACK, port), watcher)


def assert_only_text_on_a_phone(page):
    assert page.locator("main img, nav img, a[href='/x']").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.errors == []


def test_a_model_gets_its_charts_once_it_has_scores(page):
    with serve(board := board_of(unscored_report(1))) as address:
        page.goto(address)
        expect(page.locator("#figures")).to_contain_text("Recent error–")
        expect(page.locator("#score:visible, #loss:visible, #coverage:visible")).to_have_count(0)
        board.take([as_record(report(2))])
        wait_until(lambda: plotted(page, "score", ".at(-1).y") == [None, 0.3912345678912])
        page.close()
    assert page.errors == []


def test_users_text_stays_text_and_fits_a_phone(page):
    long = MARKUP + "w" * 300
    names = [long, "b", "c", "d", "e"]
    reports = [report(n, long, MARKUP, names, drift=n == 4) for n in range(1, 9)]
    letter = dead_letter(detail=long, key=long, stream=MARKUP, value=long.encode())
    page.set_viewport_size({"width": 360, "height": 1400})
    with serve(board_of(*reports, letter)) as address:
        page.goto(address)
        for place in ("#streams", "#model-name", "#letters code", "#worst"):
            expect(page.locator(place)).to_contain_text(MARKUP)
        assert_only_text_on_a_phone(page)
        page.locator("#worst a").click()
        expect(page.locator("#coefficients h3").first).to_have_text(long)
        expect(page.locator("#coefficients b").first).to_have_text("1.50 ± 0.500")
        expect(page.locator("#score .legend")).to_contain_text("recent 0.391")
        expect(page.locator("#terms")).to_contain_text(long)
        assert_only_text_on_a_phone(page)


def test_auto_shows_effects_members_and_auc_as_text_with_no_empty_card(page):
    long = MARKUP + "w" * 300
    reports = [auto_report(n, [long, "b"], [long, "network"]) for n in range(1, 4)]
    for each, accuracy in zip(reports, (0.991, 0.992, 0.994), strict=True):  # for a narrow axis
        each["metrics"]["recent"]["accuracy"] = accuracy
    page.set_viewport_size({"width": 360, "height": 1800})
    with serve(board_of(*reports)) as address:
        page.goto(address)
        wait_until(lambda: plotted(page, "throughput", ".length"))
        cards = page.locator(".card:visible").evaluate_all("all => all.map(c => c.id)")
        assert cards == ["effects", "score", "loss", "auc", "members", "terms", "throughput"]
        expect(page.locator("#effects td")).to_have_text([long, "", "3.00", "b", "", "1.50"])
        assert plotted(page, "members", ".map(line => line.y.at(-1))") == [-0.25, 1.25]
        assert plotted(page, "auc", ".at(-1).y") == [0.875] * 3
        expect(page.locator("#figures")).to_contain_text("Recent AUC0.875")
        expect(page.locator("#members .legend")).to_contain_text(MARKUP)
        assert_only_text_on_a_phone(page)
        assert_no_tick_repeats(page)


def test_the_page_tells_what_is_wrong_and_recovers(page):
    port, alert = free_port(), page.get_by_role("alert")
    board = board_of(report())
    with serve(board, port) as address:
        page.goto(f"{address}/?stream=sales&key=absent")
        expect(alert).to_contain_text("No recent report from the key “absent”")
        page.get_by_role("link", name="sales").click()
        wait_for_steps(page, "loss", 1)
        board.connected = False
        expect(alert).to_contain_text("is out of reach")
    expect(alert).to_contain_text("server does not answer")
    with serve(board_of(report(1), report(2, drift=True)), port):
        wait_for_steps(page, "loss", 2)
        expect(page.locator("#loss .legend")).to_contain_text("drift")
        expect(alert).to_be_hidden()


def test_each_view_has_an_address_and_back_returns_to_the_last(page):
    turned, name = "evil\u202e\x07", page.locator("#model-name")
    reports = [report(9, key) for key in ("North", "south", turned)]
    reports[1]["metrics"] = dict.fromkeys(
        reports[1]["metrics"], reports[0]["metrics"]["total"] | {"mae": 9.0}
    )
    rival = report(stream="rival") | {"source": reports[0]["source"]}
    letters = [dead_letter(str(n)) | {"timestamp": n} for n in range(30)]
    rare = dead_letter("rare") | {"reason": "tombstone", "timestamp": 0}
    with serve(board_of(*reports, rival, *letters, rare)) as address:
        page.goto(f"{address}/?stream=sales")
        expect(page.locator("#worst a")).to_have_text(["south", "North", r"evil\u{202e}\u{7}"])
        expect(page.locator("#rivals a")).to_have_text(["rival", "sales"])
        expect(page.locator("#reasons a")).to_have_text(
            ["all 31", "invalid_json 30", "tombstone 1"]
        )
        page.get_by_role("link", name="Older").click()
        expect(page.locator("#letters li")).to_have_count(11)
        page.get_by_role("link", name="tombstone").click()
        expect(page.locator("#letters li")).to_have_count(1)

        page.get_by_label("Search").fill("nor")
        page.keyboard.press("Enter")
        expect(name).to_have_text("sales / North")
        page.get_by_role("link", name="name", exact=True).click()
        page.get_by_role("link", name="name ▲").click()
        expect(page.locator("#terms td:first-child")).to_have_text(["size", "price"])
        page.get_by_label("Find by name").fill("PRI")
        page.reload()
        expect(page.locator("#terms td:first-child")).to_have_text(["price"])
        for _ in range(4):
            page.go_back()
        expect(name).to_have_text("sales")
        expect(page.locator("#pages")).to_contain_text("Page 2 of 2")
        assert page.errors == []


@contextmanager
def serve_application(application, outputs=("metrics",)):
    """Under no settings but its name, so all that it knows of the stream is from the topics."""
    board = Board(Settings())
    board.has_topic, board.streams = True, {"s": StreamBoard()}
    board.take(record for topic in outputs for record in application.records(topic))
    with serve_dashboard(board, application.topics, listen(LOOPBACK, 0)) as address:
        yield address


def assert_no_tick_repeats(page):
    axes = "all => all.map(axis => [...axis.querySelectorAll('text')].map(t => t.textContent))"
    ticks = page.locator(".plot:visible :is(.xaxislayer-above, .yaxislayer-above)").evaluate_all(
        axes
    )
    assert ticks
    assert [each for each in ticks if len(set(each)) < len(each)] == []


def test_a_stream_with_a_period_leads_with_its_series(page):
    application, long = Application(DAILY), MARKUP + "w" * 300
    for rows in sales({"milk": 100, "tea": 5, long: 10}, days=40):
        application.send(*rows)
    published = application.outputs("forecasts")[-1]
    page.set_viewport_size({"width": 360, "height": 1400})
    with serve_application(application) as address:
        page.goto(address)
        expect(page.locator("#model-kind")).to_have_text(
            re.compile("^Counts of “y” · periods of 1d")
        )
        expect(page.locator("#fan h2")).to_have_text("milk, the largest series")
        expect(page.locator("#largest a")).to_have_text(["milk", long, "tea"])
        expect(page.locator("#horizons td:first-child")).to_have_text(
            ["1", "2 to 3", "4 to 7", "8 to 14"]
        )
        assert not re.search(r"parameters|naive \(", page.locator("main").inner_text())
        assert_only_text_on_a_phone(page)

        page.get_by_placeholder("Search 3 series").fill(" IMG ")
        page.get_by_role("button", name=MARKUP).click()
        expect(page.locator("#steps tbody tr")).to_have_count(14)
        expect(page.locator("#fan .legend")).to_contain_text("quantiles 0.1 to 0.9quantile 0.5")
        means = [step["mean"] for step in published["steps"]]
        assert plotted(page, "fan", ".at(-2).y") == pytest.approx(means)
        assert len(plotted(page, "fan", ".at(-1).y")) == 40
        expect(page.locator("#earlier .legend")).to_contain_text("10 forecasts")
        assert_only_text_on_a_phone(page)
        assert_no_tick_repeats(page)
        page.evaluate("""import("./address.js").then(({ go }) => go("?stream=s&series=absent"))""")
        expect(page.locator("#stored-notice")).to_have_text("The stream has no series “absent”.")


@pytest.mark.usefixtures("_no_plots")
def test_an_entity_shows_its_history_and_its_scores_with_their_reasons(page):
    application = Application(CARDS)
    for n in range(24):
        event = {"id": n, "card": (MARKUP, "c")[n % 2], "merchant": "m", "amount": 10 + n}
        application.send(event, time=START + n * 3_600_000)
    application.send({"id": 22, "y": 1}, {"id": 21, "y": 0}, time=START + DAY)
    served = application.outputs("predictions")[22]["predictions"][0]["probabilities"]["1"]
    page.set_viewport_size({"width": 360, "height": 1400})
    with serve_application(application) as address:
        page.goto(address)
        expect(page.locator("#delays")).to_contain_text("22 events wait for a label")
        expect(page.locator("#weeks .incomplete")).to_contain_text(["not complete"])
        expect(page.locator("#highest")).to_contain_text(MARKUP)
        assert_only_text_on_a_phone(page)

        page.get_by_placeholder("Search card, merchant").fill("img")
        page.keyboard.press("Enter")
        expect(page.locator("#model-name")).to_have_text(f"s / card {MARKUP}")
        expect(page.locator("#entity-history")).to_contain_text("events in the last quarter12")
        expect(page.locator("#entity-events tbody tr")).to_have_count(12)
        latest = page.locator("#entity-events tbody tr").first
        expect(latest.locator(".reasons li")).to_have_count(3)
        about, score, label, *_ = latest.locator("td").all_inner_texts()
        assert (about.split()[0], score, label) == ("22", f"{served:.1%}", "1")
        assert_only_text_on_a_phone(page)


@pytest.mark.usefixtures("_no_plots")
def test_a_quiet_model_and_a_whole_dead_letter_are_read_from_the_topics(page):
    application = Application(EXACT | {"keyed": True})
    application.send({"x0": 1, "x1": 0, "y": 3}, key=b"north")
    application.send(value := (MARKUP + "w" * 5000 + "the end").encode(), key=b"north")
    with serve_application(application, outputs=["dead-letters"]) as address:
        page.goto(address)
        whole = page.request.get(
            f"{address}/{page.get_by_text('Show it whole').get_attribute('href')}"
        )
        assert whole.body().endswith(value)
        assert whole.headers["content-type"].startswith("text/plain")
        page.get_by_placeholder("Search 1 key").fill("nor")
        page.keyboard.press("Enter")
        expect(page.locator("#model-kind")).to_contain_text("Regression · 2 parameters")
        expect(page.locator("#coefficients b").first).to_have_text("2.00 ± 1.63")
    assert page.errors == []


@pytest.mark.usefixtures("_no_plots")
def test_long_keys_that_differ_at_the_end_can_be_told_apart_and_all_be_reached(page):
    keys = [f"{'tenant/' * 20}{n:03}" for n in range(60)]
    page.set_viewport_size({"width": 360, "height": 700})
    with serve(board_of(*(report(1, key) for key in [*keys, f"{keys[-1]} "]))) as address:
        page.goto(address)
        page.get_by_label("Search").fill("tenant ")
        page.get_by_role("button", name="Show more of 61").click()
        options = page.locator("#matches button")
        expect(options).to_have_count(61)
        assert len(set(options.all_inner_texts())) == 61
        assert options.evaluate_all("all => all.every(b => b.scrollWidth <= b.clientWidth)")
        options.last.click()
        expect(page.locator("#model-name")).to_have_text(f"sales / {keys[-1]}␣")


@pytest.mark.usefixtures("_no_plots")
def test_figures_have_the_digits_to_be_used_and_sorting_keeps_the_focus(page):
    reports = [report(n, mean=[1_234_567.25, 0.9996]) for n in range(1, 4)]
    with serve(board_of(*reports)) as address:
        page.goto(address)
        figures = ["1,234,567.25 ± 0.500", "0.9996 ± 0.500"]
        expect(page.locator("#coefficients b")).to_have_text(figures)
        written = page.evaluate("""import("./text.js").then(({ figures, percent }) =>
            [...figures([0.99961, 0.99963]), ...[0.9996, 0.0004, 0.5, 1].map(percent)])""")
        assert written == ["0.999610", "0.999630", "99.960%", "0.040%", "50.0%", "100.0%"]

        page.get_by_role("link", name="mean", exact=True).press("Enter")
        expect(page.get_by_role("link", name="mean ▼")).to_be_focused()


@pytest.mark.usefixtures("_no_plots")
def test_the_status_tells_a_start_a_missing_worker_and_a_silence(page):
    watcher, hour_ago = SimpleNamespace(), time.time() - 3600
    health = GroupHealth("starting", 1, 7, None, hour_ago, ["sales"], 0, 0)
    watcher.latest, status = {"sales": health}, page.locator("#status")
    with serve(board_of(), watcher=watcher) as address:
        page.goto(address)
        expect(status).to_have_text("driftline · starting")
        watcher.latest = {"sales": health._replace(state="stopped", workers=0)}
        expect(page.locator("#warning")).to_contain_text(
            "7 records of input are unread, and no worker"
        )
        watcher.latest = {"sales": health._replace(state="working", committed_at=time.time())}
        expect(status).to_have_text(re.compile(r"last input 6\d min ago"))
    assert page.errors == []
