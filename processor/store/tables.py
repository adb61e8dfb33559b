"""Tables: a store's entries of one kind as Python objects, behind a bounded cache.

A value that changes a thousand times between two commits is encoded once. While a table is small
enough for its cache to hold it whole, it never reads the disk.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import islice
from typing import Any, Generic, TypeVar, final

import orjson

from processor.documents import compact_json
from processor.store import entries
from processor.store.store import LOCAL, Change, Store

Value = TypeVar("Value")

_NOT_CACHED: Any = object()


class Table(ABC, Generic[Value]):
    """A map from *items*, which follow the kind in entries' names. None means "no value".

    It caches `capacity` unchanged values. One that `get` has given stays the table's own until the
    next `trim`.
    """

    entry_bytes = 300  # about

    def __init__(self, store: Store, kind: bytes, capacity: int) -> None:
        self.store, self.kind, self._capacity = store, kind, capacity
        self._overfull = capacity + capacity // 4 + 4
        self.count = store.counts[kind.decode()]
        self.changed: dict[bytes, None] = {}  # since the last flush
        self._cache: dict[bytes, Value | None] = {}
        self._is_all_cached = not self.count
        store.on_commit.append(self._local_changes)

    @abstractmethod
    def encode(self, item: bytes, value: Value) -> bytes: ...

    @abstractmethod
    def decode(self, item: bytes, stored: bytes) -> Value:
        """Of this format or any earlier one."""

    def checked(self, item: bytes, stored: bytes) -> Value:
        """`decode`, for what comes from the changelog and may be damaged."""
        return self.decode(item, stored)

    def index(self, item: bytes, value: Value) -> None:
        """Add what is derived from an entry, such as its timer. A restore does so too."""
        return

    def unindex(self, item: bytes, value: Value) -> None:
        return

    def model_key(self, item: bytes) -> str | None:
        """The key that decides which partition an entry belongs in, if any does."""
        return None

    def get(self, item: bytes) -> Value | None:
        value = self._cache.get(item, _NOT_CACHED)
        if value is not _NOT_CACHED:
            return value
        if self._is_all_cached:
            return None
        stored = self._stored(item)
        self._cache[item] = value = None if stored is None else self.decode(item, stored)
        return value

    def put(self, item: bytes, value: Value | None) -> None:
        self._replace(item, value)
        self.changed[item] = None

    def touch(self, item: bytes) -> None:
        """Say that a value was changed in place, and that what is derived from it stays."""
        self.changed[item] = None

    def restore(self, item: bytes, value: Value | None) -> None:
        """`put`, for what the changelog has already. The store must be told afterwards."""
        self._replace(item, value)

    def items(self) -> Iterator[tuple[bytes, Value]]:
        """However many there are, this holds no more of them than the cache does."""
        unwritten = [item for item in self.changed if not self._stored(item)]
        stored = (name[len(self.kind) + 1 :] for name, _ in self.store.entries(self.kind))
        for items in (stored, unwritten):
            for item in items:
                if (value := self.get(item)) is not None:
                    yield item, value
                self.trim()

    @property
    def pending_bytes(self) -> int:
        """About how much `flush` would stage."""
        return len(self.changed) * self.entry_bytes

    @property
    def is_overfull(self) -> bool:
        return len(self._cache) > self._overfull

    def flush(self) -> None:
        """Stage what has changed."""
        changed, self.changed = self.changed, {}
        for item in changed:
            value = self._cache.pop(item)
            self._write(item, value)
            if value is not None:
                self._cache[item] = value  # as the last to be evicted

    def trim(self) -> None:
        """Evict what has been unchanged for longest."""
        if (surplus := len(self._cache) - len(self.changed) - self._capacity) > 0:
            unchanged = (item for item in self._cache if item not in self.changed)
            for item in list(islice(unchanged, surplus + self._capacity // 8)):
                self._is_all_cached &= self._cache.pop(item) is None

    def _replace(self, item: bytes, value: Value | None) -> None:
        if (old := self.get(item)) is not None:
            self.unindex(item, old)
            self.count -= 1
        if value is not None:
            self.index(item, value)
            self.count += 1
        self._cache[item] = value

    def _stored(self, item: bytes) -> bytes | None:
        return self.store.get(entries.name_of(self.kind, item))

    def _write(self, item: bytes, value: Value | None) -> None:
        stored = None if value is None else self.encode(item, value)
        self.store.stage(entries.name_of(self.kind, item), stored)

    def _local_changes(self) -> Iterator[Change]:
        self.store.counts[self.kind.decode()] = self.count
        self.trim()
        return iter(())


class Index(Table[Any]):
    """Plain JSON values that are derived from other tables, and so are not logged."""

    def __init__(self, store: Store, name: bytes, capacity: int = 50_000) -> None:
        super().__init__(store, LOCAL + name, capacity)

    @final
    def encode(self, item: bytes, value: Any) -> bytes:
        return compact_json(value)

    @final
    def decode(self, item: bytes, stored: bytes) -> Any:
        return orjson.loads(stored)

    def _local_changes(self) -> Iterator[Change]:
        changed, self.changed = self.changed, {}
        for item in changed:
            if (value := self._cache[item]) is None:
                del self._cache[item]
            stored = None if value is None else self.encode(item, value)
            yield entries.name_of(self.kind, item), stored
        yield from super()._local_changes()
