"""For `deduplicate`: the ids that were learned lately.

An entry for each id would cost more than learning its row. So the entry `seen/N` lists all those of
one commit, and is deleted once the last of them has been forgotten.
"""

from collections import Counter, OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any, final

from processor.engine.clocks import Clock, Timeline
from processor.engine.late_labels import Ticket
from processor.learning.blueprint import Blueprint
from processor.store import entries
from processor.store.entries import Entry, StateSection


@final
class SeenIds(StateSection):
    def __init__(self, blueprint: Blueprint, partitions: int) -> None:
        super().__init__(blueprint, partitions)
        settings = blueprint.settings
        self._window = 1000 * (settings.deduplicate or 0)
        self._limit = -(-settings.max_seen_ids // (partitions if settings.has_keys else 1))
        self.tickets: OrderedDict[Ticket, tuple[int, int]] = OrderedDict()  # source and entry
        self._timeline: Timeline[Ticket] = Timeline()
        self._remembered: Counter[int] = Counter()  # by entry
        self._loaded: dict[int, list[Any]] = {}
        self._number = 0  # of the next entry
        self._unwritten: list[tuple[str | None, str, int, int]] = []
        self._emptied: list[int] = []

    def add(self, ticket: Ticket, source: int, now: int) -> bool:
        """Says whether the oldest had to be forgotten early."""
        self._remember(ticket, source, now, self._number)
        self._unwritten.append((*ticket, source, now))
        if is_overfull := len(self.tickets) > self._limit:
            self._forget(next(iter(self.tickets)))
        return is_overfull

    def expire(self, source: int, clock: Clock) -> None:
        for ticket in self._timeline.older_than(self._window, source, clock):
            self._forget(ticket)

    def load(self, item: bytes, entry: Entry | None) -> None:
        self._loaded.pop(int(item), None)
        if entry:
            self._loaded[int(item)] = entry.facts["ids"]

    def finish_loading(self) -> None:
        """Some may have expired since their entry was written, so `expire` must follow."""
        self._number = max(self._loaded, default=-1) + 1
        for number in sorted(self._loaded):
            for key, event_id, source, since in self._loaded.pop(number):
                self._remember((key, event_id), source, since, number)
        while len(self.tickets) > (self._limit if self._window else 0):
            self._forget(next(iter(self.tickets)))

    def changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        emptied, self._emptied = self._emptied, []
        for number in emptied:
            yield b"%d" % number, None
        unwritten, self._unwritten = self._unwritten, []
        if self._remembered[self._number]:
            self._number += 1
            yield b"%d" % (self._number - 1), entries.pack({"ids": unwritten})

    def everything(self) -> Iterator[tuple[bytes, bytes]]:
        places = ((ticket, source) for ticket, (source, _) in self.tickets.items())
        if ids := [(*each, source, self._timeline.since(each, source)) for each, source in places]:
            yield b"0", entries.pack({"ids": ids})

    def changed_bytes(self) -> int:
        return 64 * len(self._unwritten)

    def model_keys(self) -> Iterable[str | None]:
        return {key for key, _ in self.tickets}

    def _remember(self, ticket: Ticket, source: int, since: int, number: int) -> None:
        self._remembered[number] += 1
        if ticket in self.tickets:
            self._forget(ticket)
        self.tickets[ticket] = (source, number)
        self._timeline.add(ticket, source, since)

    def _forget(self, ticket: Ticket) -> None:
        source, number = self.tickets.pop(ticket)
        self._timeline.remove(ticket, source)
        self._remembered[number] -= 1
        if not self._remembered[number]:
            del self._remembered[number]
            self._emptied += [number] if number < self._number else []
