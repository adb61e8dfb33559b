"""How far a shard has come, in its input and in time.

Time is the largest record timestamp seen, kept for each source partition. The wall clock plays no
part, so whatever times out does so at the same record however fast the input is read.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar, final

from processor.learning.blueprint import Blueprint
from processor.state import entries
from processor.state.entries import Entry, StateSection

Item = TypeVar("Item", bound=Hashable)


@final
class Progress(StateSection):
    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        self.offsets: dict[str, int] = {}  # the next one to read, by topic
        self.clocks: dict[int, int] = {}
        # Where and when the first record since any import came. Imports count as idle from then.
        self.first_record: tuple[int, int] | None = None
        self.has_moved = False

    def load(self, item: bytes, entry: Entry | None) -> None:
        facts = entry.facts if entry else {"offsets": {}, "clocks": {}}
        self.offsets, self.clocks = dict(facts["offsets"]), dict(facts["clocks"])
        self.first_record = tuple(facts.get("first_record") or ()) or None

    def changes(self) -> Iterator[tuple[bytes, bytes]]:
        if self.has_moved:
            self.has_moved = False
            facts = {"clocks": list(self.clocks.items()), "first_record": self.first_record}
            yield b"", entries.pack({"offsets": self.offsets, **facts})

    @staticmethod
    def after_reset(entry: Entry) -> bytes:
        """The offsets alone: the way back from a timestamp far in the future."""
        return entries.pack({"offsets": entry.facts["offsets"], "clocks": []})


@final
class Timeline(Generic[Item]):
    """Things that time out, each by the clock of the source partition that brought it.

    A clock never runs backwards, so each source's items are in the order they will be due.
    """

    def __init__(self) -> None:
        self._since: dict[int, OrderedDict[Item, int]] = defaultdict(OrderedDict)

    def add(self, item: Item, source: int, now: int) -> None:
        self._since[source][item] = now

    def remove(self, item: Item, source: int) -> None:
        del self._since[source][item]

    def older_than(self, source: int, time: float) -> Iterator[Item]:
        """The caller removes each item before it asks for the next."""
        since = self._since[source]
        while since and since[item := next(iter(since))] < time:
            yield item
