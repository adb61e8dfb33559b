"""Ids, series and free text for `model = "auto"`, which knows a value by its hash alone.

So a field needs no size and no vocabulary, and a row is the same for every model.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from itertools import starmap
from typing import Annotated, Any, final

import numpy as np
from jaxtyping import Float

from processor import keys
from processor.features import history
from processor.features.categories import (
    Categories,
    CategoryCache,
    is_gap,
    refuse_near_misses,
    text_of,
)
from processor.features.numbers import Packed
from processor.parts import Feature
from producers.values import category


class _Hashed(Packed):
    model = "auto"
    watched_as = "codes"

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
    """The `categorical` fields and those of the `entities`. So are those that name a series
    together, such as a store and a product: through them a new series borrows from its neighbours.
    """

    Keys = Categories.Keys
    examples = ("north", "south")
    has_traits = True

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        refuse_near_misses(settings)
        self._listed = sorted(settings.categorical)
        self._cache = CategoryCache(self._code, fields)

    @staticmethod
    def claims(settings: Any) -> Iterable[str]:
        series = settings.series if len(settings.series) > 1 else ()
        return [*settings.categorical, *series, *history.fields_of(settings)]

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"categorical": [field]}

    def shape(self) -> dict[str, Any]:
        return {"categorical": self._listed}  # sizes play no part

    def traits(self, value: bytes) -> Sequence[float]:
        return self.row.unpack(value)

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return list(starmap(self.row.pack, self._cache.read(rows)))

    def _code(self, text: str | None) -> float:
        return self._rows.hashed(category(text)) if text else math.nan


class _Blended(_Hashed):
    """A kind whose fields cannot be told apart in a row's value."""

    def completed(self, value: bytes, earlier: bytes) -> bytes:
        return earlier if self.dump(earlier) else value

    def carried(self, old: Feature, value: bytes) -> bytes:
        """The words of a field that is gone cannot be picked out, so all go with it."""
        return self.load(old.dump(value) if {*old.fields} <= {*self.fields} else [])


@final
class Series(_Blended):
    examples = ("oat milk", "rye bread")
    places_a_row = True

    class Keys(keys.Keys):
        series: Annotated[keys.FieldNames, keys.SHAPE] = ()
        """The field, or list of fields, that names a series, such as a product."""

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields, width=1)
        self._of = lru_cache(2**14)(lambda *texts: self.row.pack(self._hash(texts, fields)))

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return settings.series

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"series": field}

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return [self._of(*map(text_of, row, self.fields)) for row in rows]

    def names(self, memory: None) -> list[str]:
        return ["/".join(self.fields)]

    @property
    def players(self) -> list[tuple[str, ...]]:
        return [tuple(self.fields)]

    @property
    def watched_fields(self) -> list[str]:
        return self.names(None)


class _Words(bytes):
    """A row's words, which do not say whose they are.

    So `samples` has one from each field, and `owners` has the field of each.
    """

    samples: list[float]
    owners: Iterable[int]


@final
class Text(_Blended):
    """The first distinct words of all the `text` fields. Each field has an equal share."""

    examples = ("See you at lunch", "WIN a FREE prize now!")
    slots = 96

    class Keys(keys.Keys):
        text: Annotated[keys.FieldNames, keys.SHAPE] = ()
        """The field, or list of fields, with free text. About the first 48 different words
        count."""

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields, width=max(self.slots, 2 * len(fields)))

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return settings.text

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"text": [field]}

    def read(self, rows: Sequence[Sequence[Any]]) -> list[bytes]:
        return list(map(self._words, rows))

    def names(self, memory: None) -> list[str]:
        return ["/".join(self.fields)] * self.width

    def owners(self, value: _Words) -> list[int]:
        """The empty slots are for the words that a field lacks: a missing one, or the longest."""
        owners = list(value.owners)
        missing = [at for at, sample in enumerate(value.samples) if math.isnan(sample)]
        return owners + (missing or owners)[-1:] * (self.width - len(owners))

    def watched(self, values: Sequence[bytes]) -> Float[np.ndarray, "n fields"]:
        return np.array(list(map(self._samples, values)))

    def dump(self, value: bytes) -> Any:
        """The words of several fields go with their samples, which they would not give back."""
        words, samples = super().dump(value), self._samples(value)
        if len(samples) == 1 or not words:
            return words
        return {"words": words, "samples": [None if math.isnan(s) else s for s in samples]}

    def load(self, stored: Any) -> bytes:
        if not isinstance(stored, dict):
            return super().load(stored)
        words = _Words(super().load(stored["words"]))
        words.samples = [math.nan if each is None else each for each in stored["samples"]]
        return words

    def _samples(self, value: bytes) -> list[float]:
        """A row without its own, as one stored under other fields, gives each field the same."""
        if isinstance(value, _Words) and len(value.samples) == len(self.fields):
            return value.samples
        return [self._sample(super().dump(value))] * len(self.fields)

    def _sample(self, tokens: Sequence[float]) -> float:
        return self._rows.first_token(tokens[len(tokens) // 2]) if tokens else math.nan

    def _words(self, row: Sequence[Any]) -> bytes:
        found: dict[float, int] = {}
        samples = [math.nan] * len(row)
        texts = [(at, text) for at, text in enumerate(map(text_of, row, self.fields)) if text]
        texts.sort(key=lambda item: len(item[1]))  # A short one leaves room to spare.
        for done, (at, text) in enumerate(texts):
            tokens = self._rows.tokens(text, (self.width - len(found)) // (len(texts) - done))
            if tokens := [token for token in tokens if not math.isnan(token)]:
                found |= dict.fromkeys(tokens, at)
                samples[at] = self._sample(tokens)
        words = _Words(self.load(list(found)))
        words.samples, words.owners = samples, found.values()
        return words
