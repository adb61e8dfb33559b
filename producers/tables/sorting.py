"""Sorting a table's rows on disk, so that memory does not grow with the file."""

import itertools
import sqlite3
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import final

import numpy as np
import orjson
import pyarrow as pa

from producers.errors import DriftlineError
from producers.tables.files import Chunk, chunk_rows


@final
class SortedRows:
    """Chunks whose rows rise by the keys that came with them. Equal keys keep their order."""

    def __init__(self, keyed: Iterable[tuple[Chunk, np.ndarray]]) -> None:
        # With no name, SQLite keeps the database in a temporary file that goes with the process.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        with _needing_space(), self._database as database:
            database.execute("CREATE TABLE rows (key, number, position, cells)")
            for chunk, keys in keyed:
                self._unit, self._width = chunk.unit, len(chunk.columns)
                cells = zip(*(column.to_pylist() for column in chunk.columns), strict=True)
                rows = keys.tolist(), chunk.numbers, chunk.positions, map(orjson.dumps, cells)
                database.executemany("INSERT INTO rows VALUES (?,?,?,?)", zip(*rows, strict=True))
            database.execute("CREATE INDEX by_key ON rows (key)")

    def __call__(self) -> Iterator[Chunk]:
        with _needing_space():
            query = "SELECT number, position, cells FROM rows ORDER BY key, rowid"
            cursor = self._database.execute(query)
            while rows := cursor.fetchmany(chunk_rows(self._width)):
                numbers, positions, packed = zip(*rows, strict=True)
                cells = list(itertools.chain.from_iterable(map(orjson.loads, packed)))
                columns = (cells[index :: self._width] for index in range(self._width))
                arrays = [pa.array(column, pa.string()) for column in columns]
                yield Chunk(arrays, numbers, positions, self._unit)


@contextmanager
def _needing_space() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise DriftlineError(
            f"its rows cannot be sorted in the temporary folder ({error}). Set TMPDIR to a folder "
            "with room for twice the table's text"
        ) from None
