"""What entities and learning from silence cost, as ratios in one run.

    python -m benchmarks.entities rate
    python -m benchmarks.entities scale [--entities 10000000]

Payments have an amount, a card and a merchant, and one in a hundred is reported as a fraud some
days later. The others time out. Every poll is committed to a store on disk, as in a worker.

`rate` sets a stream with two entities beside the same stream with the two as plain categories and
with `learn_after`, under which nothing is presumed. `scale` first gives one payment to each of many
cards, and then times payments by cards drawn from all of them, beside those of a thousand cards.
"""

import argparse
import heapq
import resource
import statistics
import time
from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import numpy as np
import orjson

from processor import compute

compute.configure()
compute.own_the_process()

from processor.engine import Engine, Record
from processor.features.history import Summary, summaries
from processor.settings import parse_settings

START, DAY, A_DAY, A_POLL = 1_750_000_000_000, 86_400_000, 1000, 2000
PLAIN = {"task": "binary", "model": "auto", "features": ["amount"], "report_every": 100}
PLAIN |= {"label_timeout": "20d", "default_label": 0}
WITH = PLAIN | {"entities": ["card", "merchant"]}
WITHOUT = PLAIN | {"categorical": ["card", "merchant"], "learn_after": "20d"}


def payments(cards: int) -> Iterator[Record]:
    random, offsets, due = np.random.default_rng(0), count(), list[tuple[int, int]]()
    for n in count():
        now = START + n * DAY // A_DAY
        while due and due[0][0] <= now:
            when, fraud = heapq.heappop(due)
            yield Record("s", 0, next(offsets), when, None, orjson.dumps({"id": fraud, "y": 1}))
        card, merchant = random.integers((cards, 200)).tolist()
        event = {"id": n, "card": card, "merchant": merchant, "amount": random.gamma(2, 30)}
        yield Record("s", 0, next(offsets), now, None, orjson.dumps(event))
        if random.random() < 0.01:
            heapq.heappush(due, (now + int(DAY * min(random.gamma(2, 2), 19)), n))


def run(engine: Engine, records: list[Record]) -> float:
    """The seconds for each record."""
    began = time.perf_counter()
    for first in range(0, len(records), A_POLL):
        engine.process(records[first : first + A_POLL])
        engine.changes()
        engine.commit(every=2)
    return (time.perf_counter() - began) / len(records)


def prepared(stream: dict[str, Any], records: int, cards: int) -> tuple[Engine, list[Record]]:
    """An engine whose first events have timed out, and the records that follow."""
    engine = Engine(parse_settings({"streams": {"s": stream}}), has_changelog=True)
    if cards > 100_000:
        _give_a_past(engine, cards)
    traffic = payments(cards)
    run(engine, list(islice(traffic, 50 * A_DAY)))
    return engine, list(islice(traffic, records))


def in_turns(both: list[tuple[Engine, list[Record]]], turns: int = 5) -> list[list[float]]:
    size = len(both[0][1]) // turns
    return [
        [run(e, records[n * size : (n + 1) * size]) for e, records in both] for n in range(turns)
    ]


def report(names: tuple[str, str], turns: list[list[float]]) -> None:
    for name, seconds in zip(names, zip(*turns, strict=True), strict=True):
        print(f"{name}: {1e6 * statistics.median(seconds):.0f} µs a record")
    ratios = sorted(first / second for first, second in turns)
    spread = f"{ratios[0]:.2f} to {ratios[-1]:.2f}"
    print(f"rate of the second over the first: {statistics.median(ratios):.2f} ({spread})")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10:,} MB")


def _give_a_past(engine: Engine, cards: int) -> None:
    """Straight into the table, since the model would take hours over as many payments."""
    stream = engine.streams["s"]
    history, state = stream.blueprint.history, stream.states[0]
    assert history
    for first in range(0, cards, 20_000):
        for past in history.read(
            [[card, None] for card in range(first, min(first + 20_000, cards))]
        ):
            summaries.note_event(
                summary := Summary(START / 1000), START / 1000, [4.1], 1 << first % 256
            )
            state.entities.keep(None, past.items[0] or "", summary, 0, START)
        engine.changes()
        engine.commit()


@compute.working_in_bulk()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["rate", "scale"])
    parser.add_argument("--entities", type=int, default=10_000_000)
    arguments = parser.parse_args()
    if arguments.what == "rate":
        both = [prepared(stream, 50_000, 5000) for stream in (WITHOUT, WITH)]
        report(("categories, held", "entities, in stages"), in_turns(both))
    else:
        both = [prepared(WITH, 50_000, cards) for cards in (1000, arguments.entities)]
        report(("1,000 cards", f"{arguments.entities:,} cards"), in_turns(both))


if __name__ == "__main__":
    main()
