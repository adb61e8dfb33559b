"""Unlearning: going back to before some records, and learning all but those again.

Each shard goes back to the last of its own eras that began before them. One engine then holds all
the shards, and is offered the input from the earliest place that any of them needs.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, final

import numpy as np

from processor.codecs.schemas import Schemas
from processor.engine import audit, history, routing
from processor.engine.hand_overs import HandOver
from processor.engine.history import CHECKPOINT, PRIOR
from processor.engine.join import AFRESH, Refused
from processor.engine.runner import Revised, ServedEarlier
from processor.engine.shard import Shard
from processor.engine.stream import Stream
from processor.engine.unwanted import GONE, Unwanted
from processor.messages.decoder import SKIPPED
from processor.settings import Settings
from processor.store import entries
from processor.store.entries import Entry
from producers.errors import DriftlineError
from producers.records import Offsets, Record, TopicPartition

Source = tuple[str, int, int, int]  # a record's topic, partition, offset and timestamp


@final
class Rewind:
    """`load` the checkpoints that it `needs`, `feed` it the input, and store its `records`.

    `live` has the stream's shards as they are stored, and is used up. `refused` has the records
    that became dead letters, which today's settings might otherwise let in unasked.
    """

    def __init__(
        self,
        settings: Settings,
        live: Stream,
        unwanted: Unwanted,
        refused: Collection[Source],
        schemas: Schemas,
    ) -> None:
        if live.settings.actions and live.settings.label_timeout:
            raise DriftlineError(
                "a replay would pick other actions than those that earned the late rewards. "
                "Go back to an export with `models import`"
            )
        self._live, self._unwanted, self._refused = live, unwanted, refused
        self._stream = Stream(settings, live.name, len(live.shards), schemas, looks_twice=False)
        self._stream.sieve = self._sieve
        self._taken: dict[int, dict[TopicPartition, range]] = {}
        self._earlier: dict[int, list[tuple[Unwanted, Offsets]]] = {}
        self.needs: dict[int, bytes | None] = {}  # by partition, the name of a checkpoint
        self.since: int | None = None  # the earliest time that is learned again
        for partition, shard in live.shards.items():
            self._stream.open(partition)
            if partition == 0 or (live.settings.has_keys and partition < live.homes):
                self._plan(shard)
        self.records_found = self.unread = self.records_kept = self._rows_found = 0
        self._counted: Record | None = None

    @property
    def firsts(self) -> Offsets:
        """Where the input that it cannot do without begins."""
        starts = [(span.start, p) for spans in self._taken.values() for p, span in spans.items()]
        return {place: start for start, place in sorted(starts, reverse=True)}

    def starts(self, oldest: Offsets) -> Offsets:
        """Where to read from: early enough, too, to see what the workers have yet to read."""
        firsts, unread = self.firsts, {p: self._read_to(p) or oldest[p] for p in oldest}
        return {place: min(at, firsts.get(place, at)) for place, at in unread.items()}

    def load(self, partition: int, checkpoint: Entry | None) -> None:
        shard = self._stream.shards[partition]
        for name, entry in history.contents_of(checkpoint) if checkpoint else ():
            shard.load(name, entry)
        shard.finish_loading()
        shard.progress.offsets.clear()
        shard.continue_history_of(self._live.shards[partition])

    def time_of(self, record: Record) -> int | None:
        """For merging partitions. What came by the repartition topic counts from then."""
        if record.topic == self._stream.repartition_topic and routing.is_copy(record):
            return None
        is_by_event = self._live.settings.clock == "event"
        return self._stream.time_of(record) if is_by_event else record.timestamp

    def feed(self, records: list[Record]) -> None:
        while not self._stream.process(records)[1]:
            pass
        for shard in self._stream.shards.values():
            shard.forget_changes()

    def records(self, partition: int) -> Iterator[tuple[bytes, bytes | None]]:
        """All that the partition is to hold, besides the checkpoints that it `keeps`."""
        shard, live = self._stream.shards[partition], self._live.shards[partition]
        shard.progress.offsets = live.progress.offsets
        shard.progress.topic_ids = live.progress.topic_ids
        for ticket, event in shard.waiting.events.items():
            if as_served := live.waiting.events.get(ticket):
                event.served = self._revised(event.served, as_served.served)
        ends = [(*place, span.stop) for place, span in self._taken[partition].items()]
        shard.history.unlearned.append({"rows": asdict(self._unwanted), "before": ends})
        return shard.all_records()

    def keeps(self, partition: int, record_key: bytes) -> bool:
        kind, item = entries.split_name(record_key)
        return kind == CHECKPOINT and int(item) in self._stream.shards[partition].history.numbers

    @cached_property
    def rows(self) -> tuple[int, int]:
        """That the models of the replayed partitions had learned, and that they have now."""
        before, after = (
            sum(each.shards[p].models.rows_seen() for p in self.needs)
            for each in (self._live, self._stream)
        )
        return before, after

    def require_all_else_learned(self) -> None:
        """A row that is gone can also spare another its eviction, and so its default label."""
        before, after = self.rows
        if before - after > 2 * self._rows_found and not self._live.settings.idle_timeout:
            raise DriftlineError(
                f"only {self._rows_found:,} row(s) were to go, but the models would go from "
                f"{before:,} rows to {after:,}. Nothing was changed. If `target`, `root` or "
                "`format` has changed, today's no longer read the earlier input; try a later --from"
            )

    def _revised(self, anew: Any, as_served: Any) -> ServedEarlier:
        """A label is learned with its forecast, which must therefore know nothing of those rows."""
        if anew is None or anew == as_served:
            return anew
        forecast = anew.forecast if isinstance(anew, Revised) else anew
        if isinstance(as_served, bytes):
            (told,) = audit.as_served(self._stream.blueprint, np.frombuffer(as_served)[None])
            return Revised(forecast, told)
        return Revised(forecast, as_served.told if as_served else audit.NOT_KEPT)

    def _reader_of(self, place: TopicPartition) -> Shard:
        is_label = place.topic == self._live.settings.label_topic
        return self._live.shards[0 if is_label else place.partition]

    def _read_to(self, place: TopicPartition) -> int:
        return self._reader_of(place).offset(*place) or 0

    def _plan(self, shard: Shard) -> None:
        past, (start, end) = shard.history, self._unwanted.times
        holding = (at for at, era in enumerate(past.eras) if era.may_hold(start, end))
        if past.before_eras.may_hold(start, end):
            raise DriftlineError(self._no_way_back(shard))
        if (at := next(holding, None)) is None:
            return
        era, partition = past.eras[at], shard.partition
        self.needs[partition] = None if era.number == PRIOR else b"checkpoint/%d" % era.number
        self.since = min(era.spans[0][0], self.since or era.spans[0][0])
        firsts = past.firsts_since(at)
        self._taken[partition] = {p: range(first, past.ends[p]) for p, first in firsts.items()}
        self._earlier[partition] = [
            (Unwanted(**each["rows"]), {TopicPartition(t, p): n for t, p, n in each["before"]})
            for each in past.unlearned
        ]
        past.go_back(at)

    def _no_way_back(self, shard: Shard) -> str:
        cause = "was migrated, imported, partly reset or learned by an earlier version"
        remedy = "Go back to an export with `models import`"
        if shard.history.eras:
            remedy = f"It can unlearn from {as_time(shard.history.before_eras.spans[-1][1] + 1)}"
        elif not self._live.settings.checkpoint_every:
            remedy += ", and set `checkpoint_every` for next time"
        return f"partition {shard.partition} {cause}, and has no checkpoint that early. {remedy}"

    def _sieve(
        self, arrived: Record, record: Record, key: str | None, message: Any, home: Shard
    ) -> Any:
        """The message as its home is to have it now.

        One that it had and is not to learn is `SKIPPED`. So it still moves the clock, and no wait
        that has been reported as over begins again.
        """
        blueprint, place = self._stream.blueprint, TopicPartition(arrived.topic, arrived.partition)
        if arrived.offset >= self._read_to(place):
            if type(message) is not Refused:
                left = self._unwanted.taken_from(message, key, record.timestamp, blueprint)
                self.unread += left is not message
            return GONE
        is_copy = arrived is not record and routing.is_copy(arrived)
        if is_copy or arrived.offset not in self._taken.get(home.partition, {}).get(place, ()):
            return GONE
        if self._reader_of(place).history.has_skipped(place, arrived.offset):
            return GONE
        was_refused = (*place, record.offset, record.timestamp) in self._refused
        if type(message) is Refused or (arrived is record and was_refused):
            return SKIPPED
        for unwanted, ends in self._earlier[home.partition]:
            if message is not GONE and arrived.offset < ends.get(place, 0):
                message = unwanted.taken_from(message, key, record.timestamp, blueprint)
        if message is GONE:
            return SKIPPED
        left = self._unwanted.taken_from(message, key, record.timestamp, blueprint)
        if arrived is not self._counted:  # It is offered again after a pause.
            self._counted = arrived
            self.records_found += left is not message
            self.records_kept += left is message
            self._rows_found += _rows_in(message) - _rows_in(left)
        if type(left) is HandOver and self._may_be_touched(key, home):
            return left._replace(served=AFRESH)  # The server's model may have had those rows.
        return SKIPPED if left is GONE else left

    def _may_be_touched(self, key: str | None, home: Shard) -> bool:
        removals = self._unwanted, *(unwanted for unwanted, _ in self._earlier[home.partition])
        return any(each.may_touch(key, self._stream.blueprint) for each in removals)


def _rows_in(message: Any) -> int:
    rows = message.get("X") if type(message) is dict else message
    return len(rows) if type(rows) is list else message is not GONE


def as_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")
