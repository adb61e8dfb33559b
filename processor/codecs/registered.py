"""What the formats of a schema registry share.

Each record is read with the schema that it was written with, so schemas may evolve mid-topic: a
field that comes or goes is simply present or absent. A format's library is imported when its first
schema is, so that settings and stored models open without it.
"""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Literal

import orjson

from processor import keys
from processor.codecs.schemas import VALUE_HEADER, Schema, unframed
from processor.parts import Codec
from processor.refusals import Reason, RefusalError
from producers.records import Headers
from producers.values import fold

Reader = Callable[[bytes], Any]
Writer = Callable[[Any], bytes]
Route = tuple[str, ...]  # the names that lead to a field, through any arrays
Defaults = Callable[[bytes], Mapping[Route, Any]]

_FORMATS = {"AVRO": "avro", "PROTOBUF": "protobuf", "JSON": "json_schema"}
_READERS_KEPT = 256


class FormatKeys(keys.Keys):
    """JSON takes them too, so that a table can be tried under the settings of its topic."""

    unset_label: Literal["learn", "missing"] | None = None
    """Where Protobuf or Avro gives an unset label a default, whether to `"learn"` that value or
    take it as `"missing"`."""


class Registered(Codec):
    Keys = FormatKeys
    schema_type: ClassVar[str]
    """The registry's word for its schemas."""
    modules: ClassVar[tuple[str, ...]] = ()
    """Those that it needs of the optional extra that has the format's name."""

    def __init__(self, schemas: Mapping[Any, Schema], header: str = VALUE_HEADER) -> None:
        super().__init__(schemas)
        self._header = header
        self._reader_or_fault = lru_cache(_READERS_KEPT)(self._compile)
        self._finder = lru_cache(_READERS_KEPT)(self.finder)

    @staticmethod
    @abstractmethod
    def reader(schema: Schema) -> Reader:
        """From what follows a frame to plain values. Either step may raise anything."""

    @staticmethod
    def finder(schema: Schema, routes: Sequence[Route]) -> Defaults:
        """From what follows a frame to its `defaults`."""
        return lambda _: {}

    @staticmethod
    @abstractmethod
    def writer(schema: Schema, spare: Collection[str] = ()) -> Writer:
        """The reverse, which raises `MisfitError`. A `spare` field may have no place."""

    @staticmethod
    @abstractmethod
    def schema_for(example: Any) -> Schema:
        """One for messages of this shape, in which any field may be null."""

    def decode(self, value: bytes, headers: Headers = ()) -> Any:
        schema_id, body = unframed(value, headers, self._header)
        if schema_id is None:
            hint = '; it is plain JSON, which `format = "json"` reads' * _is_json(value)
            raise RefusalError(Reason.INVALID_ENCODING, f"the record names no schema{hint}")
        if (schema := self.schemas.get(schema_id)) is None:
            raise RefusalError(Reason.UNKNOWN_SCHEMA, f"the registry has no schema {schema_id}")
        read = self._reader_or_fault(schema)
        if isinstance(read, tuple):
            raise RefusalError(read[0], f"schema {schema_id} {read[1]}")
        try:
            return read(body)
        except RefusalError:
            raise
        except Exception as error:  # On damaged bytes the libraries raise a dozen kinds.
            detail = f"the bytes do not fit schema {schema_id}: {_brief(error)}"
            raise RefusalError(Reason.INVALID_ENCODING, detail) from None

    def defaults(
        self, value: bytes, headers: Headers, routes: tuple[Route, ...]
    ) -> Mapping[Route, Any]:
        """Of a record that decodes: for each field that may just have been left unset, the value
        that it would then have. That is None where the record shows it to be unset.
        """
        schema_id, body = unframed(value, headers, self._header)
        try:
            return self._finder(self.schemas[schema_id], routes)(body)
        except Exception as error:  # Reading passes over parts of a schema, which may be anything.
            detail = f"schema {schema_id} cannot be used: {_brief(error)}"
            raise RefusalError(Reason.INVALID_SCHEMA, detail) from None

    def _compile(self, schema: Schema) -> Reader | tuple[Reason, str]:
        """A fault is returned, and so cached: a bad schema costs its time once."""
        if schema.fault:
            return schema.fault
        if schema.type != self.schema_type:
            other = _FORMATS.get(schema.type)
            hint = f', which `format = "{other}"` reads' if other else ""
            return Reason.INVALID_ENCODING, f"is of type {schema.type:.20}{hint}"
        try:
            return self.reader(schema)
        except ImportError:
            raise  # No fault of the record's.
        except RefusalError as refusal:
            return refusal.reason, f"cannot be used: {refusal}"
        except Exception as error:
            return Reason.INVALID_SCHEMA, f"cannot be used: {_brief(error)}"


def named(fields: Mapping[str, Any], name: str) -> Any:
    """The field that a stream finds under this name, in any spelling, or None."""
    alike = (fields[each] for each in fields if fold(each) == fold(name))
    return fields[name] if name in fields else next(alike, None)


def _is_json(value: bytes) -> bool:
    try:
        orjson.loads(value)
    except orjson.JSONDecodeError:
        return False
    return True


def _brief(error: Exception) -> str:
    words = "they end too soon" if isinstance(error, EOFError) else str(error)[:200]
    return words.encode(errors="replace").decode() or type(error).__name__
