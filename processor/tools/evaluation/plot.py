"""The picture of an evaluation: its loss over time beside the baseline's, and what it learned."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from processor.logs import printable
from processor.tools.evaluation.run import Evaluation
from processor.tools.evaluation.summary import number

_MODEL, _BASELINE = "#1f6feb", "#8b949e"
_COEFFICIENTS_SHOWN = 20
_STYLE: Any = {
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
    posterior = evaluation.models[0].summary()["posterior"]
    listed = len(evaluation.models) == 1 and posterior["names"] is not None
    second = next(name for name in ("coverage", "accuracy", "nll") if name in evaluation.titles)
    layout: Any = [[row] + ["coefficients"] * listed for row in ("total", "recent", "second")]
    with rc_context(_STYLE):
        figure = Figure(figsize=(12 if listed else 9, 8), layout="constrained")
        axes = figure.subplot_mosaic(layout, width_ratios=[2, 1] if listed else None)
        _curves(axes["total"], evaluation, evaluation.loss, "total")
        _curves(axes["recent"], evaluation, evaluation.loss, "recent")
        _curves(axes["second"], evaluation, second, "recent")
        if second == "coverage":
            axes["second"].axhline(0.9, color="black", linewidth=0.8, linestyle=":")
        if listed:
            _coefficients(axes["coefficients"], posterior)
        axes["total"].legend()
        axes["second"].set_xlabel("rows scored")
        problem = evaluation.problem
        figure.suptitle(printable(f"{problem.table.path.name}: predicting {problem.target.name}"))
        figure.savefig(path, dpi=120)


def _curves(axes: Axes, evaluation: Evaluation, metric: str, span: str) -> None:
    history = [scores for scores in evaluation.history if scores.rows]
    rows = [scores.rows for scores in history]
    ours = np.array([scores.metrics[span][metric] for scores in history], dtype=float)
    naive = np.array([scores.baseline[span][metric] for scores in history], dtype=float)
    axes.plot(rows, ours, color=_MODEL, label="Driftline", zorder=3)
    axes.plot(rows, naive, color=_BASELINE, label="best naive forecast")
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
    axes.barh(range(len(shown)), clarity[shown], height=0.5, color=_MODEL, tick_label=labels)
    axes.axvspan(-2, 2, color=_BASELINE, alpha=0.2, linewidth=0, zorder=0)
    axes.set(title="Final coefficients ± 2σ", xlabel="mean ÷ σ")
    axes.grid(visible=False, axis="y")
