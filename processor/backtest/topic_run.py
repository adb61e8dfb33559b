"""Test-then-train over a topic: its own records go through the engine, as they do in a worker."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Any, final

import orjson

from processor.backtest.findings import Findings
from processor.backtest.scoring import NEVER, Advance, Scorer, Source
from processor.backtest.topic import EMPTY, Topics
from processor.engine import Engine, Record
from processor.learning.blueprint import Blueprint
from processor.logs import printable
from processor.settings import Settings
from producers.errors import DriftlineError


@final
class TopicEvaluator(Scorer):
    """For the one stream in `settings`, whose own `keys` they are. `warm_up` counts records.

    `reword` is given each dead letter's advice, which is in terms of the settings.
    """

    def __init__(
        self,
        topics: Topics,
        settings: Settings,
        keys: dict[str, Any],
        findings: Findings,
        warm_up: int = 0,
        reword: Callable[[str], str] = str,
    ) -> None:
        ((name, stream),) = settings.streams.items()
        if stream.actions and stream.label_timeout:
            raise DriftlineError(
                "a replay makes picks of its own, and the late rewards on this topic were for "
                "others. Give it events that each have their action and their reward"
            )
        self._topics, self._reword = topics, reword
        self._dead_letters = settings.dead_letters_topic
        self._first_refusals: dict[str, str] = {}  # by reason
        quiet = {"streams": {name: stream.model_copy(update={"report_every": NEVER, "explain": 0})}}
        partitions = topics.partitions[stream.topic]
        engine = Engine(settings.model_copy(update=quiet), {name: partitions}, topics.schemas)
        for partition in range(partitions):
            engine.open(name, partition)
        live = Blueprint(stream)
        classes = stream.classes or tuple(live.parts.task.classes)
        super().__init__(engine, name, live, keys, classes, topics.length, 0, warm_up, findings)

    def _steps(self, lag: int, stops: set[int], advance: Advance) -> Iterator[int]:
        edges, done = sorted({*stops, self.length}), 0
        for records in self._topics.read(self.engine.timer(self.stream)):
            while records:
                count = edges[bisect_right(edges, done)] - done
                some, records = records[:count], records[count:]
                self._feed(some)
                advance(len(some))
                yield (done := done + len(some))

    def _feed(self, records: list[Record]) -> None:
        for output in self.engine.process(records):
            if output.topic == self._dead_letters and output.value:
                letter = orjson.loads(output.value)
                place = "{topic!r}, partition {partition}, offset {offset}".format(
                    **letter["source"]
                )
                cause = f"{place}: {printable(self._reword(letter['detail']))}"
                self._first_refusals.setdefault(letter["reason"], cause)

    def _source(self) -> Source:
        stream, counts = self.live.settings, self.engine.statistics()[self.stream]
        unlabelled = counts.predictions - counts.joined_rows
        refused = counts.dead_letters.total()
        rows = counts.rows + unlabelled + counts.duplicates + refused
        key = "the Kafka key" if stream.keyed else None
        key = " with ".join(map(repr, stream.key_fields)) or key
        described = stream.topic, list(stream.fields), key, rows, unlabelled, refused
        return Source(*described, list(self._omissions()), has_late_labels=counts.joined_rows > 0)

    def _failure(self, what: str) -> str:
        stream = self.live.settings
        if not self.engine.statistics()[self.stream].messages:
            return f"the topic {stream.topic!r} {EMPTY}"
        causes = "; ".join(self._omissions()) or "it has too few records"
        return f"topic {stream.topic!r}: {what}: {causes}"

    def _omissions(self) -> Iterator[str]:
        counts = self.engine.statistics()[self.stream]
        for reason, count in counts.dead_letters.most_common():
            first = self._first_refusals[reason]
            yield f"{count:,} record(s) were refused as {reason}, first in {first}"
        happenings = {
            "event(s) have no label, and were not scored": counts.predictions - counts.joined_rows,
            "event(s) waited in vain for the whole `label_timeout`": counts.label_timeouts,
            "event(s) stopped waiting early; raise `max_waiting`": counts.evicted_events,
            "label(s) are still held, until `learn_after`": counts.held,
            "label(s) have found no event": counts.early,
            "delete(s), tombstone(s) or null label(s) were skipped": counts.skipped,
            "row(s) were copies, and were skipped": counts.duplicates,
        }
        yield from (self._reword(f"{n:,} {what}") for what, n in happenings.items() if n)
        yield from counts.health.warnings(0) if counts.health else ()
