"""The picture of an evaluation: its loss over time beside the baseline's, and what it learned."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from filters.prequential import WINDOWS
from processor.backtest.evaluation import Evaluation
from processor.backtest.summary import effect_unit, number, part_names, strongest_effects
from processor.logs import printable

MODEL, BASELINE = "#1f6feb", "#8b949e"
_COEFFICIENTS_SHOWN, _GROUPS_SHOWN, _PERIODS_NAMED = 20, 12, 4
_CALIBRATION_GROUPS = 10
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    # A column may be named "$ spent, in $".
    "text.parse_math": False,
}


def draw(evaluation: Evaluation, path: Path) -> None:
    panels = list(_panels(evaluation))
    second = next(n for n in ("coverage", "accuracy", "nll", "rmse") if n in evaluation.titles)
    first = evaluation.loss if evaluation.scores.metrics["total"].get("value") is None else "value"
    with rc_context(STYLE):
        figure = Figure(
            figsize=(13 if panels else 9, 10 if len(panels) > 2 else 8), layout="constrained"
        )
        # The first of three lists the effects or coefficients, whose names need the room.
        heights = [1.6, 1, 1] if len(panels) == 3 else [1] * (len(panels) or 1)
        grid = figure.add_gridspec(len(heights), 2, width_ratios=[4, 3], height_ratios=heights)
        left = figure.add_subfigure(grid[:, 0] if panels else grid[:, :])
        axes = left.subplot_mosaic([["total"], ["recent"], ["second"]])
        _curves(axes["total"], evaluation, first, "total")
        _curves(axes["recent"], evaluation, first, "recent")
        _curves(axes["second"], evaluation, second, "recent")
        if second == "coverage":
            axes["second"].axhline(0.9, color="black", linewidth=0.8, linestyle=":")
        # Each has a subfigure, so that the long labels of one do not narrow the other.
        for row, panel in enumerate(panels):
            panel(figure.add_subfigure(grid[row, 1]).add_subplot())
        axes["total"].legend()
        axes["second"].set_xlabel("rows scored")
        figure.suptitle(
            printable(f"{evaluation.problem.source.name}: predicting {evaluation.target}")
        )
        figure.savefig(path, dpi=120)


def _panels(evaluation: Evaluation) -> Iterator[Callable[[Axes], None]]:
    """Those beside the curves."""
    posterior = evaluation.models[0].summary()["posterior"]
    if len(evaluation.models) == 1 and posterior["names"] is not None:
        yield lambda axes: _coefficients(axes, posterior)
    if effects := strongest_effects(evaluation):
        yield lambda axes: _effects(axes, effects, effect_unit(evaluation))
    if evaluation.parts:
        yield lambda axes: _parts(axes, evaluation)
    if "calibration_error" in evaluation.titles:
        yield lambda axes: _calibration(axes, evaluation)


def _curves(axes: Axes, evaluation: Evaluation, metric: str, span: str) -> None:
    history = [scores for scores in evaluation.history if scores.rows]
    rows = [scores.rows for scores in history]
    ours = np.array([scores.metrics[span][metric] for scores in history], dtype=float)
    naive = np.array([scores.baseline[span][metric] for scores in history], dtype=float)
    axes.plot(rows, ours, color=MODEL, label="Driftline", zorder=3)
    rival = "even split" if metric == "value" else "best naive forecast"
    axes.plot(rows, naive, color=BASELINE, label=rival)
    when = "all rows so far" if span == "total" else "recent rows"
    axes.set(title=f"{evaluation.titles[metric].capitalize()}, {when}")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if metric == evaluation.loss:
        _frame_the_settled_part(axes, [ours, naive])


def _frame_the_settled_part(axes: Axes, curves: Sequence[np.ndarray]) -> None:
    """The first rows' errors can dwarf all that follows."""
    settled = np.concatenate([curve[len(curve) // 10 :] for curve in curves])
    if (top := np.nanmax(settled, initial=0)) > 0:
        axes.set_ylim(0, 1.15 * top)


def _coefficients(axes: Axes, posterior: dict[str, Any]) -> None:
    """Features have units of their own, so what can be compared is how sure each sign is."""
    names = [printable(name)[:28] for name in posterior["names"]]
    mean, std = (np.array(posterior[part], dtype=float) for part in ("mean", "std"))
    clarity = np.divide(mean, std, out=np.zeros_like(mean), where=std > 0)
    # A column that no row has used is still at exactly zero.
    shown = [i for i in np.argsort(np.abs(clarity))[-_COEFFICIENTS_SHOWN:] if mean[i]]
    labels = [f"{names[i]}   {number(mean[i], 3)} ± {number(2 * std[i], 2)}" for i in shown]
    axes.barh(range(len(shown)), clarity[shown], height=0.5, color=MODEL, tick_label=labels)
    axes.axvspan(-2, 2, color=BASELINE, alpha=0.2, linewidth=0, zorder=0)
    axes.set(title="Final coefficients ± 2σ", xlabel="mean ÷ σ (grey: sign unsure)")
    axes.grid(visible=False, axis="y")


def _effects(axes: Axes, effects: list[dict[str, Any]], unit: str) -> None:
    weakest_first = effects[::-1]
    names = [fill(printable(effect["name"]), 45, max_lines=2) for effect in weakest_first]
    sizes, errors = ([e[part] or 0 for e in weakest_first] for part in ("size", "uncertainty"))
    axes.barh(range(len(names)), sizes, 0.5, xerr=errors, color=MODEL, tick_label=names)
    axes.set(title="Strongest effects ± σ", xlabel=f"size, in {unit}")
    axes.tick_params(axis="y", labelsize=8)
    # A lone bar is as thin as one of many.
    axes.set(xlim=(0, None), ylim=(min(0, len(names) - 8) - 0.5, len(names) - 0.5))
    axes.grid(visible=False, axis="y")


def _parts(axes: Axes, evaluation: Evaluation) -> None:
    loss, is_by_period = evaluation.loss, evaluation.scoring.is_by_period
    shown = slice(None if is_by_period else _GROUPS_SHOWN)
    parts, names = evaluation.parts[shown], [name[:20] for name in part_names(evaluation)[shown]]
    ours, naive = (
        np.array([scores[loss] for scores in each], float)
        for each in zip(*(part[2:4] for part in parts), strict=True)
    )
    at = np.arange(len(parts))
    if is_by_period:
        axes.plot(at, naive, ".-", color=BASELINE)
        axes.plot(at, ours, ".-", color=MODEL)
        step = -(-len(parts) // _PERIODS_NAMED)
        names = [f"{name}\n{part.rows:,} rows" for name, part in zip(names, parts, strict=True)]
        at, names = at[::step], names[::step]
    else:
        axes.bar(at - 0.2, ours, 0.4, color=MODEL)
        axes.bar(at + 0.2, naive, 0.4, color=BASELINE)
    axes.set_xticks(
        at, names, rotation=0 if is_by_period else 30, ha="center" if is_by_period else "right"
    )
    by = f"in periods of {evaluation.scoring.by}" if is_by_period else f"by {evaluation.scoring.by}"
    axes.set(title=printable(f"{evaluation.titles[loss].capitalize()}, {by}"), ylim=(0, None))


def calibration_points(evaluation: Evaluation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For groups of about equal size: the mean forecast, the positive share, and the rows."""
    all_totals: list[Any] = [m.blueprint.program.tree(m.state).totals for m in evaluation.models]
    bins = np.hstack([np.array(totals.bins)[:, WINDOWS.index("total")] for totals in all_totals])
    forecast, negatives, positives = bins[:, bins[0].argsort()]
    rows = negatives + positives
    group = ((rows.cumsum() - rows / 2) / rows.sum() * _CALIBRATION_GROUPS).astype(int)
    expected, found, rows = (
        np.bincount(group, each) for each in (forecast * rows, positives, rows)
    )
    used = rows > 0
    return expected[used] / rows[used], found[used] / rows[used], rows[used]


def _calibration(axes: Axes, evaluation: Evaluation) -> None:
    forecast, share, rows = calibration_points(evaluation)
    chance = 2 * np.sqrt(forecast * (1 - forecast) / rows)
    axes.fill_between(
        forecast,
        forecast - chance,
        forecast + chance,
        color=BASELINE,
        alpha=0.25,
        linewidth=0,
        label="within chance (2σ)",
    )
    axes.plot(forecast, share, "o-", color=MODEL, markersize=4, label="a tenth of the rows")
    # A rare class has all of its forecasts in one corner.
    low, high = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
    axes.axline((low, low), slope=1, color="black", linewidth=0.8, linestyle=":")
    positive = printable(str(evaluation.problem.classes[-1]))[:28]
    axes.set(xlim=(low, high), ylim=(low, high), title="Calibration, all rows")
    axes.set(xlabel=f"forecast probability of {positive}", ylabel="share that had it")
    axes.legend(loc="upper left")
