"""A board in the terminal: a live table for people, plain lines for pipes."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from processor.logs import printable
from processor.messages.schemas import DeadLetter, Report
from processor.monitoring.board import Board
from processor.monitoring.board.points import Point, point_of
from processor.monitoring.topics import Reader

_BARS = "▁▂▃▄▅▆▇█"
_TREND = 24
_REDRAW_SECONDS = 0.2
_WIDE = 100
_FRAME_LINES = 9  # The table's head and foot, what was learned, and the count of models.
_LEARNED_LINES = 3
_SHOWN_EFFECTS, _SHOWN_MEMBERS = 6, 3


def watch(board: Board, reader: Reader, done: Callable[[], bool] = lambda: False) -> None:
    """Keep the board up to date, and show it on standard output, until `done`."""
    console = Console()
    if console.is_terminal and not console.is_dumb_terminal:
        _show_live(board, reader, done, console)
    else:
        _print_lines(board, reader, done)


def _show_live(board: Board, reader: Reader, done: Callable[[], bool], console: Console) -> None:
    drawn = 0.0
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while not done():
            board.follow(reader)
            if time.monotonic() - drawn > _REDRAW_SECONDS:
                live.update(render(board, console.width, console.height), refresh=True)
                drawn = time.monotonic()


def _print_lines(board: Board, reader: Reader, done: Callable[[], bool]) -> None:
    told = None
    while not done():
        board.follow(reader, lambda output: print(_line(output)))
        sys.stdout.flush()
        if (notice := board.notice()) != told and notice:
            print(notice, file=sys.stderr)
        told = notice


def _line(output: Report | DeadLetter) -> str:
    name = _model_name(output.stream, output.key)
    if isinstance(output, DeadLetter):
        return printable(f"{name} dead_letter={output.reason} {output.detail}")
    point = point_of(output)
    figures = {
        "nll": point.nll,
        point.score_name.lower(): point.score,
        "baseline": point.baseline_score,
        "auc": point.auc,
        "coverage": point.coverage,
        "q": point.q,
    }
    known = " ".join(f"{n}={value:.4g}" for n, value in figures.items() if value is not None)
    known += "".join(f" share[{action}]={share:.3g}" for action, share in point.shares.items())
    drift = " drift" if point.drift else ""
    return printable(f"{name} step={point.step} rows={point.rows_seen} {known}{drift}")


def render(board: Board, width: int, height: int) -> RenderableType:
    with board.lock:
        notes = list(_notes(board))
        room = max(1, height - len(notes) - _FRAME_LINES)
        models = list(islice(_models(board, max(1, room // (len(board.streams) or 1))), room))
        if (total := sum(len(stream.models) for stream in board.streams.values())) > len(models):
            notes.insert(0, _text(f"  Showing {len(models)} of {total:,} models.", "dim"))
    if not models:
        return Group(*notes)
    optional = _known(models, "auc", "q")
    table = _table("step", "loss", "score", "naive", *optional)
    table.add_column(f"loss, last {_TREND} reports" if width >= _WIDE else "trend", no_wrap=True)
    # On a narrow screen the trend gives way, so that no figure is cut.
    reports = _TREND if width >= _WIDE else _TREND // (4 if len(optional) > 1 else 2)
    for name, points in models:
        now = points[-1]
        table.add_row(
            name,
            f"{now.step:,}",
            _figure(now.nll),
            f"{now.score_name} {_figure(now.score)}",
            _figure(now.baseline_score),
            *(_figure(getattr(now, field)) for field in optional),
            _trend(points[-reports:]),
        )
    return Group(table, *_learned(models), *notes)


def summary(board: Board) -> RenderableType:
    """Each model's scores over all its rows."""
    with board.lock:
        models = list(_models(board, 1))
    optional = _known(models, "total_auc")
    titles = (field.removeprefix("total_") for field in optional)
    table = _table("messages", "rows", "loss per row", "score", "naive", *titles)
    for name, [*_, last] in models:
        table.add_row(
            name,
            f"{last.step:,}",
            f"{last.rows_seen:,}",
            _figure(last.total_nll),
            f"{last.score_name} {_figure(last.total_score)}",
            _figure(last.total_baseline_score),
            *(_figure(getattr(last, field)) for field in optional),
        )
    return Group(table, *_learned(models)) if models else Group()


def _table(*figures: str) -> Table:
    model = Column("model", style="bold", no_wrap=True, max_width=20)
    columns = (Column(name, justify="right", no_wrap=True) for name in figures)
    return Table(model, *columns, box=box.SIMPLE_HEAD, header_style="dim", collapse_padding=True)


def _models(board: Board, per_stream: int) -> Iterator[tuple[Text, list[Point]]]:
    for name, stream in sorted(board.streams.items()):
        for key in sorted(islice(stream.models.keys_by_recency(), per_stream), key=str):
            yield _text(_model_name(name, key)), stream.models.latest(key, _TREND)


def _known(models: Sequence[tuple[Text, list[Point]]], *fields: str) -> list[str]:
    """Those that some model has a value for, so that no column is empty."""
    return [f for f in fields if any(getattr(points[-1], f) is not None for _, points in models)]


def _learned(models: Sequence[tuple[Text, list[Point]]]) -> Iterator[Text]:
    """The first models' actions, their coefficients or effects and, if there is room, blends."""
    lines = [
        f"  {name.plain}, {words}"
        for describe in (_shares, _terms, _blend)
        for name, points in models
        if (words := describe(points[-1]))
    ]
    for line in lines[:_LEARNED_LINES]:
        text = _text(line)
        text.no_wrap = len(lines) > 1 and len(models) > 1  # One alone has room for more lines.
        yield text


def _shares(point: Point) -> str:
    shares = ",  ".join(f"{action} {share:.0%}" for action, share in point.shares.items())
    return shares and f"picks:  {shares}"


def _terms(point: Point) -> str:
    if point.effects:
        strongest = point.effects[:_SHOWN_EFFECTS]
        return "effects:  " + ",  ".join(f"{name} {size:.3g}" for name, size, _ in strongest)
    terms = "  ".join(f"{name} {mean:.3g}±{2 * std:.2g}" for name, mean, std in point.coefficients)
    return terms and f"±2σ:  {terms}"


def _blend(point: Point) -> str:
    heaviest = sorted(point.members.items(), key=lambda member: -abs(member[1]))[:_SHOWN_MEMBERS]
    weights = ",  ".join(f"{name} {weight:.2f}" for name, weight in heaviest)
    return weights and f"blend:  {weights}"


def _notes(board: Board) -> Iterator[Text]:
    if notice := board.notice():
        yield _text(f"  {notice}", "yellow")
    refusing = [(name, stream) for name, stream in board.streams.items() if stream.letters.counts]
    for name, stream in refusing[:3]:
        last, count = stream.letters.latest()[0], stream.letters.counts.total()
        yield _text(f"  {name}: {count:,} refused, last {last['reason']}: {last['detail']}", "red")
    if board.unreadable:
        yield _text(f"  Skipped {board.unreadable:,} records that are not Driftline's.", "dim")


def _trend(points: Sequence[Point]) -> Text:
    losses = list(map(_batch_loss, points))
    known = [loss for loss in losses if loss is not None] or [0.0]
    low, span = min(known), max(known) - min(known)
    trend = Text()
    for point, loss in zip(points, losses, strict=True):
        if loss is None:
            trend.append("·", "dim")
            continue
        level = round((loss - low) / span * (len(_BARS) - 1)) if 0 < span < 1e300 else 0
        trend.append(_BARS[level], "red" if point.drift else "cyan")
    if any(point.drift for point in points):
        trend.append(" drift", "red")
    return trend


def _batch_loss(point: Point) -> float | None:
    """For a choice, the reward that was missed. None for rows that were not scored."""
    if point.score_name == "reward" and point.batch_score is not None:
        return -point.batch_score
    return point.batch_nll


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}" if abs(value) < 1000 else f"{value:.3g}"


def _model_name(stream: str, key: str | None) -> str:
    return stream if key is None else f"{stream}/{key}"


def _text(content: str, style: str = "") -> Text:
    """Rich reads no markup in a `Text`, but would pass escape codes on."""
    return Text(printable(content), style, no_wrap=True, overflow="ellipsis")
