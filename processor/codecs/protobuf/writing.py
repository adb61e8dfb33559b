"""From a table's values to Protobuf, as the first message of a subject's schema or of a new one."""

import base64
from collections.abc import Collection
from datetime import date
from typing import Any, final

from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from processor.codecs import fitting, meanings
from processor.codecs.fitting import MisfitError, no_such
from processor.codecs.protobuf import files, reading
from processor.codecs.schemas import Schema

_FIRST_MESSAGE = b"\0"


def schema_for(example: Any) -> Schema:
    """In proto2, where every field can be unset."""
    file = FileDescriptorProto(name="driftline.proto", package="driftline")
    _declare(file, example if isinstance(example, dict) else {"value": example})
    return Schema("PROTOBUF", meanings.binary(file.SerializeToString()))


def _declare(file: FileDescriptorProto, example: dict[str, Any]) -> DescriptorProto:
    message = file.message_type.add(name=f"Event{len(file.message_type) or ''}")
    for number, (name, value) in enumerate(example.items(), 1):
        field = message.field.add(name=fitting.legal_name(name), number=number)
        field.label = field.LABEL_OPTIONAL
        if isinstance(value, list):
            field.label, value = field.LABEL_REPEATED, next(v for v in value if v is not None)
        if isinstance(value, dict):
            field.type = field.TYPE_MESSAGE
            field.type_name = f".{file.package}.{_declare(file, value).name}"
        else:
            field.type = field.TYPE_STRING if isinstance(value, str) else field.TYPE_DOUBLE
    return message


@final
class ProtobufWriter:
    def __init__(self, schema: Schema, spare: Collection[str]) -> None:
        self._root, self._spare = files.message_type(*files.load(schema), (0,)), spare

    def write(self, message: Any) -> bytes:
        built = self._message(message, self._root)
        for path in built.FindInitializationErrors():
            raise MisfitError("is missing, and the schema requires it", (path,))
        return _FIRST_MESSAGE + built.SerializeToString()

    def _message(self, value: Any, kind: Any) -> Any:
        if not isinstance(value, dict):
            value = _well_known(value, kind.full_name)
        fields = {}
        for name, item in fitting.by_field(value, kind.fields_by_name, self._spare).items():
            try:
                fields[name] = self._field(item, kind.fields_by_name[name])
            except MisfitError as misfit:
                raise misfit.under(name) from None
        try:
            return GetMessageClass(kind)(**fields)
        except (ValueError, TypeError) as error:
            raise MisfitError(f"does not fit {kind.full_name}: {error}") from None

    def _field(self, value: Any, field: Any) -> Any:
        if fitting.is_empty(value):
            if field.is_repeated or (field.has_presence and not field.has_default_value):
                return None
            raise MisfitError("is missing and not `optional`, so it would be read as its default")
        if reading.is_map(field) and isinstance(value, dict):
            keys, items = field.message_type.fields
            filled = {key: item for key, item in value.items() if item is not None}
            return {self._item(key, keys): self._item(item, items) for key, item in filled.items()}
        if not field.is_repeated:
            return self._item(value, field)
        if not isinstance(value, list):
            raise no_such(value, "a repeated field")
        return [self._item(item, field) for item in _without_last_gaps(value)]

    def _item(self, value: Any, field: Any) -> Any:
        if field.message_type:
            return self._message({} if value is None else value, field.message_type)
        if field.enum_type:
            if fitting.text(value) not in field.enum_type.values_by_name:
                raise no_such(value, f"the enum {field.enum_type.full_name}")
            return fitting.text(value)
        if field.type == Field.TYPE_BYTES:
            return value if isinstance(value, bytes) else _from_base64(value)
        if field.type == Field.TYPE_STRING:
            return fitting.text(value)
        if field.type == Field.TYPE_BOOL:
            return fitting.boolean(value)
        is_float = field.type in (Field.TYPE_DOUBLE, Field.TYPE_FLOAT)
        # The library checks each integer's own range.
        bits = 65 if field.cpp_type == Field.CPPTYPE_UINT64 else 64
        return fitting.number(value) if is_float else fitting.whole(value, bits)


def _well_known(value: Any, name: str) -> Any:
    """The fields of a type that is read as one value."""
    try:
        if name == "google.protobuf.Timestamp":
            seconds, nanos = divmod(reading.NANOSECONDS.count(value), 10**9)
            return {"seconds": seconds, "nanos": nanos}
        if name == "google.protobuf.Duration":
            seconds, nanos = divmod(abs(total := round(fitting.number(value) * 1e9)), 10**9)
            sign = -1 if total < 0 else 1
            return {"seconds": sign * seconds, "nanos": sign * nanos}
        if name == "google.type.Date":
            day = date.fromisoformat(value.removesuffix("T00:00:00"))
            return {"year": day.year, "month": day.month, "day": day.day}
    except (ValueError, TypeError, AttributeError):
        raise no_such(value, f"the type {name}") from None
    if name == "confluent.type.Decimal":
        return dict(zip(("value", "scale"), fitting.decimal(value), strict=True))
    return {"value": value} if name in (*reading.WRAPPERS, "google.type.Decimal") else value


def _without_last_gaps(items: list[Any]) -> list[Any]:
    filled = [at for at, item in enumerate(items, 1) if not fitting.is_empty(item)]
    return items[: max(filled, default=0)]


def _from_base64(value: Any) -> bytes:
    try:
        return base64.b64decode(fitting.text(value), validate=True)
    except ValueError:
        raise no_such(value, "bytes, which are given in base64") from None
