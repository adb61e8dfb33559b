"""All the streams of an application behind one door."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from processor.codecs.schemas import Schemas
from processor.engine.statistics import Statistics
from processor.engine.stream import Stream
from processor.learning.model import Context, Model
from processor.settings import Settings
from processor.state import contexts
from processor.state.partition import PartitionState
from processor.store import entries
from processor.store.store import Store
from producers.errors import DriftlineError
from producers.records import Offsets, Output, Record, TopicPartition


class Engine:
    """Learns from records. The same records give the same outputs, however they are grouped.

    `partitions` gives each stream's partition count, and the caller then opens those it holds.
    Without it every stream has one partition, which is open and empty. The caller also sees to it
    that `schemas` has what the records need. With `retries_orphans` it feeds the repartition topic
    back in even for one worker, so that a label cannot overtake a hand-over.

    A caller that `has_changelog` takes the `changes` now and then, logs them, and says `commit`.
    """

    def __init__(
        self,
        settings: Settings,
        partitions: Mapping[str, int] | None = None,
        schemas: Schemas | None = None,
        retries_orphans: bool = False,
        has_changelog: bool = False,
    ) -> None:
        schemas, self._has_changelog = Schemas() if schemas is None else schemas, has_changelog
        self.streams: dict[str, Stream] = {}
        for name in settings.streams:
            try:
                self.streams[name] = Stream(
                    settings, name, partitions[name] if partitions else 1, schemas, retries_orphans
                )
            except DriftlineError as error:
                raise DriftlineError(f"streams.{name}: {error}") from None
            if not partitions:
                self.open(name, 0)
        streams = self.streams.values()
        self.journaled_topics = {s.state_topic for s in streams if s.blueprint.is_journaled}

    def only(self, streams: Iterable[str]) -> "Engine":
        """The same engine, seen through some of its streams. Others may run on other threads."""
        view = copy.copy(self)
        view.streams = {name: self.streams[name] for name in streams}
        return view

    def warm_up(self, growing: bool = True) -> None:
        for stream in self.streams.values():
            stream.blueprint.warm_up(growing)

    def open(self, stream: str, partition: int, store: Store | None = None) -> PartitionState:
        return self.streams[stream].open(partition, store)

    def close(self, stream: str, partition: int) -> None:
        """What has not been committed is dropped."""
        if state := self.streams[stream].states.pop(partition, None):
            state.store.disk.close()

    def process(self, records: Iterable[Record]) -> list[Output]:
        """The reports, predictions, dead letters and forwarded records for a whole poll."""
        records, outputs, finished = list(records), [], False
        while not finished:
            some, finished = self.process_some(records)
            outputs += some
        return outputs

    def process_some(self, records: Sequence[Record]) -> tuple[list[Output], bool]:
        """Also says whether it finished. If not, commit if you like, and offer the records again.

        One record can end more waits than a transaction could report on, so it pauses among those.
        """
        outputs, finished = [], True
        for stream in self.streams.values():
            topics = stream.topics
            some, done = stream.process([record for record in records if record.topic in topics])
            outputs += some
            finished &= done
        for _, state in () if self._has_changelog else self._states():
            state.spill()
        return outputs, finished

    def timer(self, stream: str) -> Callable[[Record], int | None]:
        """What says when each of a stream's records is from, so that partitions can be merged."""
        return self.streams[stream].decode.time_of

    def changes(self, whole: bool = False) -> list[Output]:
        """The state topics' records for all that has changed since the last call.

        With `whole`, no model in memory is left with a journal, so a restore need not replay it.
        """
        for _, state in self._states() if whole else ():
            state.models.end_journals()
        return [
            Output(*place, key, value)
            for place, state in self._states()
            for key, value in state.changes()
        ]

    def commit(self, ends: Offsets | None = None, every: float = 0) -> None:
        """`Store.commit` for each, once the state topics have the `changes`, up to `ends`."""
        for place, state in self._states():
            if not state.store.is_written:
                state.store.commit((ends or {}).get(place, 0), every)

    def pending_bytes(self) -> int:
        """About how much `changes` would return now."""
        return sum(state.pending_bytes for _, state in self._states())

    def statistics(self) -> dict[str, Statistics]:
        for stream in self.streams.values():
            states, statistics = list(stream.states.values()), stream.statistics
            statistics.models = sum(state.models.count for state in states)
            shares = stream.key_partitions if stream.settings.has_keys else 1
            statistics.max_models = sum(s.models.limit for s in states if s.partition < shares)
            statistics.early = sum(state.early.count for state in states)
            statistics.unscored = sum(state.rows.unscored.count for state in states)
            statistics.held = held = sum(state.events.held.count for state in states)
            statistics.waiting = sum(state.events.timeouts.count for state in states) - held
        return {name: stream.statistics for name, stream in self.streams.items()}

    def models(self, stream: str, with_contexts: bool = False) -> Iterator[Model]:
        """A copy of each model in the stream's open partitions."""
        for state in self.streams[stream].states.values():
            found: Mapping[str | None, Context] = {}
            if with_contexts:
                state.flush()
                found = contexts.by_key([state.store])
            for model, _ in state.models.copies():
                yield replace(model, context=found.get(model.key, {}))

    def put(self, stream: str, *models: Model) -> None:
        """Add or replace models, each in its partition, which must be open."""
        target = self.streams[stream]
        by_state = defaultdict[PartitionState, dict[str | None, Context]](dict)
        for model in models:
            try:
                # How a key was found when it was trained does not change what a model has learned.
                model = model.under(target.blueprint, ignoring=("key_field",))
            except DriftlineError as error:
                remedy = "Import it under the settings that exported it, and then migrate"
                problem = f"the model does not fit stream {stream!r}: {error}"
                raise DriftlineError(f"{problem}. {remedy}") from None
            state = target.states[target.route.partition_of(model.key)]
            if not state.models.has_room_for(model.key):
                raise DriftlineError(f"stream {stream!r} has no room for more; raise `max_models`")
            state.note_import()
            state.models.add(model)
            by_state[state][model.key] = model.context
            if not self._has_changelog:
                state.spill()
        for state, own in by_state.items():
            try:
                state.replace_contexts(own)
            except entries.DAMAGE as error:
                raise DriftlineError(
                    f"a model's history or delays cannot be used: {error}"
                ) from None

    def _states(self) -> Iterator[tuple[TopicPartition, PartitionState]]:
        for stream in self.streams.values():
            for partition, state in stream.states.items():
                yield TopicPartition(stream.state_topic, partition), state
