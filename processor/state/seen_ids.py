"""For `deduplicate`: the ids that were learned lately.

A record in the changelog for each id would cost more than learning its row. So the entry `seen/N`
lists many, all of one source, and is deleted once the last of them has been forgotten. Until then,
an id's own age and number say whether it counts.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, final

from processor.settings import StreamSettings
from processor.state.clocks import Clock
from processor.state.events import EventKey, event_keys, key_and_id
from processor.state.progress import Progress
from processor.store import entries
from processor.store.store import Store
from processor.store.tables import Index, Table
from processor.store.timers import Timers

SEEN = b"seen"


class SeenId(NamedTuple):
    event_key: EventKey
    clock: int  # the source whose clock it goes by
    since: int
    number: int  # counts the ids of its partition


@final
class SeenIds(Table[list[SeenId]]):
    def __init__(
        self, store: Store, settings: StreamSettings, progress: Progress, shares: int
    ) -> None:
        super().__init__(store, SEEN, capacity=0)
        self._progress = progress
        self._limit = math.ceil(most / shares) if (most := settings.max_seen_ids) else math.inf
        self._most_in_an_entry = math.ceil(min(2000, self._limit / 100))
        self.expiry = Timers(
            store, "seen", 1000 * settings.deduplicate if settings.deduplicate else -1
        )
        self._ids = Index(store, b"ids", 200_000 // shares)  # the rest of each one's `SeenId`
        self._unlisted: dict[int, list[SeenId]] = defaultdict(list)  # by source

    def has(self, event_key: EventKey) -> bool:
        found = self._ids.get(event_key) if self._ids.count else None
        return found is not None and self._counts(self._progress.clocks, *found)

    def add(self, event_key: EventKey, source: int, now: int) -> int:
        """Says how many had to be forgotten early."""
        self._progress.seen_ids += 1
        seen = SeenId(event_key, source, now, self._progress.seen_ids)
        self._ids.put(event_key, seen[1:])
        self._unlisted[source].append(seen)
        if seen.number % self._most_in_an_entry:
            return 0
        self._list()
        forgotten = 0
        while gone := self._past_the_limit():
            forgotten += len(gone[1])
            self.put(gone[0], None)
        return forgotten

    def add_entry(self, ids: list[SeenId]) -> None:
        """Of one source, with the latest last."""
        self.put(b"%d" % self.store.next_sequence(), ids)
        self._index_ids(ids)

    def restore(self, item: bytes, value: list[SeenId] | None) -> None:
        super().restore(item, value)
        self._index_ids(value or [])

    @property
    def pending_bytes(self) -> int:
        lists = *self._unlisted.values(), *filter(None, map(self.get, self.changed))
        return 100 * sum(map(len, lists))

    def flush(self) -> None:
        self._list()
        super().flush()

    def index(self, item: bytes, value: list[SeenId]) -> None:
        self.store.note_sequence(int(item))
        self.expiry.add(item, *value[-1][1:])

    def unindex(self, item: bytes, value: list[SeenId]) -> None:
        self.expiry.remove(item, *value[-1][1:])
        for each in value:
            if (found := self._ids.get(each.event_key)) and tuple(found) == each[1:]:
                self._ids.put(each.event_key, None)

    def encode(self, item: bytes, value: list[SeenId]) -> bytes:
        return entries.pack({"ids": [(*key_and_id(each[0]), *each[1:]) for each in value]})

    def decode(self, item: bytes, stored: bytes) -> list[SeenId]:
        """Format 2 gave an id no number."""
        return [
            SeenId(event_keys(key, [event_id])[0], source, since, number[0] if number else 0)
            for key, event_id, source, since, *number in entries.unpack(stored).facts["ids"]
        ]

    def _counts(self, clocks: Mapping[int, Clock], source: int, since: int, number: int) -> bool:
        is_recent = source not in clocks or clocks[source].age(since) <= self.expiry.age
        return is_recent and number > self._progress.seen_ids - self._limit

    def _past_the_limit(self) -> tuple[bytes, list[SeenId]] | None:
        for item in self.expiry.firsts() if self._limit < math.inf else ():
            if (ids := self.get(item)) and ids[-1].number <= self._progress.seen_ids - self._limit:
                return item, ids
        return None

    def _list(self) -> None:
        while self._unlisted:
            self.put(b"%d" % self.store.next_sequence(), self._unlisted.popitem()[1])

    def _index_ids(self, ids: list[SeenId]) -> None:
        for each in ids:
            found = self._ids.get(each.event_key)
            if not found or (found[2], found[1]) <= (each.number, each.since):
                self._ids.put(each.event_key, each[1:])
