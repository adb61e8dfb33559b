"""A sample of one model's waits, from which the law of its delays is estimated.

A rare class would hardly show in an even sample. So each *stratum* is sampled at a rate of its own:
the events that still wait, those that waited in vain, and those of each class. An event is in the
sample if its lot is below the rate of the stratum that it is now in.

The sample is kept in blocks, so that a commit writes only those that have changed.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import final

import numpy as np
from jaxtyping import Float

from processor.state.events import event_key, key_and_id
from processor.store import entries
from processor.store.store import Store
from processor.store.tables import Table

WAITS = b"waits"
IN_VAIN, WAITING = -2, -1  # strata, beside the classes
COLUMNS = NUMBER, START, AGE, STRATUM, WEIGHT = range(5)  # of a wait; its traits follow

Block = dict[int, bytes]  # packed waits, by their events' numbers
Sample = Float[np.ndarray, "waits columns"]

_BLOCKS, _RUN = 32, 32  # So many events in a row share a block.
_NAMES = [[f"{kind} {block}" for block in range(_BLOCKS)] for kind in ("over", "waiting")]


def lot(number: float | Float[np.ndarray, " n"]) -> float | Float[np.ndarray, " n"]:
    """Multiples of an irrational number fill the span from 0 to 1 more evenly than random ones."""
    return number * 2**0.5 % 1


@final
class SampledWaits(Table[Block]):
    """By a model's key and a block's name. Waits that are over have other blocks than the rest."""

    entry_bytes = 4000

    def __init__(self, store: Store, traits: int, shares: int) -> None:
        super().__init__(store, WAITS, max(4 * _BLOCKS, 2000 // shares))
        self._width = len(COLUMNS) + traits
        self._wait = struct.Struct(f"<{self._width}d")

    def add(self, key: str | None, wait: Sequence[float]) -> None:
        number = int(wait[NUMBER])
        item = _item(key, number, wait[STRATUM] == WAITING)
        if (block := self.get(item)) is None:
            self.put(item, block := {})
        block[number] = self._wait.pack(*wait)
        self.touch(item)

    def end(self, key: str | None, number: int) -> None:
        if (block := self.get(item := _item(key, number, True))) and block.pop(number, None):
            self.put(item, block or None)

    def sample(self, key: str | None, events: int) -> Sample:
        """Of a model that has had so many events."""
        blocks = filter(None, map(self.get, _items(key, events)))
        packed = b"".join([wait for block in blocks for wait in block.values()])
        return np.frombuffer(packed, "<f8").reshape(-1, self._width).copy()

    def replace(self, key: str | None, events: int, sample: Sample) -> None:
        blocks: dict[tuple[int, bool], Block] = {}
        numbers, strata = sample[:, NUMBER].astype(int).tolist(), sample[:, STRATUM].tolist()
        for number, stratum, wait in zip(numbers, strata, sample.astype("<f8"), strict=True):
            blocks.setdefault((number // _RUN % _BLOCKS, stratum == WAITING), {})[number] = (
                wait.tobytes()
            )
        named = {_item(key, at * _RUN, waits): block for (at, waits), block in blocks.items()}
        for item in _items(key, events):
            if self.get(item) != named.get(item):
                self.put(item, named.get(item))

    def model_key(self, item: bytes) -> str | None:
        return key_and_id(item)[0]

    def encode(self, item: bytes, value: Block) -> bytes:
        return entries.pack({"columns": self._width}, *value.values())

    def decode(self, item: bytes, stored: bytes) -> Block:
        _, facts, body = entries.unpack(stored)
        if facts["columns"] != self._width:
            raise ValueError("it was kept when the stream had other features")
        waits = np.frombuffer(body, "<f8").reshape(-1, self._width)
        return {int(wait[NUMBER]): wait.tobytes() for wait in waits}


def _item(key: str | None, number: int, is_waiting: bool) -> bytes:
    return event_key(key, _NAMES[is_waiting][number // _RUN % _BLOCKS])


def _items(key: str | None, events: int) -> Iterator[bytes]:
    for number in range(0, min(events + 1, _RUN * _BLOCKS), _RUN):
        yield from (_item(key, number, is_waiting) for is_waiting in (False, True))
