"""Ids, series and free text for `model = "auto"`, which knows a value by its hash alone.

So a field needs no size and no vocabulary, and a row is the same for every model.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, final

from processor import keys
from processor.features.categories import Categories, is_gap, refuse_near_misses, text_of
from processor.features.numbers import Packed
from producers.values import category


class _Hashed(Packed):
    model = "auto"

    def is_gap(self, raw: Any) -> bool:
        return is_gap(raw)

    @cached_property
    def _rows(self) -> Any:
        from filters.auto import rows

        return rows

    def _hash(self, raws: Sequence[Any], fields: Sequence[str]) -> float:
        texts = list(map(text_of, raws, fields))
        if not any(texts):
            return math.nan
        return self._rows.hashed("\0".join([category(text or "") for text in texts]))


@final
class Ids(_Hashed):
    """The `categorical` fields. So are those that name a series together, such as a store and a
    product: it is through them that a new series borrows from its neighbours."""

    Keys = Categories.Keys
    examples = ("north", "south")

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        refuse_near_misses(settings)
        self._listed = sorted(settings.categorical)

    @staticmethod
    def claims(settings: Any) -> Iterable[str]:
        return [*settings.categorical, *(settings.series if len(settings.series) > 1 else ())]

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"categorical": [field]}

    def shape(self) -> dict[str, Any]:
        return {"categorical": self._listed}  # sizes play no part

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        hashed, fields = self._rows.hashed, self.fields
        return [
            self.row.pack(
                *[hashed(category(t)) if t else math.nan for t in map(text_of, row, fields)]
            )
            for row in rows
        ]


class _Blended(_Hashed):
    """A kind whose fields cannot be told apart in a row's value."""

    def completed(self, value: bytes, earlier: bytes) -> bytes:
        return earlier if self.dump(earlier) else value


@final
class Series(_Blended):
    examples = ("oat milk", "rye bread")
    places_a_row = True

    class Keys(keys.Keys):
        series: Annotated[keys.FieldNames, keys.SHAPE] = ()

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields, width=1)

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return settings.series

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"series": field}

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return [self.row.pack(self._hash(row, self.fields)) for row in rows]

    def names(self, memory: None) -> list[str]:
        return ["/".join(self.fields)]


@final
class Text(_Blended):
    """The first distinct words of all the `text` fields. Each field has an equal share."""

    examples = ("See you at lunch", "WIN a FREE prize now!")
    slots = 96

    class Keys(keys.Keys):
        text: Annotated[keys.FieldNames, keys.SHAPE] = ()

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields, width=max(self.slots, 2 * len(fields)))

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return settings.text

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"text": [field]}

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return [self.load(self._tokens(row)) for row in rows]

    def names(self, memory: None) -> list[str]:
        return ["/".join(self.fields)] * self.width

    def _tokens(self, row: Sequence[Any]) -> list[float]:
        found: dict[float, None] = {}
        texts = [text for text in map(text_of, row, self.fields) if text]
        for done, text in enumerate(sorted(texts, key=len)):  # A short one leaves room to spare.
            tokens = self._rows.tokens(text, (self.width - len(found)) // (len(texts) - done))
            found |= dict.fromkeys(token for token in tokens if not math.isnan(token))
        return list(found)
