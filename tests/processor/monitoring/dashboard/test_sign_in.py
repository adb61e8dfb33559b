"""With a token, nothing that a user has sent is shown to anyone who lacks it."""

import logging
from contextlib import closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from processor.http.server import LOOPBACK, free_port, listen
from processor.local.demo.memory_topics import MemoryTopics
from processor.monitoring.board import Board
from processor.monitoring.dashboard.server import serve_dashboard
from processor.monitoring.dashboard.sign_in import SignIn
from processor.settings import parse_settings
from tests.support.commands import run_driftline
from tests.support.outputs import as_record, dead_letter, report
from tests.support.web import call, connect

TOKEN, PRIVATE = "sésame & 100% +", "card 4111"


def board_with(token):
    board = Board(parse_settings({"http": {"token": token}}))
    board.has_topic = True
    board.take(map(as_record, [report(1, None, "s"), dead_letter(stream="s", detail=PRIVATE)]))
    return board


def serve(board, port=0):
    return serve_dashboard(board, MemoryTopics(), listen(LOOPBACK, port))


def cookie_for(address, token, **headers):
    with closing(connect(address)) as connection:
        connection.request("POST", "/", urlencode({"token": token}), headers)
        return connection.getresponse().getheader("Set-Cookie")


def test_only_the_token_or_its_cookie_opens_the_data(caplog):
    caplog.set_level(logging.DEBUG)
    with serve(board_with(TOKEN)) as address:
        for path in (
            "/api/view",
            "/api/search",
            "/api/stored",
            "/api/letter",
            "/api/surface",
            "/api/inspection",
            "/healthz/../api/view",
        ):
            assert call(address, f"{path}?{urlencode({'token': TOKEN})}")[0] == 401
        assert call(address, "/healthz")[0] == 200
        assert cookie_for(address, "wrong") is cookie_for(address, "") is None
        assert call(address, "/", b"\xff" * 100)[0] == 401
        cookie, *attributes = cookie_for(address, TOKEN, Origin="https://a.example").split("; ")
        assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(attributes)
        name, session = cookie.split("=")
        for forged in ("", "é", f"9{session}", f"{session}0", session.partition(".")[0]):
            assert call(address, "/api/view", Cookie=f"{name}={forged}")[0] == 401
        assert call(address, "/api/view", Authorization=f"Bearer {session}")[0] == 401
        bearer = {"Authorization": f"Bearer {TOKEN}".encode(), "Host": "proxy.example"}
        for headers in ({"Cookie": cookie}, bearer):
            assert PRIVATE in str(call(address, "/api/view?stream=s", **headers)[1])
    assert "same" not in (caplog.text + session)


def test_a_session_expires(monkeypatch):
    monkeypatch.setattr(SignIn, "session_seconds", -1)
    with serve(board_with(TOKEN)) as address:
        assert call(address, "/api/view", Cookie=cookie_for(address, TOKEN).split(";")[0])[0] == 401


def test_no_web_site_can_use_the_token_that_everybody_knows():
    with serve(board_with("demo")) as address:
        assert cookie_for(address, "demo", Host="example.com") is None
        cookie = cookie_for(address, "demo", Host="localhost").split(";")[0]
        for headers in ({"Cookie": cookie}, {"Authorization": "Bearer demo"}):
            assert call(address, "/api/view", **headers, Host="localhost")[0] == 200
            assert call(address, "/api/view", **headers, Host="example.com")[0] == 400


@pytest.mark.parametrize("token", ["", "**********"])
def test_off_loopback_it_needs_a_token(token):
    options = {"status": 2, "env": {"DRIFTLINE_HTTP__TOKEN": token}}
    done = run_driftline("dashboard", "--host", "0.0.0.0", "--port", 0, **options)
    assert "DRIFTLINE_HTTP__TOKEN" in done.stderr


def test_a_browser_signs_in_at_a_shared_address_and_stays_live(page):
    board, port = board_with(TOKEN), free_port()
    page.set_viewport_size({"width": 360, "height": 700})
    with serve(board, port) as address:
        page.goto(shared := f"{address}/?stream=s")
        expect(page.get_by_role("alert")).to_be_hidden()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.get_by_label("Token").fill("wrong")
        page.get_by_role("button", name="Sign in").click()
        expect(page.get_by_role("alert")).to_have_text("That is not the token.")
        page.get_by_label("Token").fill(TOKEN)
        page.keyboard.press("Enter")
        expect(page.locator("#letters")).to_contain_text(PRIVATE)
        assert (page.url, page.evaluate("document.cookie")) == (shared, "")
    with serve(board, port):
        board.take([as_record(dead_letter(stream="s", detail="after a restart"))])
        expect(page.locator("#letters")).to_contain_text("after a restart")
    with serve(board_with("another"), port):
        expect(page.get_by_label("Token")).to_be_visible()
        assert page.url == shared
    assert not [url for url in page.fetched if "token" in url]
