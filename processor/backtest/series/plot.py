"""Fan charts of some series, and for a backtest its scores by steps ahead."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from processor.backtest.plot import BASELINE, MODEL, STYLE
from processor.backtest.series.player import Forecast, Player
from processor.backtest.series.rolling import Scores
from processor.logs import printable

MOST_FANS = 6
# For ticks that are years, months, days, hours, minutes and seconds apart.
_DATES: Any = {
    "formats": ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"],
    "zero_formats": ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"],
    "offset_formats": ["", "", "%Y", "%Y", "%d %b %Y", "%d %b %Y %H:%M"],
}


def keeping_largest(found: Iterable[Forecast], kept: list[Any]) -> Iterator[Forecast]:
    """The same forecasts. `kept` ends up with those to draw, each after its rank."""
    for position, forecast in enumerate(found):
        heapq.heappush(kept, (abs(forecast.numbers[-1, 1, 0]), -position, forecast))
        if len(kept) > MOST_FANS:
            heapq.heappop(kept)
        yield forecast


def draw_forecasts(player: Player, kept: list[Any], title: str, path: Path) -> None:
    shown = [forecast for *_, forecast in sorted(kept, reverse=True)]
    columns = min(len(shown), 2)
    with rc_context(STYLE):
        rows = -(-len(shown) // columns)
        figure = Figure(figsize=(13, 1.5 + 2.6 * rows), layout="constrained")
        for at, forecast in enumerate(shown, 1):
            _fan(axes := figure.add_subplot(rows, columns, at), player, forecast)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=6)
        figure.suptitle(printable(title))
        figure.savefig(path, dpi=120)


def draw_scores(player: Player, scores: Scores, title: str, path: Path) -> None:
    by_size = sorted(scores.examples, key=lambda each: -np.nansum(np.abs(each[1])))
    shown = [
        by_size[at] for at in dict.fromkeys([0, len(by_size) // 2, len(by_size) - 1]) if by_size
    ]
    with rc_context(STYLE):
        figure = Figure(figsize=(13, 9), layout="constrained")
        grid = figure.add_gridspec(1, 2, width_ratios=[2, 3])
        left, right = (figure.add_subfigure(grid[0, at]) for at in range(2))
        _by_step(left.subplots(3), scores)
        for at, (forecast, values) in enumerate(shown, 1):
            _fan(axes := right.add_subplot(len(shown), 1, at), player, forecast, values)
            if at == len(shown):
                right.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
        figure.suptitle(printable(title))
        figure.savefig(path, dpi=120)


def _by_step(panels: Sequence[Axes], scores: Scores) -> None:
    steps = scores.as_json()["steps"]
    at = [step["step"] for step in steps]
    titles = {"mase": "MASE", "bias": "Bias", "coverage": "Values inside the 90% interval"}
    for axes, (name, title) in zip(panels, titles.items(), strict=True):
        ours, naive = (
            np.array([s[w][name] for s in steps], float) for w in ("metrics", "baseline")
        )
        axes.plot(at, ours, ".-", color=MODEL, label="Driftline", zorder=3)
        axes.plot(at, naive, ".-", color=BASELINE, label="seasonal naive")
        axes.set(title=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    error, bias, coverage = panels
    error.set_ylim(0, None)
    error.legend()
    for axes, right in (bias, 0.0), (coverage, 0.9):
        axes.axhline(right, color="black", linewidth=0.8, linestyle=":")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    coverage.set(xlabel="steps ahead", ylim=(min(0.7, coverage.get_ylim()[0]), 1.005))


def _fan(axes: Axes, player: Player, forecast: Forecast, values: np.ndarray | None = None) -> None:
    calendar, origin, own = player.calendar, forecast.origin, forecast.numbers[:, 0]

    def times(places: Iterable[Any]) -> Any:
        return [datetime.fromisoformat(calendar.written(p)).replace(tzinfo=None) for p in places]

    past = forecast.past[: max(4 * len(own), 48)]
    before = times(origin._replace(slot=origin.slot - back) for back in range(len(past)))
    ahead = times(forecast.request.places)
    axes.plot(before, past, ".-", color="#24292f", linewidth=1, markersize=2, label="values")
    band: Any = {"color": MODEL, "linewidth": 0}
    if len(own) == 1:
        axes.vlines(
            ahead, own[:, 1], own[:, 2], color=MODEL, alpha=0.3, linewidth=8, label="90% interval"
        )
    else:
        axes.fill_between(ahead, own[:, 1], own[:, 2], label="90% interval", alpha=0.17, **band)
    axes.plot(ahead, own[:, 0], ".-", color=MODEL, markersize=3, label="mean")
    levels = player.forecaster.outlook.levels_asked
    if len(own) > 1:
        low, high = (own[:, 3 + levels.index(level)] for level in ("0.25", "0.75"))
        axes.fill_between(ahead, low, high, label="50% interval", alpha=0.35, **band)
    if values is not None:
        axes.plot(ahead, values, ".", color="#24292f", markersize=5)
    name = "/".join(filter(None, (forecast.key, forecast.series)))
    axes.set(title=printable(name if len(name) <= 60 else f"{name[:30]}…{name[-29:]}"))
    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, **_DATES))
