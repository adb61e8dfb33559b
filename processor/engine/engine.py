"""All the streams of an application behind one door."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from processor.codecs.schemas import Schemas
from processor.engine.emitter import Statistics
from processor.engine.routing import home
from processor.engine.shard import Shard
from processor.engine.stream import Stream
from processor.learning.model import Model
from processor.settings import Settings
from producers.errors import DriftlineError
from producers.records import Output, Record


class Engine:
    """Learns from records. The same records give the same outputs, however they are grouped.

    `partitions` gives each stream's partition count, and the caller then opens those it holds.
    Without it every stream has one partition, which is open and empty. The caller also sees to it
    that `schemas` has what the records need. With `looks_twice` it feeds the repartition topic
    back in even for one worker, so that a label cannot overtake a hand-over.
    """

    def __init__(
        self,
        settings: Settings,
        partitions: Mapping[str, int] | None = None,
        schemas: Schemas | None = None,
        looks_twice: bool = False,
    ) -> None:
        schemas = Schemas() if schemas is None else schemas
        self._streams: dict[str, Stream] = {}
        for name in settings.streams:
            try:
                self._streams[name] = Stream(
                    settings, name, partitions[name] if partitions else 1, schemas, looks_twice
                )
            except DriftlineError as error:
                raise DriftlineError(f"streams.{name}: {error}") from None
            if not partitions:
                self.open(name, 0)
        streams = self._streams.values()
        self.journaled_topics = {s.state_topic for s in streams if s.blueprint.is_journaled}

    def only(self, streams: Iterable[str]) -> "Engine":
        """The same engine, seen through some of its streams. Others may run on other threads."""
        view = copy.copy(self)
        view._streams = {name: self._streams[name] for name in streams}
        return view

    def warm_up(self) -> None:
        """Compile for single events. Larger messages compile when the first of their size comes."""
        for stream in self._streams.values():
            kernel = stream.blueprint.kernel(1)
            kernel.start(kernel.empty_call(), [stream.blueprint.program.prior])()
            if stream.settings.explain:
                stream.blueprint.explainer.warm_up(stream.blueprint.program.prior)

    def open(self, stream: str, partition: int) -> Shard:
        """An empty shard, in place of any earlier one for that partition."""
        return self._streams[stream].open(partition)

    def close(self, stream: str, partition: int) -> None:
        self._streams[stream].shards.pop(partition, None)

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
        for stream in self._streams.values():
            topics = stream.topics
            some, done = stream.process([record for record in records if record.topic in topics])
            outputs += some
            finished &= done
        return outputs, finished

    def timer(self, stream: str) -> Callable[[Record], int | None]:
        """What says when each of a stream's records is from, so that partitions can be merged."""
        return self._streams[stream].time_of

    def learn_columns(self, stream: str, columns: Mapping[str, list[Any]]) -> bool:
        """A short cut for tables. Where it declines, send the same rows as records."""
        return self._streams[stream].learn_columns(columns)

    def snapshots(self, whole: bool = False) -> list[Output]:
        """The state records for all that has changed since the last call.

        With `whole`, no model is left with a journal, so that the next restore replays nothing.
        """
        return [
            Output(stream.state_topic, partition, key, value)
            for stream in self._streams.values()
            for partition, shard in stream.shards.items()
            for key, value in shard.changed_records(whole)
        ]

    def forget_changes(self) -> None:
        """For a caller that takes no snapshots: the engine lists every id that awaits one."""
        for stream in self._streams.values():
            for shard in stream.shards.values():
                shard.forget_changes()

    def snapshot_bytes(self) -> int:
        """About how much `snapshots` would return now."""
        streams = self._streams.values()
        return sum(shard.changed_bytes() for stream in streams for shard in stream.shards.values())

    def statistics(self) -> dict[str, Statistics]:
        for stream in self._streams.values():
            shards = list(stream.shards.values())
            stream.statistics.models = sum(len(shard.models.by_key) for shard in shards)
            stream.statistics.max_models = sum(
                shard.models.limit for shard in shards if shard.partition < stream.homes
            )
            stream.statistics.early = sum(len(shard.early.labels) for shard in shards)
            stream.statistics.held = held = sum(shard.waiting.held_count for shard in shards)
            stream.statistics.waiting = sum(len(shard.waiting.events) for shard in shards) - held
        return {name: stream.statistics for name, stream in self._streams.items()}

    def models(self, stream: str) -> Iterator[Model]:
        """A copy of each model in the stream's open partitions."""
        for shard in self._streams[stream].shards.values():
            yield from map(shard.models.get, shard.models.by_key)

    def put(self, stream: str, model: Model) -> None:
        """Add or replace a model, in its open home partition. The next snapshots include it."""
        target = self._streams[stream]
        try:
            # How a key was found when the model was trained does not change what it has learned.
            model = model.under(target.blueprint, ignoring=("key_field",))
        except DriftlineError as error:
            raise DriftlineError(f"the model does not fit stream {stream!r}: {error}") from None
        shard = target.shards[home(model.key, target.homes)]
        models = shard.models
        if model.key not in models.by_key and len(models.by_key) >= models.limit:
            raise DriftlineError(f"stream {stream!r} has no room for more; raise `max_models`")
        models.put(model)
        shard.await_first_record()
        shard.forget_history()
