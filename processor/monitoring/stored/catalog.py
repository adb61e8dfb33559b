"""Names that can be searched, in bounded memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar, final

_BYTES_PER_ENTRY = 400  # its objects and its slot, beside the characters of its text

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


@final
class Catalog(Generic[_Key, _Value]):
    """Past its `budget` of bytes, it drops what was put longest ago."""

    def __init__(self, budget: int, text_of: Callable[[_Key, _Value], str]) -> None:
        self._room, self._text_of = budget, text_of
        self._entries: OrderedDict[_Key, _Value] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: _Key) -> _Value | None:
        return self._entries.get(key)

    def items(self) -> Iterator[tuple[_Key, _Value]]:
        """The latest first."""
        return reversed(self._entries.items())

    def put(self, key: _Key, value: _Value) -> None:
        self.drop(key)
        self._entries[key] = value
        self._room -= self._size(key, value)
        while self._room < 0:
            self.drop(next(iter(self._entries)))

    def drop(self, key: _Key) -> None:
        if key in self._entries:
            self._room += self._size(key, self._entries.pop(key))

    def _size(self, key: _Key, value: _Value) -> int:
        text = self._text_of(key, value)
        return _BYTES_PER_ENTRY + len(text) * (1 if text.isascii() else 4)
