"""One stream's stored models, seen and changed from outside the workers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import final

from processor.engine import Engine, Output
from processor.engine.history import CHECKPOINT, HISTORY, History
from processor.engine.reader import ModelReader
from processor.engine.shard import after_reset, models_in
from processor.learning.model import Model
from processor.settings import Settings
from processor.store import entries
from processor.topics.reader import read_state
from processor.topics.topology import partitions_of, prepare_topics
from processor.topics.transactions import abort_orphans, editor_id
from processor.worker.pacing import Timeouts
from producers.errors import DriftlineError
from producers.records import Offsets, Record, TopicPartition
from producers.transport import Admin, TransactionWriter


@contextmanager
def open_store(settings: Settings, stream: str) -> Iterator["ModelStore"]:
    settings = settings.only(stream)
    with closing(Admin(settings.kafka)) as admin:
        yield ModelStore(admin, settings, stream, Timeouts())


@final
class ModelStore:
    def __init__(self, admin: Admin, settings: Settings, stream: str, timeouts: Timeouts) -> None:
        self.admin = admin
        self._settings = settings
        self._stream = stream
        self._timeouts = timeouts
        self._topic = settings.state_topic(stream)

    def models(self, keys: list[str] | None = None) -> Iterator[Model]:
        """All models, or those named, as last committed. Workers may be running."""
        # A migration leaves a key's old records in another partition than its new ones.
        readers, found = defaultdict[int, ModelReader](ModelReader), {}
        # While the first pass runs, compaction may drop a snapshot in favour of a later one.
        earlier: Offsets = {}
        for _ in range(2):
            ends = self.admin.committed_ends(self._partitions())
            for record in self.records(ends, earlier):
                entry = readers[record.partition].add(record.key, record.value)
                if entry and (not keys or entry[0] in keys):
                    found[record.partition, entry[0]] = entry[1]
            earlier = ends
        homes = {key: home for (home, key), snapshot in found.items() if snapshot is not None}
        for key in set(keys or ()) - homes.keys():
            raise self._no_such_key(key)
        places = ((homes[key], key) for key in sorted(homes, key=str))
        return (readers[home].decode(key, found.pop((home, key)) or b"") for home, key in places)

    def put(self, models: Iterable[Model], replace: bool) -> None:
        """Store these models. With `replace`, the stream's others go. Offsets stay as they are."""
        ends = self.begin_edit(create_topics=True)
        engine = Engine(self._settings, {self._stream: len(ends)})
        shards = [engine.open(self._stream, partition) for partition in range(len(ends))]
        removals = self._edits(ends, _without_models) if replace else []
        for record in self.records(ends):
            value = _without_models(record.key or b"", record.value) if replace else record.value
            shards[record.partition].load(record.key, value)
        for shard in shards:
            shard.finish_loading()
            if replace:
                shard.forget_history()
        for model in models:
            engine.put(self._stream, model)
        self.commit_edit([*removals, *engine.snapshots()], ends)

    def reset(self, keys: list[str] | None = None) -> int:
        """Remove these models, or all with their events and clocks. Returns how many there were."""
        ends = self.begin_edit(create_topics=False)
        doomed = set(keys or ())

        def what_is_left(key: bytes, value: bytes) -> bytes | None:
            if not doomed:
                return after_reset(key, value)
            if entries.split_name(key)[0] == CHECKPOINT:  # It would bring those back.
                return None
            if key == HISTORY:
                return History.forgotten(entries.unpack(value))
            return value if doomed.isdisjoint(models_in(key)) else None

        edits = self._edits(ends, what_is_left)
        removed = {key for edit in edits for key in models_in(edit.key or b"")}
        for key in doomed - removed:
            raise self._no_such_key(key)
        self.commit_edit(edits, ends)
        return len(removed)

    def _partitions(self) -> Iterable[TopicPartition]:
        return partitions_of(self.admin.partition_counts([self._topic]))

    def records(self, ends: Offsets, starts: Offsets | None = None) -> Iterator[Record]:
        patience = self._timeouts.stalled_restore
        for records in read_state(self._settings.kafka, ends, starts or {}, patience):
            yield from records

    def _edits(self, ends: Offsets, edit: Callable[[bytes, bytes], bytes | None]) -> list[Output]:
        """What gives each key the edit of its latest value, whether or not that is readable."""
        edits: dict[tuple[int, bytes | None], Output] = {}
        for record in self.records(ends):
            place, value = (record.partition, record.key), record.value
            edits.pop(place, None)
            if value is not None and (edited := edit(record.key or b"", value)) != value:
                edits[place] = Output(self._topic, *place, edited)
        return list(edits.values())

    def begin_edit(self, create_topics: bool) -> Offsets:
        self._refuse_workers()
        if create_topics:
            prepare_topics(self.admin, self._settings)
        abort_orphans(self.admin, self._settings)
        return self.admin.high_watermarks(self._partitions())

    def commit_edit(self, outputs: list[Output], ends: Offsets) -> None:
        """No worker can slip in. One that joins after the check cannot restore past this open
        transaction, and one that came and went before it has moved the ends."""
        kafka, own_id = self._settings.kafka, editor_id(self._settings)
        with closing(TransactionWriter(kafka, own_id, self._timeouts.edit)) as writer:
            firsts = writer.write(outputs)
            self._refuse_workers()
            if any(offset != ends.get(partition, offset) for partition, offset in firsts.items()):
                raise DriftlineError("the models changed meanwhile, so nothing was done; try again")
            if outputs:
                writer.commit()

    def _refuse_workers(self) -> None:
        if members := self.admin.group_members(self._settings.name):
            raise DriftlineError(
                f"{self._settings.name!r} has {len(members)} running worker(s), so nothing was "
                "changed. Stop them first. One that was killed counts until its session times out."
            )

    def _no_such_key(self, key: str) -> DriftlineError:
        return DriftlineError(
            f"stream {self._stream!r} has no model for the key {key!r}; see `driftline models list`"
        )


def _without_models(key: bytes, value: bytes | None) -> bytes | None:
    return None if models_in(key) else value
