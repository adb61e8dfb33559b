"""All the state of one partition of one stream, and its way to and from the state topic."""

from collections.abc import Iterator
from itertools import chain

from processor.engine.forwarding import home
from processor.engine.residents import Residents, StateTable
from processor.engine.waiting import Waiting
from processor.learning.blueprint import Blueprint
from processor.learning.model import adapt
from processor.state import entries, snapshots
from producers.errors import DriftlineError


class Shard:
    """To restore one, `load` each record of its state partition and then `finish_loading`."""

    def __init__(
        self, stream: str, partition: int, partitions: int, blueprint: Blueprint, table: StateTable
    ) -> None:
        self._stream, self.partition, self._partitions = stream, partition, partitions
        self._blueprint = blueprint
        self.models = Residents(blueprint, table, partitions)
        self.waiting = Waiting(blueprint, partitions)
        self.offsets: dict[str, int] = {}  # the next one to read, by topic
        self.clocks: dict[int, int] = {}  # the largest timestamp seen, by source partition
        # Where and when the first record since any import came. Imports count as idle from then.
        self._first_record: tuple[int, int] | None = None
        self._moved = False
        self._chunker = entries.Chunker()
        self._faults: dict[bytes, str] = {}

    def skip_to(self, topic: str, offset: int) -> None:
        self.offsets[topic] = offset
        self._moved = True

    def tick(self, source: int, timestamp: int) -> int:
        """Move the clock of a source partition, and read it."""
        now = self.clocks[source] = max(timestamp, self.clocks.get(source, 0))
        self._moved = True
        if self._first_record is None:
            self._first_record = (source, now)
            self.models.start_clocks(self._first_record)
        return now

    def await_first_record(self) -> None:
        self._moved |= self._first_record is not None
        self._first_record = None

    def load(self, key: bytes | None, value: bytes | None) -> None:
        if (joined := self._chunker.join(key or b"", value)) is None:
            return
        name, entry = joined
        # A later record may replace or delete a bad one, so faults wait until the end.
        self._faults.pop(name, None)
        try:
            self._load_entry(name, entry)
        except entries.DAMAGE as error:
            if entry is not None:
                self._faults[name] = str(error)

    def finish_loading(self) -> None:
        for name, fault in self._faults.items():
            raise self._unusable(
                f"the stored {name.decode(errors='replace')!r} cannot be used: {fault}"
            )
        for key in chain(self.models.by_key, {key for key, _ in self.waiting.events}):
            if home(key, self._partitions) != self.partition:
                raise self._unusable(
                    f"the key {key!r} is stored here, but with {self._partitions} partitions it "
                    "belongs in another; the topic must have gained partitions"
                )
        self.models.start_clocks(self._first_record)
        self.waiting.start_clocks()

    def changed_records(self) -> Iterator[tuple[bytes, bytes | None]]:
        for name, entry in chain(self.models.changed_entries(), self.waiting.changed_entries()):
            yield from self._chunker.split(name, entry)
        if self._moved:
            self._moved = False
            yield entries.PROGRESS, entries.progress(self.offsets, self.clocks, self._first_record)

    def changed_bytes(self) -> int:
        model_bytes = self._blueprint.model_bytes + len(snapshots.header(self._blueprint))
        waiting_bytes = len(self.waiting.changed) * self.waiting.event_bytes
        return len(self.models.changed) * model_bytes + waiting_bytes

    def _load_entry(self, name: bytes, entry: bytes | None) -> None:
        match entries.kind(name), entry:
            case entries.MODEL, None:
                self.models.drop(entries.model_key(name))
            case entries.MODEL, bytes(snapshot):
                model, active = snapshots.decode(name, snapshot)
                self.models.put(adapt(model, self._blueprint), active)
            case entries.EVENT, _:
                self.waiting.load(name, entry)
            case entries.PROGRESS, None:
                self.offsets, self.clocks, self._first_record = {}, {}, None
            case entries.PROGRESS, bytes(progress):
                facts, _ = entries.unpack(progress)
                self.offsets, self.clocks = dict(facts["offsets"]), dict(facts["clocks"])
                self._first_record = tuple(facts.get("first_record") or ()) or None
            case _:
                raise ValueError("Driftline did not write it, or a newer Driftline did")

    def _unusable(self, cause: str) -> DriftlineError:
        return DriftlineError(
            f"stream {self._stream!r}, partition {self.partition}: {cause}. Nothing was changed. "
            "Put the old settings back, give the stream a new name, or discard what it has "
            f"learned with `driftline models reset CONFIG {self._stream}`"
        )
