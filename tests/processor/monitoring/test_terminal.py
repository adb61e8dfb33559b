import io
import signal

import pytest
from kafka import KafkaProducer
from rich.console import Console

from processor.http.server import free_port
from processor.monitoring import terminal
from processor.monitoring.board import Board
from processor.settings import Settings
from tests.support.commands import run_driftline, start_driftline
from tests.support.outputs import as_record, auto_report, dead_letter, report, unscored_report

ODD = "[b]\x1b[2J\n"
ODD_SHOWN = r"[b]\x1b[2J\n"


def screen(outputs, width=120, height=24):
    board = Board(Settings())
    board.has_topic = True
    board.take(map(as_record, outputs))
    console = Console(file=io.StringIO(), width=width)
    console.print(terminal.render(board, width, height))
    return console.file.getvalue()


def test_the_table_shows_scores_coefficients_and_drift():
    shown = screen([report(1), report(2, drift=True)], width=80)
    assert ["sales", "2", "1.041", "MAE", "0.391", "2.000", "0.000", "▁▁", "drift"] in [
        line.split() for line in shown.splitlines()
    ]
    assert "price 1.5±0.5  size 1.5±0.5" in shown


def test_unscored_reports_show_no_figure_and_no_bar():
    def row(*outputs):
        return next(line.split() for line in screen(outputs).splitlines() if "MAE" in line)

    assert row(unscored_report(1)) == ["sales", "1", "–", "MAE", "–", "–", "0.000", "·"]
    assert row(unscored_report(1), report(2), report(3))[-1] == "·▁▁"


def test_auto_shows_its_effects_blend_and_auc_and_no_empty_column():
    shown = screen([auto_report()], width=80)
    head, _, row = [line.split() for line in shown.splitlines() if line.strip()][:3]
    assert (head[4:], row[-2]) == (["naive", "auc", "trend"], "0.875")
    assert "effects:  price 3,  price × store 1.5" in shown
    assert "blend:  network 1.25,  steady -0.25" in shown


def test_a_narrow_screen_cuts_no_figure():
    outputs = [report(n, stream="sales-by-shop") for n in range(1, 30)]
    table = screen([auto_report(19_500), *outputs], width=80).split("effects:")[0]
    assert "…" not in table


def test_an_empty_board_says_what_it_waits_for():
    assert "Waiting for the first report on driftline.metrics" in screen([])


def test_markup_and_escape_codes_stay_text():
    shown = screen([report(key=ODD, names=[ODD]), dead_letter(detail=ODD)])
    assert "\x1b" not in shown
    assert shown.count(ODD_SHOWN) == 4


@pytest.mark.parametrize("streams", [1, 3, 40])
def test_many_models_fit_the_screen(streams):
    outputs = [report(key=str(n), stream=f"s{n % streams}") for n in range(1000)]
    shown = screen(outputs, width=80, height=24)
    assert len(shown.splitlines()) <= 24
    assert "of 1,000 models" in shown


def test_watch_prints_a_line_for_each_record_in_a_pipe(bootstrap_servers, unique_name):
    producer = KafkaProducer(bootstrap_servers=bootstrap_servers)
    arguments = ["--name", unique_name, "--bootstrap-servers", bootstrap_servers]
    with start_driftline("watch", *arguments) as watch:
        watch.wait_until(lambda: f"no topic {unique_name}.metrics yet" in watch.log)
        producer.send(f"{unique_name}.metrics", as_record(report(key=ODD)).value).get(30)
        producer.send(f"{unique_name}.dead-letters", as_record(dead_letter()).value).get(30)
        producer.close()
        watch.wait_until(lambda: watch.output.count("\n") == 2)
        watch.send_signal(signal.SIGINT)
        assert watch.wait(10) == 0
        assert sorted(watch.output.splitlines()) == [
            "sales dead_letter=invalid_json not JSON",
            f"sales/{ODD_SHOWN} step=1 rows=5 nll=1.041 mae=0.3912 baseline=2 coverage=0.9 q=0",
        ]


def test_watch_names_an_unreachable_broker():
    address = f"127.0.0.1:{free_port()}"
    impatient = {"DRIFTLINE_KAFKA__CONNECT_TIMEOUT": "0.2"}
    done = run_driftline("watch", "--bootstrap-servers", address, status=2, env=impatient)
    assert done.stderr.startswith(f"driftline: cannot connect to Kafka at {address}")
