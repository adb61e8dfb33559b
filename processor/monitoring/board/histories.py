"""Each model's latest points."""

import heapq
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import final

import orjson

from processor.monitoring.board.points import Point
from processor.monitoring.board.pool import Pool

HISTORY = 500
BUDGET = 128 << 20
LEAST_ROWS_TO_RANK = 30  # A model's first forecasts are always poor.
_BYTES_PER_MODEL = 300  # A list, a number, and their slots in dictionaries.
_SPARED = 16

Key = str | None


@final
class Histories:
    """The latest points of every model of one stream, within a fixed number of bytes.

    Over its budget it halves the longest histories, and only then forgets the stalest models.
    The models that someone has looked at lately are spared both.
    """

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = budget
        self._size = 0
        # As JSON, a point takes a third of the room that it would as Python objects.
        self._models: OrderedDict[Key, list[bytes]] = OrderedDict()
        self._shortfalls: dict[Key, float] = {}
        self._spared: deque[Key] = deque(maxlen=_SPARED)
        self.pool = Pool()

    def __len__(self) -> int:
        return len(self._models)

    def add(self, key: Key, point: Point) -> int:
        """Keep the point, and return how many messages it stands for."""
        previous = self.latest(key, 1)
        advance = point.step - previous[0].step if previous else 1
        if advance <= 0:  # The model was reset or rolled back.
            self._forget(key)
        elif previous:
            self.pool.remove(previous[0])
        self.pool.add(point)
        if key not in self._models:
            self._models[key] = []
            self._size += _BYTES_PER_MODEL + sys.getsizeof(key)
        self._models.move_to_end(key)
        if point.rows_seen >= LEAST_ROWS_TO_RANK and (shortfall := point.shortfall) is not None:
            self._shortfalls[key] = shortfall
        else:
            self._shortfalls.pop(key, None)
        packed = bytes(memoryview(orjson.dumps(tuple(point))))  # The copy sheds spare capacity.
        self._models[key].append(packed)
        self._size += sys.getsizeof(packed)
        self._shorten(key, HISTORY)
        if self._size > self._budget:
            self._shrink()
        return max(advance, 1)

    def latest(self, key: Key, count: int = HISTORY) -> list[Point]:
        """A model's last points, oldest first."""
        return [Point(*orjson.loads(packed)) for packed in self._models.get(key, [])[-count:]]

    def worst(self, count: int) -> list[Key]:
        return heapq.nlargest(count, self._shortfalls, self._shortfalls.__getitem__)

    def spare(self, key: Key) -> None:
        if key not in self._spared:
            self._spared.append(key)

    def keys_by_recency(self) -> Iterator[Key]:
        """The latest to report first."""
        return reversed(self._models)

    def _shrink(self) -> None:
        """Make ample room, since this visits every model."""
        spared = set(self._spared)
        keys = [key for key in self._models if key not in spared]
        length = max((len(self._models[key]) for key in keys), default=0)
        while self._size > 0.75 * self._budget and (length := length // 2):
            for key in keys:
                self._shorten(key, length)
        for key in keys:
            if self._size <= 0.95 * self._budget:
                break
            self._forget(key)

    def _shorten(self, key: Key, length: int) -> None:
        points = self._models[key]
        if (excess := len(points) - length) > 0:
            self._size -= sum(map(sys.getsizeof, points[:excess]))
            del points[:excess]

    def _forget(self, key: Key) -> None:
        self.pool.remove(*self.latest(key, 1))
        self._shorten(key, 0)
        del self._models[key]
        self._shortfalls.pop(key, None)
        self._size -= _BYTES_PER_MODEL + sys.getsizeof(key)
