"""The state store of one stream partition: a local copy of its changelog, the state topic.

The changelog is the truth, and the copy spares a worker both memory and a long restore. So the
copy never gets ahead of it. A change goes through three steps:

    a table's cache ──flush──▶ staged ──changes──▶ Kafka's transaction ──commit──▶ disk

Each write to disk also records the changelog offset that the copy has reached. After any crash,
reading the changelog from there brings it up to date.

Beside the entries, the disk holds what is derived from them, such as timers. Those keys start with
`LOCAL`. They are not logged, since a restore derives them again.
"""

import heapq
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, starmap
from pathlib import Path
from typing import Any, final

import orjson

from processor.store import checkpoints, entries
from processor.store.disk import DamagedStoreError, Disk

LOCAL = b"\0"
Change = tuple[bytes, bytes | None]  # a name or a record's key, and its value or None to delete

_ORIGIN, _NOTES, _PARTS = LOCAL + b"origin", LOCAL + b"notes/", LOCAL + b"parts/"
_ENTRY_OVERHEAD = 200  # bytes of memory, beside its name and value


@final
class Store:
    """What the `disk` holds is used only if it was written under the same `identity`, is not past
    the changelog's `end`, and is no older than `max_age` seconds. Other threads may `get`."""

    most_staged_bytes = 16 << 20  # past which `spill` writes

    def __init__(
        self,
        disk: Disk | None = None,
        identity: Any = None,
        end: float = 0,
        max_age: float = math.inf,
    ) -> None:
        self.disk, self._identity = disk or Disk(), orjson.dumps([entries.FORMAT, identity])
        notes, parts = self._open(end, max_age)
        self.offset: int = notes.get("offset", 0)  # of the next record in the changelog
        self.current_at: float = notes.get("at", 0)  # when it reached that
        self.counts = Counter[str](notes.get("counts"))  # for its tables and timers to keep
        self.epoch = 0  # the latest checkpoint, whose entries must be kept when they change
        self.on_commit: list[Callable[[], Iterable[Change]]] = []  # each gives its local changes
        self.staged_bytes = 0  # since the last commit
        self._unwritten_bytes, self._written_at = 0, time.monotonic()
        self._writes: int = notes.get("writes", 0)
        self._staged: dict[bytes, bytes | None] = {}
        self._unlogged: dict[bytes, None] = {}
        self._chunker, self._parts_on_disk = entries.Chunker(dict(parts)), parts

    @classmethod
    def of_changelog(
        cls,
        folder: Path,
        topic_id: str | None,
        offsets: range,
        layout: Any,
        max_age: float = math.inf,
    ) -> "Store":
        """The copy in `folder`, if it is of this changelog and was indexed under this `layout`.

        A changelog whose first offset has moved has lost records, which the copy may still have.
        Brokers before 2.8 give a topic no id, so there no copy can be trusted.
        """
        identity = topic_id or secrets.token_hex(), offsets.start, layout
        return cls(Disk(folder), identity, offsets.stop, max_age)

    def get(self, name: bytes) -> bytes | None:
        staged = self._staged
        return staged[name] if name in staged else self.disk.get(name)

    def scan(self, prefix: bytes, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """As `Disk.scan`, with all that was staged when it began."""
        staged = {n: v for n, v in self._staged.items() if n.startswith(prefix)}
        own = sorted((n, v) for n, v in staged.items() if v and n > prefix + after * bool(after))
        return heapq.merge(own, (e for e in self.disk.scan(prefix, after) if e[0] not in staged))

    def entries(self, kind: bytes | None = None) -> Iterator[tuple[bytes, bytes]]:
        """The name and value of each entry, or each of a kind, in the order of their names."""
        if kind is None:
            return chain.from_iterable(self.scan(bytes([first])) for first in range(1, 255))
        only = self.get(kind)
        return chain([(kind, only)] if only else [], self.scan(kind + b"/"))

    def next_sequence(self) -> int:
        """A number that orders what happened at one time."""
        self.counts["sequence"] += 1
        return self.counts["sequence"]

    def note_sequence(self, number: int) -> None:
        if number > self.counts["sequence"]:
            self.counts["sequence"] = number

    def stage(self, name: bytes, value: bytes | None, is_versioned: bool = True) -> None:
        """Write an entry, or delete it, with the next transaction."""
        if self.epoch and is_versioned:
            if (old := self.get(name)) and checkpoints.epoch_of(old) < self.epoch:
                self.stage(checkpoints.kept_name(self.epoch, name), old, is_versioned=False)
            value = value and checkpoints.stamped(value, self.epoch)
        self._unlogged.pop(name, None)
        self._unlogged[name] = None
        self.restore(name, value)

    def restore(self, name: bytes, value: bytes | None) -> None:
        """The same for what the changelog has already."""
        self.staged_bytes += (size := _ENTRY_OVERHEAD + len(value or b""))
        self._unwritten_bytes += size - len(self._staged.get(name) or b"")
        self._staged[name] = value

    def whole_entry(self, key: bytes | None, value: bytes | None) -> Change | None:
        """The entry that a record of the changelog completes, if any."""
        return self._chunker.join(key or b"", value)

    def records(self, changes: Iterable[Change]) -> Iterator[Change]:
        """The changelog's records for these changes of entries."""
        return chain.from_iterable(starmap(self._chunker.split, changes))

    @property
    def unlogged(self) -> int:
        """How many entries have been staged, and not yet given by `changes`."""
        return len(self._unlogged)

    def changes(self) -> Iterator[Change]:
        """The changelog's records for all that was staged. Change nothing until `commit`."""
        names, self._unlogged = self._unlogged, {}
        return self.records(zip(names, map(self._staged.__getitem__, names), strict=True))

    @property
    def is_written(self) -> bool:
        return not self._staged

    def commit(self, offset: int = 0, every: float = 0) -> None:
        """With what is staged, it has the changelog up to this offset.

        Unless that is much, the disk is written only `every` so many seconds, which spares it the
        entries that change again meanwhile.
        """
        if offset >= max(self.offset, 1) and not self._chunker.awaits_parts:
            self.offset, self.current_at = offset, time.time()
        self._unlogged, self.staged_bytes = {}, 0
        is_due = time.monotonic() >= self._written_at + every
        if is_due or self._unwritten_bytes > self.most_staged_bytes:
            self._write()

    def spill(self, offset: int = 0) -> None:
        """`commit` if much is staged, for a caller that has no transaction to wait for."""
        if self.staged_bytes > self.most_staged_bytes:
            self.commit(offset)

    def _write(self) -> None:
        changes = self._staged
        for local_changes in self.on_commit:
            changes.update(local_changes())
        if (parts := self._chunker.part_counts) != self._parts_on_disk:
            changes |= {_PARTS + name: None for name in self._parts_on_disk.keys() - parts}
            changes |= {
                _PARTS + n: b"%d" % c for n, c in parts.items() - self._parts_on_disk.items()
            }
            self._parts_on_disk = dict(parts)
        if not self._writes:
            changes[_ORIGIN] = self._identity
        changes[_NOTES + b"%d" % self._writes] = None
        self._writes += 1
        notes = {"writes": self._writes, "offset": self.offset, "counts": self.counts}
        changes[_NOTES + b"%d" % self._writes] = orjson.dumps(notes | {"at": self.current_at})
        self.disk.write(changes.items())
        self._staged, self._unwritten_bytes, self._written_at = {}, 0, time.monotonic()

    def _open(self, end: float, max_age: float) -> tuple[dict[str, Any], dict[bytes, int]]:
        """Each write deletes the last one's notes. So where any was lost, there are two, or no
        origin. With no offset, there is no telling how much of the changelog the disk has had."""
        try:
            found = [orjson.loads(notes) for _, notes in self.disk.scan(_NOTES)]
            is_whole = len(found) == 1 and self.disk.get(_ORIGIN) == self._identity
            if (
                is_whole
                and 0 < found[0]["offset"] <= end
                and time.time() - found[0]["at"] < max_age
            ):
                parts = self.disk.scan(_PARTS)
                return found[0], {name.removeprefix(_PARTS): int(count) for name, count in parts}
        except DamagedStoreError:
            pass
        self.disk.clear()
        return {}, {}
