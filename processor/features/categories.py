"""Fields that hold one of several values. A row's value is the text of each, or None.

Each model gives a code of its own to the first values of a field that it learns from. Later ones
are hashed into a quarter as many shared codes, so its size is bounded however many there are.
"""

import difflib
import hashlib
import zlib
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Annotated, Any, final

import numpy as np
from jaxtyping import Float
from pydantic import Field, field_validator

from processor import keys
from processor.parts import Feature
from processor.refusals import Reason, RefusalError, quoted
from producers.values import category, spelling

Texts = tuple[str | None, ...]

_NO_CODE = -1


@final
class CategoryCache(dict[Any, Any]):
    """What `convert` makes of each raw value's text, or of None for a gap. Most values recur."""

    most_values, longest_text = 2**16, 100

    def __init__(self, convert: Callable[[str | None], Any], fields: Sequence[str]) -> None:
        self._convert, self._fields = convert, fields

    def read(self, rows: Sequence[Sequence[Any]]) -> list[tuple[Any, ...]]:
        raws = [*chain.from_iterable(rows)]
        if bool in set(map(type, raws)):  # As keys, true and 1 are the same.
            raws = [spelling(raw) if type(raw) is bool else raw for raw in raws]
        values = map(self.__getitem__, raws)
        try:
            return list(zip(*[values] * len(self._fields), strict=True))
        except TypeError:  # A list or an object is no key, and `text_of` refuses it by name.
            return [tuple(map(self._convert, map(text_of, row, self._fields))) for row in rows]

    def __missing__(self, raw: Any) -> Any:
        value = self._convert(text := text_of(raw, ""))
        if len(text or "") <= self.longest_text:
            if len(self) >= self.most_values:
                self.clear()
            self[raw] = value
        return value


@final
class Vocabulary:
    """One model's `known` values of each field, as they were first written, and their `codes`."""

    __slots__ = ("codes", "is_literal", "known")

    def __init__(self, known: Iterable[Sequence[str]], is_literal: bool = False) -> None:
        self.known = [list(values) for values in known]
        self.is_literal = is_literal  # it hashes "1" and "1.0" apart, as format 1's models did
        # A stored model may know both "1" and "1.0", so a value as it is written comes first.
        self.codes = [
            {category(value): code for code, value in enumerate(values)}
            | {value: code for code, value in enumerate(values)}
            for values in self.known
        ]

    def find(self, field: int, value: str) -> int | None:
        code = self.codes[field].get(value)
        return self.codes[field].get(category(value)) if code is None else code

    def add(self, field: int, value: str) -> None:
        self.codes[field][value] = self.codes[field][category(value)] = len(self.known[field])
        self.known[field].append(value)


@final
class Categories(Feature):
    model = "filter"
    examples = ("north", "south")
    watched_as = "codes"
    has_traits = True
    default_size = 48
    longest_name = 100

    class Keys(keys.Keys):
        categorical: Annotated[
            dict[keys.FieldName, keys.Natural],
            keys.one_of("a list of field names, or a table of name = number of values"),
            keys.SHAPE,
        ] = Field(default_factory=dict)
        """The features that are categories. Under the filter, a field's first 48 values get a
        coefficient each, and later ones share a few, named like `region#0`. A table such as `{
        region = 4 }` changes that number, which saves memory where there are many keys."""

        @field_validator("categorical", mode="before")
        @classmethod
        def _give_default_sizes(cls, value: Any) -> Any:
            if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
                return dict.fromkeys(value, Categories.default_size)
            return value

    def __init__(self, settings: Any, fields: Sequence[str]) -> None:
        super().__init__(settings, fields)
        refuse_near_misses(settings)
        self._sizes = [settings.categorical[field] for field in fields]
        self.levels = tuple(size + -(-size // 4) for size in self._sizes)
        self.empty_memory = Vocabulary([()] * len(fields))
        self._cache = CategoryCache(self._shortened, fields)

    @staticmethod
    def claims(settings: Keys) -> Iterable[str]:
        return settings.categorical

    @staticmethod
    def example_keys(field: str) -> dict[str, Any]:
        return {"categorical": {field: 2}}

    def is_gap(self, raw: Any) -> bool:
        return is_gap(raw)

    def read(self, rows: Sequence[Sequence[Any]]) -> list[Texts]:
        return self._cache.read(rows)

    def completed(self, value: Texts, earlier: Texts) -> Texts:
        return tuple(own or other for own, other in zip(value, earlier, strict=True))

    def remember(self, memory: Vocabulary, values: Iterable[Texts]) -> Vocabulary:
        grown = memory
        for row in values:
            for field, value in enumerate(row):
                has_room = len(grown.known[field]) < self._sizes[field]
                if has_room and value is not None and grown.find(field, value) is None:
                    grown = (
                        Vocabulary(memory.known, memory.is_literal) if grown is memory else grown
                    )
                    grown.add(field, value)
        return grown

    def encode(
        self, values: Sequence[Texts], memories: Iterable[Vocabulary]
    ) -> Float[np.ndarray, "n width"]:
        codes = [
            [self._code(memory, field, value) for field, value in enumerate(row)]
            for row, memory in zip(values, memories, strict=True)
        ]
        return np.array(codes, float)

    def names(self, memory: Vocabulary) -> list[str | None]:
        names: list[str | None] = []
        for field, size, levels, known in zip(
            self.fields, self._sizes, self.levels, memory.known, strict=True
        ):
            names += [f"{field}={value}" for value in known]
            rest = range(levels - len(known))
            names += [f"{field}#{shared}" if len(known) == size else None for shared in rest]
        return names

    def watched(self, values: Sequence[Texts]) -> Float[np.ndarray, "n width"]:
        """Hashes, since codes differ between models, and new values share them."""
        texts = list(chain.from_iterable(values))
        hashes = {t: zlib.crc32(category(t).encode()) if t else np.nan for t in set(texts)}
        return np.array([*map(hashes.get, texts)], float).reshape(len(values), self.width)

    def traits(self, value: Texts) -> list[float]:
        return [zlib.crc32(text.encode()) if text else np.nan for text in value]

    def load(self, stored: Sequence[str | None]) -> Texts:
        return tuple(stored)

    def dump_memory(self, memory: Vocabulary) -> dict[str, Any]:
        return {"known": memory.known, "is_literal": memory.is_literal}

    def load_memory(self, stored: dict[str, Any]) -> Vocabulary:
        if any(len(known) > size for known, size in zip(stored["known"], self._sizes, strict=True)):
            raise ValueError("it has more categories than its settings allow")
        return Vocabulary(stored["known"], stored["is_literal"])

    def carried_memory(self, old: "Categories", memory: Vocabulary) -> Vocabulary:
        known = dict(zip(old.fields, memory.known, strict=True))
        sized = zip(self.fields, self._sizes, strict=True)
        return Vocabulary([known.get(field, [])[:size] for field, size in sized], memory.is_literal)

    @property
    def column_names(self) -> list[tuple[Any, ...]]:
        """What a shared code stands for depends on the size."""
        return [
            (field, code, size * (code >= size))
            for field, size, levels in zip(self.fields, self._sizes, self.levels, strict=True)
            for code in range(levels)
        ]

    def _shortened(self, text: str | None) -> str | None:
        if text is None or len(text) <= self.longest_name:
            return text
        digest = hashlib.sha256(text.encode()).hexdigest()[:16]
        return f"{text[: self.longest_name - 17]}…{digest}"

    def _code(self, memory: Vocabulary, field: int, value: str | None) -> int:
        if value is None:
            return _NO_CODE
        if (code := memory.find(field, value)) is not None:
            return code
        taken, size = len(memory.known[field]), self._sizes[field]
        if taken < size:
            return taken  # the next free one, which still has the prior
        text = value if memory.is_literal else category(value)
        return size + zlib.crc32(text.encode()) % (self.levels[field] - size)


def is_gap(raw: Any) -> bool:
    return raw in (None, "", "NaN")


def text_of(raw: Any, field: str) -> str | None:
    if is_gap(raw):
        return None
    if isinstance(raw, list | dict):
        detail = f"{field!r} is {quoted(raw)}, where a string or a number belongs"
        raise RefusalError(Reason.INVALID_FEATURE, detail)
    return raw if type(raw) is str else spelling(raw)


def refuse_near_misses(settings: Any) -> None:
    listed = () if isinstance(settings.features, int) else settings.features
    for name in settings.categorical.keys() - set(listed):
        for meant in difflib.get_close_matches(name, listed, n=1, cutoff=0.8):
            raise ValueError(
                f"`categorical` has {name!r}; did you mean {meant!r}? "
                "If not, list it in `features` too"
            )
