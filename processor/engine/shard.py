"""All the state of one partition of one stream, and its way to and from the state topic."""

from collections.abc import Container, Iterator
from typing import Any, final

from processor.engine.clocks import Clock
from processor.engine.early_labels import EarlyLabels
from processor.engine.journal import JOURNAL, Journal
from processor.engine.late_labels import WaitingEvents
from processor.engine.progress import Progress
from processor.engine.residents import Residents
from processor.engine.routing import home
from processor.engine.seen_ids import SeenIds
from processor.learning.blueprint import Blueprint
from processor.state import entries
from processor.state.entries import StateSection
from processor.state.snapshots import MODEL, SETTINGS, SettingsInForce
from producers.errors import DriftlineError

# By the kind of their entries, in the order in which a commit writes them.
SECTIONS: dict[bytes, type[StateSection]] = {
    MODEL: Residents,
    JOURNAL: Journal,
    b"event": WaitingEvents,
    b"early": EarlyLabels,
    b"seen": SeenIds,
    SETTINGS: SettingsInForce,
    b"progress": Progress,
}


@final
class Shard:
    """To restore one, `load` each record of its state partition and then `finish_loading`."""

    def __init__(self, stream: str, partition: int, partitions: int, blueprint: Blueprint) -> None:
        """`partitions` counts those that are the home of any key."""
        self._stream, self.partition, self._partitions = stream, partition, partitions
        self.sections: dict[bytes, Any] = {
            kind: section(blueprint, partitions) for kind, section in SECTIONS.items()
        }
        self.models: Residents = self.sections[MODEL]
        self.journal: Journal = self.sections[JOURNAL]
        self.waiting: WaitingEvents = self.sections[b"event"]
        self.early: EarlyLabels = self.sections[b"early"]
        self.seen: SeenIds = self.sections[b"seen"]
        self.progress: Progress = self.sections[b"progress"]
        self.clocks = self.progress.clocks
        self._label_topic = blueprint.settings.label_topic
        self._longest_jump = 1000 * blueprint.settings.longest_jump
        self._is_journaled = blueprint.is_journaled
        self._chunker = entries.Chunker()
        self._faults: dict[bytes, str] = {}

    def place(self, topic: str, partition: int) -> str:
        """The name of an offset. It reads all of a label topic, and its own partition of others."""
        return f"{topic}:{partition}" if topic == self._label_topic else topic

    def offset(self, topic: str, partition: int) -> int | None:
        """The next one to read."""
        return self.progress.offsets.get(self.place(topic, partition))

    def skip_to(self, topic: str, partition: int, offset: int) -> None:
        self.progress.offsets[self.place(topic, partition)], self.progress.has_moved = offset, True

    def note_topics(self, ids: dict[str, str], remade: Container[str]) -> None:
        """Keep the ids of the topics, and forget the offsets in those that were made anew."""
        progress = self.progress
        for place in [place for place in progress.offsets if place.partition(":")[0] in remade]:
            del progress.offsets[place]
        progress.has_moved |= not ids.items() <= progress.topic_ids.items()
        progress.topic_ids |= ids

    def tick(self, source: int, time: int | None, offset: int) -> Clock:
        """Tell the clock of a source what time a record has, if any."""
        if (clock := self.clocks.get(source)) is None:
            clock = self.clocks[source] = Clock(max(time or 0, 0))
        if time is not None:
            clock.tick(time, offset, self._longest_jump)
        progress = self.progress
        progress.has_moved = True
        if progress.first_record is None:
            progress.first_record = (source, clock.now)
            self.models.start_clocks(progress.first_record)
        return clock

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
                        f"the key {key!r} is stored here, but belongs in another partition: the "
                        "topic has gained partitions, or `label_topic` was added or removed. "
                        "`models export`, `reset` and `import` move the models"
                    )
            section.finish_loading()
        if self._is_journaled:
            try:
                self.journal.replay(self.models.by_key)
            except entries.DAMAGE as error:
                raise self._unusable(f"the stored journal cannot be used: {error}") from None
        self.models.start_clocks(self.progress.first_record)
        self.early.meet(ticket for ticket, event in self.waiting.events.items() if not event.label)
        for source, clock in self.clocks.items():
            self.seen.expire(source, clock)

    def changed_records(self, whole: bool) -> Iterator[tuple[bytes, bytes | None]]:
        self.sections[SETTINGS].is_due = bool(self.models.changed)
        if self._is_journaled:
            self.models.changed = self.journal.cover(self.models.changed, self.models.by_key, whole)
        for kind, section in self.sections.items():
            for item, entry in section.changes():
                yield from self._chunker.split(entries.name_of(kind, item), entry)

    def forget_changes(self) -> None:
        for section in self.sections.values():
            section.forget_changes()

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
