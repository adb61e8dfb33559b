"""`evaluate` on a log of actions and their rewards: what its own picks would have earned."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from processor.backtest.evaluation import Evaluation
from processor.logs import printable

_REACH = NormalDist().inv_cdf(0.95)


class Policy(NamedTuple):
    """Mean rewards: its own with a 90% interval, and that of the log. NaN is unknown."""

    value: float
    lower: float
    upper: float
    logged: float


def policy_of(evaluation: Evaluation) -> Policy | None:
    if not evaluation.models[0].settings.actions:
        return None
    total: dict[str, Any] = evaluation.scores.metrics["total"]
    reach = math.nan if total["value_error"] is None else _REACH * total["value_error"]
    value = math.nan if total["value"] is None else total["value"]
    return Policy(value, value - reach, value + reach, total["reward"])


def actions_of(evaluation: Evaluation) -> dict[str, dict[str, float]] | None:
    """As a report has them in `total`, for all the models together."""
    blueprint = evaluation.models[0].blueprint
    if not (names := blueprint.parts.task.actions):
        return None
    program = blueprint.program
    scores = program.scoreboard.together(program.tree(m.state).totals for m in evaluation.models)
    return {
        name: {"share": share, "reward": reward, "probability": probability}
        for name, (share, reward, probability) in zip(
            names, scores.actions[-1].tolist(), strict=True
        )
    }


def actions_table(evaluation: Evaluation) -> Iterator[Table]:
    if actions := actions_of(evaluation):
        table = Table("action", box=box.SIMPLE_HEAD, pad_edge=False)
        for title in ("share of the log", "mean reward there", "share of its own picks"):
            table.add_column(title, justify="right")
        for name, each in actions.items():
            reward = "–" if math.isnan(each["reward"]) else f"{each['reward']:#.4g}"
            shares = f"{each['share']:.1%}", f"{each['probability']:.1%}"
            table.add_row(Text(printable(name)), shares[0], reward, shares[1])
        yield table


def verdict(policy: Policy, unknown: str | None) -> str:
    value, lower, upper, logged = (f"{each:#.4g}" for each in policy)
    if unknown:
        return f"In the log the mean reward is {logged}. That of other picks is unknown: {unknown}."
    interval = "" if math.isnan(policy.lower) else f" (90% interval: {lower} to {upper})"
    return (
        f"Had it been choosing, the mean reward would have been about {value}{interval}. "
        f"In the log it is {logged}."
    )
