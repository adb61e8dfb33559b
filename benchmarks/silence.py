"""Learning from silence, on simulated streams whose true rates are known.

    python -m benchmarks.silence [--models filter auto] [--seeds 3]

*Positives alone.* A thousand events a day have a rate of about 2.6%. Only positives are reported,
1 to 60 days late with a median of 10. From day 150 one shop has ten times its rate. From day 210 a
third of the events come by a new channel, which is as safe as the others.

*No correction is due.* Both classes are reported, after a delay that says nothing of the label: it
is random, or it follows a feature that the label follows too. The loss is set beside that of the
same run with no label presumed.
"""

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import orjson

from processor import compute

compute.configure()

from processor.engine import Engine, Record
from processor.engine.lessons import Lessons
from processor.settings import parse_settings

DAY, START = 86_400_000, 1_750_000_000_000
A_DAY, PATTERN_DAY, CHANNEL_DAY, DAYS = 1000, 150, 210, 270


class Events(NamedTuple):
    day: np.ndarray
    fields: dict[str, np.ndarray]
    chance: np.ndarray
    label: np.ndarray
    delay: np.ndarray  # in days; NaN where the label is never reported


def positives_alone(random: np.random.Generator) -> Events:
    day = np.sort(random.uniform(0, DAYS, DAYS * A_DAY))
    amount, age = random.normal(size=(2, len(day)))
    shop, channel = random.integers(0, 20, len(day)), random.integers(0, 2, len(day))
    channel[(day > CHANNEL_DAY) & (random.random(len(day)) < 1 / 3)] = 2
    pattern = (day > PATTERN_DAY) & (shop == 7)
    chance = _sigmoid(-4.05 + 0.8 * amount - 0.5 * age + 2.6 * pattern)
    label = random.random(len(day)) < chance
    delay = np.clip(10 * np.exp(0.8 * random.normal(size=len(day))), 1, 59.9)
    fields = {"amount": amount, "age": age, "shop": shop, "channel": channel}
    return Events(day, fields, chance, label, np.where(label, delay, np.nan))


def both_reported(random: np.random.Generator, follows_a_feature: bool) -> Events:
    day = np.sort(random.uniform(0, 120, 120 * A_DAY // 2))
    amount, age = random.normal(size=(2, len(day)))
    shop, channel = random.integers(0, 20, len(day)), random.integers(0, 2, len(day))
    chance = _sigmoid(-1.2 + amount - 0.5 * age)
    spread = 0.75 * amount + 0.3 * random.normal(size=len(day))
    spread = spread if follows_a_feature else 0.8 * random.normal(size=len(day))
    fields = {"amount": amount, "age": age, "shop": shop, "channel": channel}
    label = random.random(len(day)) < chance
    return Events(day, fields, chance, label, np.clip(10 * np.exp(spread), 1, 59.9))


def served(events: Events, model: str, **keys: Any) -> np.ndarray:
    stream = {
        "task": "binary",
        "model": model,
        "features": [*events.fields],
        "label_timeout": "60d",
    }
    stream |= {"categorical": {"shop": 20, "channel": 3}, "report_every": 10**9}
    engine, chances = Engine(parse_settings({"streams": {"s": stream | keys}})), []
    records = list(_records(events))
    for first in range(0, len(records), 4096):
        for output in engine.process(records[first : first + 4096]):
            chances.append(orjson.loads(output.value)["predictions"][0]["probabilities"]["1"])
    return np.array(chances)


def report_positives_alone(model: str, seed: int) -> None:
    events = positives_alone(np.random.default_rng(seed))
    chances, day = served(events, model, default_label=0), events.day

    def ratio(first: float, last: float, rows: Any = True) -> float:
        chosen = (day >= first) & (day < last) & rows
        return chances[chosen].sum() / events.chance[chosen].sum()

    early = [ratio(first, first + 3) for first in range(30, 90, 3)]
    calm = [ratio(first, first + 10) for first in range(90, PATTERN_DAY, 10)]
    pattern = ratio(PATTERN_DAY + 29, PATTERN_DAY + 31, events.fields["shop"] == 7)
    is_new = events.fields["channel"] == 2
    channel = [ratio(first, first + 5, is_new) for first in range(CHANNEL_DAY, DAYS, 5)]
    print(
        f"| {model} | {seed} | {ratio(5, 15):.2f} | {_span(early)} | {_span(calm)} | "
        f"{pattern:.2f} | {_span(channel)} |",
        flush=True,
    )


def report_cost(model: str, seed: int) -> None:
    costs = []
    for follows_a_feature in (False, True):
        events = both_reported(np.random.default_rng(seed), follows_a_feature)
        corrected = _loss(events, served(events, model))
        with mock.patch.object(Lessons, "_next_check", return_value=None):
            costs.append(corrected / _loss(events, served(events, model)) - 1)
    print(f"| {model} | {seed} | {costs[0]:+.2%} | {costs[1]:+.2%} |", flush=True)


def _records(events: Events) -> Iterator[Record]:
    columns = zip(*(column.tolist() for column in events.fields.values()), strict=True)
    messages = [dict(zip(events.fields, row, strict=True), id=n) for n, row in enumerate(columns)]
    reported = np.flatnonzero(events.day + events.delay < events.day[-1])
    messages += [{"id": n, "y": int(events.label[n])} for n in reported.tolist()]
    days = np.append(events.day, (events.day + events.delay)[reported])
    for offset, at in enumerate(np.argsort(days, kind="stable").tolist()):
        yield Record("s", 0, offset, START + int(days[at] * DAY), None, orjson.dumps(messages[at]))


def _loss(events: Events, chances: np.ndarray) -> float:
    """After the first tenth of the rows."""
    of_label = np.where(events.label, chances, 1 - chances)
    return -np.log(of_label[len(of_label) // 10 :]).mean()


def _sigmoid(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logit))


def _span(ratios: list[float]) -> str:
    return f"{min(ratios):.2f} to {max(ratios):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", default=["filter", "auto"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    runs = [(model, seed) for model in arguments.models for seed in range(arguments.seeds)]
    print("Positives alone: the served rate over the true one.\n")
    print(
        "| model | seed | days 5 to 15 | days 30 to 90 | calm | pattern, 30 days on | new channel |"
    )
    print("|---" * 7 + "|")
    for run in runs:
        report_positives_alone(*run)
    print("\nNo correction is due: what it costs in log loss.\n")
    print("| model | seed | random delay | delay follows a feature |\n" + "|---" * 4 + "|")
    for run in runs:
        report_cost(*run)


if __name__ == "__main__":
    main()
