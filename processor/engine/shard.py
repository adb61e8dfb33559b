"""All the state of one partition of one stream, and its way to and from the state topic."""

from collections.abc import Iterator
from typing import Any, final

from processor.engine.journal import JOURNAL, Journal
from processor.engine.late_labels import WaitingEvents
from processor.engine.progress import Progress
from processor.engine.residents import Residents
from processor.engine.routing import home
from processor.learning.blueprint import Blueprint
from processor.state import entries
from processor.state.entries import StateSection
from processor.state.snapshots import MODEL, SETTINGS, SettingsInForce
from producers.errors import DriftlineError

# By the kind of their entries, in the order in which a commit writes them.
SECTIONS: dict[bytes, type[StateSection]] = {
    SETTINGS: SettingsInForce,
    MODEL: Residents,
    JOURNAL: Journal,
    b"event": WaitingEvents,
    b"progress": Progress,
}


@final
class Shard:
    """To restore one, `load` each record of its state partition and then `finish_loading`."""

    def __init__(self, stream: str, partition: int, partitions: int, blueprint: Blueprint) -> None:
        self._stream, self.partition, self._partitions = stream, partition, partitions
        self.sections: dict[bytes, Any] = {
            kind: section(blueprint, partitions) for kind, section in SECTIONS.items()
        }
        self.models: Residents = self.sections[MODEL]
        self.journal: Journal = self.sections[JOURNAL]
        self.waiting: WaitingEvents = self.sections[b"event"]
        self.progress: Progress = self.sections[b"progress"]
        self._is_journaled = blueprint.is_journaled
        self._chunker = entries.Chunker()
        self._faults: dict[bytes, str] = {}

    @property
    def offsets(self) -> dict[str, int]:
        return self.progress.offsets

    def skip_to(self, topic: str, offset: int) -> None:
        self.progress.offsets[topic], self.progress.has_moved = offset, True

    def tick(self, source: int, timestamp: int) -> int:
        """Move the clock of a source partition, and read it."""
        progress = self.progress
        now = progress.clocks[source] = max(timestamp, progress.clocks.get(source, 0))
        progress.has_moved = True
        if progress.first_record is None:
            progress.first_record = (source, now)
            self.models.start_clocks(progress.first_record)
        return now

    def await_first_record(self) -> None:
        self.progress.has_moved |= self.progress.first_record is not None
        self.progress.first_record = None

    def load(self, key: bytes | None, value: bytes | None) -> None:
        if (joined := self._chunker.join(key or b"", value)) is None:
            return
        name, entry = joined
        kind, item = entries.split_name(name)
        # A later record may replace or delete a bad one, so faults wait until the end.
        self._faults.pop(name, None)
        try:
            if kind not in self.sections:
                raise ValueError("Driftline did not write it, or a newer Driftline did")
            self.sections[kind].load(item, None if entry is None else entries.unpack(entry))
        except entries.DAMAGE as error:
            if entry is not None:
                self._faults[name] = str(error)

    def finish_loading(self) -> None:
        for name, fault in self._faults.items():
            stored = name.decode(errors="replace")
            raise self._unusable(f"the stored {stored!r} cannot be used: {fault}")
        for section in self.sections.values():
            for key in section.model_keys():
                if home(key, self._partitions) != self.partition:
                    raise self._unusable(
                        f"the key {key!r} is stored here, but with {self._partitions} partitions "
                        "it belongs in another; the topic must have gained partitions"
                    )
            section.finish_loading()
        if self._is_journaled:
            try:
                self.journal.replay(self.models.by_key)
            except entries.DAMAGE as error:
                raise self._unusable(f"the stored journal cannot be used: {error}") from None
        self.models.start_clocks(self.progress.first_record)

    def changed_records(self, whole: bool) -> Iterator[tuple[bytes, bytes | None]]:
        self.sections[SETTINGS].is_due = bool(self.models.changed)
        if self._is_journaled:
            self.models.changed = self.journal.cover(self.models.changed, self.models.by_key, whole)
        for kind, section in self.sections.items():
            for item, entry in section.changes():
                yield from self._chunker.split(entries.name_of(kind, item), entry)

    def changed_bytes(self) -> int:
        return sum(section.changed_bytes() for section in self.sections.values())

    def _unusable(self, cause: str) -> DriftlineError:
        return DriftlineError(
            f"stream {self._stream!r}, partition {self.partition}: {cause}. Nothing was changed. "
            "Put the old settings back, give the stream a new name, or discard what it has "
            f"learned with `driftline models reset CONFIG {self._stream}`"
        )


def models_in(record_key: bytes) -> list[str | None]:
    """The key of the model that a record is part of, if it is part of one."""
    kind, item = entries.split_name(record_key)
    model_of = getattr(SECTIONS.get(kind), "model_of", None)
    return [model_of(item.decode(errors="replace").encode())] if model_of else []


def after_reset(key: bytes, value: bytes) -> bytes | None:
    """What a full reset leaves of a record. Nothing, if it cannot be read."""
    try:
        return SECTIONS[entries.split_name(key)[0]].after_reset(entries.unpack(value))
    except entries.DAMAGE:
        return None
