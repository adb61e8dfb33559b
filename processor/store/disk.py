"""An ordered map of bytes in a folder: RocksDB, and the only code that knows it."""

import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import final

import rocksdict
from filelock import FileLock, Timeout

from producers.errors import DriftlineError

_WRITE_BUFFER_BYTES = 128 << 20  # for all the folders of a process together


class DamagedStoreError(DriftlineError):
    """What the folder held cannot be read. It has been thrown away, so a restore makes it anew."""


@final
class Disk:
    """Each `write` is all or nothing. A crash may lose the latest writes, but none before those.

    It takes the first of the folders `PLACE.0`, `PLACE.1` and so on that nobody else has open. With
    no `place` it is temporary. Either way, the folder is made with the first write.
    """

    def __init__(self, place: Path | None = None) -> None:
        self._database: rocksdict.Rdict | None = None
        self._stack = ExitStack()
        self.damage: str | None = None  # after which it is of no more use, until `clear`
        self.close = weakref.finalize(self, self._stack.close)
        self.folder = place and self._claim(place)
        if self.folder and self.folder.exists():
            try:
                self._open()
            except Exception:  # RocksDB raises no narrower kind.
                self.clear()

    def get(self, key: bytes) -> bytes | None:
        if (database := self._database) is None:
            self._require_sound()
            return None
        try:
            return database.get(key)
        except Exception as error:
            raise self.damaged(error) from None

    def scan(self, prefix: bytes, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The keys that have the prefix and come after `prefix + after`, with their values."""
        if self._database is None:
            self._require_sound()
            return
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(prefix[:-1] + bytes([prefix[-1] + 1]))
        cursor = self._database.iter(options)
        cursor.seek(prefix + after + b"\0" * bool(after))
        while cursor.valid():
            yield cursor.key(), cursor.value()
            cursor.next()
        try:
            cursor.status()  # A damaged block ends a scan early, with no other sign.
        except Exception as error:
            del cursor
            raise self.damaged(error) from None

    def write(self, changes: Iterable[tuple[bytes, bytes | None]]) -> None:
        """None deletes."""
        self._require_sound()
        batch = rocksdict.WriteBatch(raw_mode=True)
        for key, value in changes:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        try:
            (self._open() if self._database is None else self._database).write(batch)
        except Exception as error:
            is_damaged = str(error).startswith("Corruption")
            raise self.damaged(error) if is_damaged else self._unusable(error) from None

    def clear(self) -> None:
        self._discard()
        self.damage = None

    def damaged(self, error: Exception | str) -> DamagedStoreError:
        """The folder goes at once, so that whoever opens it next starts afresh."""
        self.damage = self.damage or f"the local state in {self.folder} is damaged ({error})"
        self._discard()
        return DamagedStoreError(self.damage)

    def _require_sound(self) -> None:
        if self.damage:
            raise DamagedStoreError(self.damage)

    def _discard(self) -> None:
        database, self._database = self._database, None
        if database is not None:
            _close(database)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)

    def _claim(self, place: Path) -> Path:
        self.folder = place
        try:
            place.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            for number in count():
                with suppress(Timeout):
                    lock = FileLock(f"{place}.{number}.lock", timeout=0, thread_local=False)
                    self._stack.enter_context(lock)
                    break
        except OSError as error:
            raise self._unusable(error) from None
        return Path(f"{place}.{number}")

    def _open(self) -> rocksdict.Rdict:
        if self.folder is None:
            self.folder = Path(tempfile.mkdtemp(prefix="driftline-state-"))
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
        self._database = database = rocksdict.Rdict(str(self.folder), _options())
        self._stack.callback(_close, database)
        return database

    def _unusable(self, error: Exception) -> DriftlineError:
        return DriftlineError(
            f"cannot keep state in {self.folder}: {error}. Nothing is lost, since Kafka has it "
            "all. Make room there, or set `state_dir` to a folder that can be written"
        )


def _close(database: rocksdict.Rdict) -> None:
    """It flushes, which can fail. All that it could lose is in the state topic."""
    with suppress(Exception):
        database.close()


@cache
def _options() -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.disable_cache()  # The tables have theirs above, and the operating system its own below.
    blocks.set_block_size(4 << 10)
    blocks.set_bloom_filter(10, False)  # Most lookups are for a new id, and so find nothing.
    options = rocksdict.Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    # As in Kafka Streams. Ids are scattered, and levels would rewrite each one many more times.
    options.set_compaction_style(rocksdict.DBCompactionStyle.universal())
    options.set_write_buffer_size(32 << 20)
    options.set_write_buffer_manager(rocksdict.WriteBufferManager(_WRITE_BUFFER_BYTES, False))
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    # Models go in files of their own, so that a compaction need not copy them.
    options.set_enable_blob_files(True)
    options.set_min_blob_size(2048)
    options.set_enable_blob_gc(True)
    options.set_keep_log_file_num(2)
    options.set_stats_dump_period_sec(0)
    return options
