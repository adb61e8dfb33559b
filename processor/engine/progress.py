"""How far a shard has come, in its input and in time."""

from collections.abc import Iterator
from dataclasses import astuple
from typing import final

from processor.engine.clocks import Clock
from processor.learning.blueprint import Blueprint
from processor.store import entries, format_1
from processor.store.entries import Entry, StateSection


@final
class Progress(StateSection):
    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        self.offsets: dict[str, int] = {}  # the next one to read, by `Shard.place`
        self.topic_ids: dict[str, str] = {}
        # By source: an input partition, or 0 for all the topics of a stream with a label topic.
        self.clocks: dict[int, Clock] = {}
        # Where and when the first record since any import came. Imports count as idle from then.
        self.first_record: tuple[int, int] | None = None
        self.has_hand_overs = False  # whether a server has ever given it an event
        self.has_moved = False

    def load(self, item: bytes, entry: Entry | None) -> None:
        facts = entry.facts if entry else {"offsets": {}, "clocks": []}
        if "clock" not in facts:
            facts = format_1.progress(facts)
        self.offsets, self.topic_ids = dict(facts["offsets"]), dict(facts.get("topic_ids", {}))
        self.clocks.clear()
        for source, *fields in facts["clocks"]:
            self.clocks[source] = clock = Clock(*fields)
            if facts["clock"] != self._blueprint.settings.clock:
                clock.skew = clock.doubted = None  # It goes on from its reading, by the new times.
        self.first_record = tuple(facts.get("first_record") or ()) or None
        self.has_hand_overs = facts.get("has_hand_overs", False)

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        if self.has_moved:
            self.has_moved = False
            yield from self.everything()

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        facts = {
            "offsets": self.offsets,
            "topic_ids": self.topic_ids,
            "clock": self._blueprint.settings.clock,
            "clocks": [(source, *astuple(clock)) for source, clock in self.clocks.items()],
            "first_record": self.first_record,
            "has_hand_overs": self.has_hand_overs,
        }
        yield b"", entries.pack(facts)

    @staticmethod
    def after_reset(entry: Entry) -> bytes:
        """The place in the input alone."""
        place = {"offsets": entry.facts["offsets"], "topic_ids": entry.facts.get("topic_ids", {})}
        return entries.pack(place | {"clock": None, "clocks": []})
