import socket
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from processor.http.server import LOOPBACK, listen
from processor.local.demo.memory_topics import MemoryTopics
from processor.monitoring.board import Board
from processor.monitoring.dashboard.server import serve_dashboard
from processor.settings import Settings
from tests.support.commands import run_driftline


def test_on_loopback_it_answers_only_to_its_own_names():
    with serve_dashboard(Board(Settings()), MemoryTopics(), listen(LOOPBACK, 0)) as address:
        with urlopen(Request(address, headers={"Host": "localhost:8050"})) as page:
            assert "default-src 'self'" in page.headers["Content-Security-Policy"]
        with pytest.raises(HTTPError, match="400"):
            urlopen(Request(f"{address}/api/view", headers={"Host": "other.invalid"}))


def test_a_port_in_use_is_named():
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        refusal = run_driftline("dashboard", "--port", port, status=2).stderr
    assert f"127.0.0.1:{port} (address already in use)" in refusal
