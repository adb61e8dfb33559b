"""All the state of one partition of one stream, and its way to and from the state topic."""

from collections.abc import Container, Iterable, Iterator
from typing import Any, final

from processor.engine.clocks import Clock
from processor.engine.early_labels import EarlyLabels
from processor.engine.history import CHECKPOINT, HISTORY, Checkpoints, History
from processor.engine.journal import JOURNAL, Journal
from processor.engine.late_labels import WaitingEvents
from processor.engine.progress import Progress
from processor.engine.residents import Residents
from processor.engine.routing import home
from processor.engine.seen_ids import SeenIds
from processor.learning.blueprint import Blueprint
from processor.store import entries
from processor.store.entries import StateSection
from processor.store.snapshots import MODEL, SETTINGS, SettingsInForce
from producers.errors import DriftlineError

# By the kind of their entries, in the order in which a commit writes them.
SECTIONS: dict[bytes, type[StateSection]] = {
    MODEL: Residents,
    JOURNAL: Journal,
    b"event": WaitingEvents,
    b"early": EarlyLabels,
    b"seen": SeenIds,
    CHECKPOINT: Checkpoints,
    HISTORY: History,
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
        self.history: History = self.sections[HISTORY]
        self._checkpoints: Checkpoints = self.sections[CHECKPOINT]
        self.clocks = self.progress.clocks
        self._label_topic = blueprint.settings.label_topic
        self._longest_jump = 1000 * blueprint.settings.longest_jump
        self._timeout = 1000 * blueprint.settings.longest_timeout
        self._is_journaled = blueprint.is_journaled
        self._chunker = entries.Chunker()
        self._faults: dict[bytes, str] = {}
        self._overtaking_wait = 1000 * blueprint.settings.early_wait(can_overtake=True)
        if partitions > 1 and not blueprint.settings.uses_kafka_key:
            self.early.timeout = self._overtaking_wait  # A label may be in another partition.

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
        if any(place.topic in remade for place in self.history.ends):
            self.forget_history()
        self.history.skipped = [each for each in self.history.skipped if each[0] not in remade]
        progress.has_moved |= not ids.items() <= progress.topic_ids.items()
        progress.topic_ids |= ids

    def tick(self, source: int, time: int | None, offset: int) -> int:
        """Tell a source's clock a record's time, if any. Says how many times that showed wrong."""
        if (clock := self.clocks.get(source)) is None:
            clock = self.clocks[source] = Clock(max(time or 0, 0))
        wrong = 0 if time is None else clock.tick(time, offset, self._longest_jump, self._timeout)
        progress = self.progress
        progress.has_moved = True
        if progress.first_record is None:
            progress.first_record = (source, clock.now)
            self.models.start_clocks(progress.first_record)
        return wrong

    def note_hand_over(self) -> None:
        """A server's events come by another topic, and another clock, than their labels."""
        self.progress.has_hand_overs, self.early.timeout = True, self._overtaking_wait

    def await_first_record(self) -> None:
        self.progress.has_moved |= self.progress.first_record is not None
        self.progress.first_record = None

    def take_checkpoint(self) -> None:
        contents = self._entries(kind for kind in SECTIONS if kind not in (CHECKPOINT, HISTORY))
        self._checkpoints.add(self.history.begin_era(), contents)
        self._checkpoints.keep_only(self.history.numbers)

    def forget_history(self) -> None:
        self.history.forget()
        self._checkpoints.keep_only(set())

    def continue_history_of(self, other: "Shard") -> None:
        self.history = self.sections[HISTORY] = other.history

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

    def finish_loading(self, wherever: bool = False) -> None:
        """With `wherever`, a key need not be at home."""
        for name, fault in self._faults.items():
            stored = name.decode(errors="replace")
            raise self._unusable(f"the stored {stored!r} cannot be used: {fault}")
        for section in self.sections.values():
            for key in () if wherever else section.model_keys():
                if home(key, self._partitions) != self.partition:
                    raise self._unusable(
                        f"the key {key!r} is stored here, but belongs in another partition: the "
                        "topic has gained partitions, or `label_topic` was added or removed"
                    )
            section.finish_loading()
        if self._is_journaled:
            try:
                self.journal.replay(self.models.by_key)
            except entries.DAMAGE as error:
                raise self._unusable(f"the stored journal cannot be used: {error}") from None
        if not self.history.is_stored and (self.models.by_key or self.waiting.events):
            self.history.know_only(self.clocks.values())
        self._checkpoints.keep_only(self.history.numbers)
        self.models.start_clocks(self.progress.first_record)
        if self.progress.has_hand_overs:
            self.note_hand_over()
        self.early.meet(ticket for ticket, event in self.waiting.events.items() if not event.label)
        for source, clock in self.clocks.items():
            self.seen.expire(source, clock)

    def changed_records(self, whole: bool) -> Iterator[tuple[bytes, bytes | None]]:
        self.sections[SETTINGS].is_due = bool(self.models.changed or self.waiting.changed_bytes())
        if self._is_journaled:
            self.models.changed = self.journal.cover(self.models.changed, self.models.by_key, whole)
        for kind, section in self.sections.items():
            for item, entry in section.changes():
                yield from self._chunker.split(entries.name_of(kind, item), entry)

    def all_records(self) -> Iterator[tuple[bytes, bytes | None]]:
        """For storing it afresh. Checkpoints that are stored already are not among them."""
        chunker = entries.Chunker()
        for name, entry in self._entries(SECTIONS):
            yield from chunker.split(name, entry)

    def forget_changes(self) -> None:
        for section in self.sections.values():
            section.forget_changes()

    def changed_bytes(self) -> int:
        return sum(section.changed_bytes() for section in self.sections.values())

    def _entries(self, kinds: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
        for kind in kinds:
            for item, entry in self.sections[kind].everything():
                yield entries.name_of(kind, item), entry

    def _unusable(self, cause: str) -> DriftlineError:
        remedy = (
            "If the settings or partitions have changed, run `driftline models migrate CONFIG "
            f"{self._stream}`. Otherwise give the stream a new name and the old `topic`, or "
            f"discard what it has learned with `driftline models reset CONFIG {self._stream}`"
        )
        if "needs a newer Driftline" in cause:
            remedy = "Upgrade this worker"
        place = f"stream {self._stream!r}, partition {self.partition}"
        return DriftlineError(f"{place}: {cause}. Nothing was changed. {remedy}")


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
