"""Unlearning: going back to before some records, and learning all but those again.

Each partition goes back to the last of its own epochs that began before them. One stream then holds
all the partitions, and is offered the input from the earliest place that any of them needs. It has
one more stage than a worker's, which takes the unwanted rows out.
"""

from collections.abc import Collection, Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, final

import numpy as np

from processor.admin.unwanted import GONE, Unwanted
from processor.codecs.schemas import Schemas
from processor.engine import audit, route
from processor.engine.batch import Batch, Refused
from processor.engine.hand_overs import AFRESH, HandOver
from processor.engine.stream import Stream
from processor.learning.jobs import Revised, ServedEarlier
from processor.messages.decoder import SKIPPED
from processor.settings import Settings
from processor.state.events import WaitingEvent
from processor.state.history import HISTORY
from processor.state.partition import PartitionState, models_first
from processor.store import checkpoints
from processor.store.snapshots import SETTINGS
from processor.store.store import Store
from producers.errors import DriftlineError
from producers.records import Offsets, Record, TopicPartition

Source = tuple[str, int, int, int]  # a record's topic, partition, offset and timestamp


@final
class Rewind:
    """Have it `go_back`, `feed` it the input, and store the `results`.

    `live` has the stream's state as it is stored, and is used up. `refused` has the records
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
        self._stream = Stream(settings, live.name, len(live.states), schemas)
        self._stream.stages.insert(self._stream.stages.index(self._stream.parse), self._filter)
        self._taken: dict[int, dict[TopicPartition, range]] = {}
        self._earlier: dict[int, list[tuple[Unwanted, Offsets]]] = {}
        self.needs: dict[int, int] = {}  # by partition, the number of a checkpoint
        self.since: int | None = None  # the earliest time that is learned again
        for partition, state in live.states.items():
            self._stream.open(partition)
            if partition == 0 or (live.settings.has_keys and partition < live.key_partitions):
                self._plan(state)
        self.records_found = self.unread = self.records_kept = self._rows_found = 0
        self._counted: Offsets = {}  # up to where, since records are offered again after a pause

    @property
    def firsts(self) -> Offsets:
        """Where the input that it cannot do without begins."""
        starts = [(span.start, p) for spans in self._taken.values() for p, span in spans.items()]
        return {place: start for start, place in sorted(starts, reverse=True)}

    def starts(self, oldest: Offsets) -> Offsets:
        """Where to read from: early enough, too, to see what the workers have yet to read."""
        firsts, unread = self.firsts, {p: self._read_to(p) or oldest[p] for p in oldest}
        return {place: min(at, firsts.get(place, at)) for place, at in unread.items()}

    def go_back(self) -> None:
        for partition, number in self.needs.items():
            live, state = self._live.states[partition], self._stream.states[partition]
            state.load(models_first(partial(_entries_at, number, live)))
            state.progress.offsets.clear()
            state.history = live.history

    def time_of(self, record: Record) -> int | None:
        """For merging partitions. What came by the repartition topic counts from then."""
        if record.topic == self._stream.repartition_topic and route.is_copy(record):
            return None
        is_by_event = self._live.settings.clock == "event"
        return self._stream.decode.time_of(record) if is_by_event else record.timestamp

    def feed(self, records: list[Record]) -> None:
        is_finished = False
        while not is_finished:
            _, is_finished = self._stream.process(records)
            for state in self._stream.states.values():
                state.spill()

    def results(self) -> dict[int, Store]:
        """All that each of the partitions that went back is to hold."""
        for partition in self.needs:
            state, live = self._stream.states[partition], self._live.states[partition]
            state.progress.offsets = live.progress.offsets
            state.progress.topic_ids = live.progress.topic_ids
            for event_key, event in state.events.items():
                if isinstance(event, WaitingEvent) and (served := live.events.waiting(event_key)):
                    if (revised := self._revised(event.served, served.served)) is not event.served:
                        event.served = revised
                        state.events.touch(event_key)
                        state.spill()
                    live.events.trim()
            ends = [(*place, span.stop) for place, span in self._taken[partition].items()]
            state.history.unlearned.append({"rows": asdict(self._unwanted), "before": ends})
            state.history.has_changed = True
            state.flush()
        return {partition: self._stream.states[partition].store for partition in self.needs}

    @cached_property
    def rows(self) -> tuple[int, int]:
        """That the models of the replayed partitions had learned, and that they have now."""
        before, after = (
            sum(_rows_seen(each.states[p]) for p in self.needs)
            for each in (self._live, self._stream)
        )
        return before, after

    def require_all_else_learned(self) -> None:
        """Another row may go with an unwanted one, as an event's default label does."""
        before, after = self.rows
        may_go_too = self._live.settings.idle_timeout or self._live.settings.period
        if before - after > 2 * self._rows_found and not may_go_too:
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

    def _reader_of(self, place: TopicPartition) -> PartitionState:
        return self._live.states[self._live.settings.reader_of(*place)]

    def _read_to(self, place: TopicPartition) -> int:
        return self._reader_of(place).offset(*place) or 0

    def _plan(self, state: PartitionState) -> None:
        past, (start, end) = state.history, self._unwanted.times
        holding = (at for at, epoch in enumerate(past.epochs) if epoch.may_hold(start, end))
        if past.lacks_a_way_back(start, end):
            raise DriftlineError(self._no_way_back(state))
        if (at := next(holding, None)) is None:
            return
        epoch, partition = past.epochs[at], state.partition
        self.needs[partition] = epoch.number
        self.since = min(epoch.spans[0][0], self.since or epoch.spans[0][0])
        firsts = past.firsts_since(at)
        self._taken[partition] = {p: range(first, past.ends[p]) for p, first in firsts.items()}
        self._earlier[partition] = [
            (Unwanted(**each["rows"]), {TopicPartition(t, p): n for t, p, n in each["before"]})
            for each in past.unlearned
        ]
        past.go_back(at)

    def _no_way_back(self, state: PartitionState) -> str:
        cause = "was migrated, imported, partly reset or learned by an earlier version"
        remedy = "Import a model that never had those rows, with `models import`"
        if (since := state.history.reachable_from) is not None:
            remedy += f". To unlearn only what came later, use --from {as_time(since)}"
        elif not self._live.settings.checkpoint_every:
            remedy += ", and set `checkpoint_every` for next time"
        return f"partition {state.partition} {cause}, and has no checkpoint that early. {remedy}"

    def _filter(self, batch: Batch) -> Batch:
        columns = batch.arrived, batch.records, batch.keys, batch.messages, batch.owners
        batch.messages = [*map(self._what_is_left, *columns)]
        return batch.where([message is not GONE for message in batch.messages])

    def _what_is_left(
        self, arrived: Record, record: Record, key: str | None, message: Any, owner: int
    ) -> Any:
        """The message as its partition is to have it now.

        One that it had and is not to learn is `SKIPPED`. So it still moves the clock, and no wait
        that has been reported as over begins again.
        """
        blueprint, place = self._stream.blueprint, TopicPartition(arrived.topic, arrived.partition)
        if is_new := arrived.offset >= self._counted.get(place, 0):
            self._counted[place] = arrived.offset + 1
        if arrived.offset >= self._read_to(place):
            if is_new and type(message) is not Refused:
                left = self._unwanted.taken_from(message, key, record.timestamp, blueprint)
                self.unread += left is not message
            return GONE
        is_copy = arrived is not record and route.is_copy(arrived)
        if is_copy or arrived.offset not in self._taken.get(owner, {}).get(place, ()):
            return GONE
        if self._reader_of(place).history.has_skipped(place, arrived.offset):
            return GONE
        was_refused = (*place, record.offset, record.timestamp) in self._refused
        if type(message) is Refused or (arrived is record and was_refused):
            return SKIPPED
        for unwanted, ends in self._earlier[owner]:
            if message is not GONE and arrived.offset < ends.get(place, 0):
                message = unwanted.taken_from(message, key, record.timestamp, blueprint)
        if message is GONE:
            return SKIPPED
        left = self._unwanted.taken_from(message, key, record.timestamp, blueprint)
        if is_new:
            self.records_found += left is not message
            self.records_kept += left is message
            self._rows_found += _rows_in(message) - _rows_in(left)
        if type(left) is HandOver and self._may_be_touched(key, owner):
            return left._replace(served=AFRESH)  # The server's model may have had those rows.
        return SKIPPED if left is GONE else left

    def _may_be_touched(self, key: str | None, owner: int) -> bool:
        removals = self._unwanted, *(unwanted for unwanted, _ in self._earlier[owner])
        return any(each.may_touch(key, self._stream.blueprint) for each in removals)


def _entries_at(number: int, live: PartitionState) -> Iterator[tuple[bytes, bytes]]:
    """Those of a checkpoint, and those that the earlier checkpoints need."""
    for name, value in checkpoints.as_at(number, live.store, live.history.numbers):
        if name not in (HISTORY, SETTINGS):
            yield name, value
    yield from live.store.entries(SETTINGS)


def _rows_seen(state: PartitionState) -> int:
    arrays = (m.blueprint.program.arrays(m.state) for m, _ in state.models.copies())
    return round(sum(float(each["rows_seen"]) for each in arrays))


def _rows_in(message: Any) -> int:
    rows = message.get("X") if type(message) is dict else message
    return len(rows) if type(rows) is list else message is not GONE


def as_time(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat(timespec="milliseconds")
