"""From Protobuf's bytes to plain values, within bounds.

Protobuf leaves out what is at its default. Where a field cannot tell "unset" from zero, as a plain
number of proto3 cannot, it arrives as that zero. Where it can, unset is null.
"""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, final

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass

from processor.codecs import meanings
from processor.codecs.meanings import Allowance, Ticks
from processor.codecs.protobuf import files
from processor.codecs.schemas import Schema
from processor.refusals import MAX_DEPTH, Reason, RefusalError
from producers.values import spelling

Meaning = Callable[[Any], Any]

NANOSECONDS = Ticks("instant", 10**9)
WRAPPERS = {
    f"google.protobuf.{kind}Value"
    for kind in ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
}
_MOST_SLOTS = 2**24  # about 256 MB


def _timestamp(time: Any) -> str | int:
    text = NANOSECONDS.text(time.seconds * 10**9 + time.nanos)
    return text if isinstance(text, str) else time.seconds


_WELL_KNOWN: dict[str, Meaning] = {
    "google.protobuf.Timestamp": _timestamp,
    "google.protobuf.Duration": lambda span: span.seconds + span.nanos / 1e9,
    "google.type.Date": lambda day: f"{day.year:04}-{day.month:02}-{day.day:02}",
    "google.type.TimeOfDay": lambda at: f"{at.hours:02}:{at.minutes:02}:{at.seconds:02}",
    "confluent.type.Decimal": lambda number: meanings.decimal(number.value, number.scale),
}
# Each of these stands for the one field of it that is set.
_HOLDERS = WRAPPERS | {
    "google.protobuf.Struct",
    "google.protobuf.Value",
    "google.protobuf.ListValue",
    "google.type.Decimal",
}
_SCALARS: dict[int, Meaning] = {
    Field.TYPE_DOUBLE: meanings.double,
    Field.TYPE_FLOAT: meanings.single,
    Field.TYPE_BYTES: meanings.binary,
    # proto2 does not check its strings, and gives bytes for a bad one.
    Field.TYPE_STRING: lambda text: text if type(text) is str else text.decode(),
}


@final
class ProtobufReader:
    def __init__(self, schema: Schema) -> None:
        self._file, self._pool = files.load(schema)
        self._allowance = Allowance()
        self._root = lru_cache(256)(self._find_root)
        self._message = cache(self._plan)

    def read(self, body: bytes) -> Any:
        indexes, body = split_indexes(body)
        parse, meaning, widths, widest = self._root(indexes)
        if len(body) * widest > _MOST_SLOTS:
            _refuse_if_vast(body, widths)
        self._allowance.renew(len(body))
        return meaning(parse(body))

    def _find_root(self, indexes: tuple[int, ...]) -> tuple[Any, Meaning, dict[int, int], int]:
        root = files.message_type(self._file, self._pool, indexes)
        widths = _widths_by_tag(root)
        widest = max(widths.values(), default=0)
        return GetMessageClass(root).FromString, self._message(root), widths, widest

    def _plan(self, kind: Any) -> Meaning:
        if kind.full_name in _WELL_KNOWN:
            return _WELL_KNOWN[kind.full_name]
        plan = {field: (field.name, self._field(field)) for field in kind.fields}
        unset = {field.name: self._unset(field) for field in kind.fields}
        spend, width = self._allowance.spend, 1 + len(plan)

        def fields_of(message: Any) -> dict[str, Any]:
            spend(width, 1)
            values = unset.copy()
            for field, value in message.ListFields():
                if step := plan.get(field):  # An extension has none.
                    name, meaning = step
                    values[name] = meaning(value) if meaning else value
            spend(0, -1)
            return values

        def content(message: Any) -> Any:
            return next((value for value in fields_of(message).values() if value is not None), None)

        return content if kind.full_name in _HOLDERS else fields_of

    def _field(self, field: Any) -> Meaning | None:
        if not field.is_repeated:
            return self._item(field)
        if is_map(field):
            return partial(self._map, self._item(field.message_type.fields_by_name["value"]))
        return partial(self._list, self._item(field))

    def _item(self, field: Any) -> Meaning | None:
        if kind := field.message_type:
            return lambda message: self._message(kind)(message)  # Late, as a type may hold itself.
        return _scalar(field)

    def _unset(self, field: Any) -> Any:
        if field.is_repeated:
            return {} if is_map(field) else []
        return None if field.has_presence and not field.has_default_value else default_of(field)

    def _list(self, meaning: Meaning | None, items: Any) -> list[Any]:
        self._allowance.spend(len(items), 1)
        values = list(map(meaning, items) if meaning else items)
        self._allowance.spend(0, -1)
        return values

    def _map(self, meaning: Meaning | None, entries: Any) -> dict[str, Any]:
        keys = sorted(entries)  # The library's own order differs from run to run.
        values = self._list(meaning, [entries[key] for key in keys])
        return dict(zip(map(spelling, keys), values, strict=True))


def _scalar(field: Any) -> Meaning | None:
    if not field.enum_type:
        return _SCALARS.get(field.type)
    if field.enum_type.full_name == "google.protobuf.NullValue":
        return lambda _: None
    names = {value.number: value.name for value in reversed(field.enum_type.values)}
    return lambda number: names.get(number, number)


def default_of(field: Any) -> Any:
    meaning = _scalar(field)
    return meaning(field.default_value) if meaning else field.default_value


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def split_indexes(body: bytes) -> tuple[tuple[int, ...], bytes]:
    """They are zigzag varints, after one that counts them."""
    if body[:1] == b"\0":
        return (0,), body[1:]
    numbers, number, shift = list[int](), 0, 0
    for end, byte in enumerate(body[:MAX_DEPTH], 1):
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            numbers.append(number >> 1 ^ -(number & 1))
            number = shift = 0
            if len(numbers) == 1 + numbers[0]:
                return tuple(numbers[1:]) or (0,), body[end:]
    raise ValueError("they do not start with message indexes")


def _widths_by_tag(root: Any) -> dict[int, int]:
    """For each byte with which an inner message can start, the most fields that it can have."""
    widths, seen, due = dict[int, int](), {root}, [root]
    while due:
        kind = due.pop()
        for field in (*kind.fields, *kind.file.pool.FindAllExtensions(kind)):
            if inner := field.message_type:
                tag = field.number << 3 | (3 if field.type == Field.TYPE_GROUP else 2)
                # A map's entry gets a value even if it has none.
                whole = (inner.fields[1].message_type or inner) if is_map(field) else inner
                for byte in (tag & 0x7F, tag & 0x7F | 0x80):  # A varint may be padded.
                    widths[byte] = max(widths.get(byte, 0), 2 + len(whole.fields))
                if inner not in seen:
                    seen.add(inner)
                    due.append(inner)
    return widths


def _refuse_if_vast(body: bytes, widths: dict[int, int]) -> None:
    """Two bytes make the parser set aside room for every field of a message, before any count."""
    if sum(body.count(byte) * width for byte, width in widths.items()) > _MOST_SLOTS:
        detail = f"the messages inside it may have over {_MOST_SLOTS:,} fields, which is the limit"
        raise RefusalError(Reason.TOO_LARGE, detail)
