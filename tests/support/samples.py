"""A message with every type, in each registry format, and the plain values that it means."""

import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

from tests.support import protos


def record(name, /, **fields):
    fields = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def debezium(kind, name):
    return {"type": kind, "connect.name": f"io.debezium.time.{name}"}


NOON = datetime(2025, 3, 1, 12, 0, 0, 250_000)
ID = "123e4567-e89b-12d3-a456-426614174000"
_MONEY = logical("bytes", "decimal", precision=30, scale=2)
_VARIABLE = record("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes")

# Each field's type, what is written, and what that means.
AVRO = {
    "nothing": (["null", "double"], None, None),
    "either": (["null", "string", "long"], 7, 7),
    "flag": ("boolean", True, True),
    "big": ("long", 2**63 - 1, 2**63 - 1),
    "single": ("float", 0.1, 0.1),
    "nan": ("double", math.nan, None),
    "infinite": ("float", -math.inf, "-Infinity"),
    "extremes": ({"type": "array", "items": "double"}, [math.inf, -0.5], ["Infinity", -0.5]),
    "region": ({"type": "enum", "name": "Region", "symbols": ["N", "S"]}, "S", "S"),
    "blob": ("bytes", b"\xff\0", "/wA="),
    "price": (["null", _MONEY], Decimal("-12.34"), -12.34),
    "serial": (_MONEY, Decimal("9007199254740993.00"), 9007199254740993),
    "vast": (_MONEY, Decimal(10**25 + 1), str(10**25 + 1)),
    "fee": (
        logical("fixed", "decimal", name="Fee", size=4, precision=8, scale=3),
        Decimal("1.5"),
        1.5,
    ),
    "numeric": (["null", _VARIABLE], {"scale": 1, "value": b"\x01\x01"}, 25.7),
    "again": (_VARIABLE["name"], {"scale": 0, "value": b"\xff"}, -1),
    "uuid": (logical("string", "uuid"), UUID(ID), ID),
    "packed": (logical("fixed", "uuid", name="Id", size=16), UUID(ID).bytes, ID),
    "at": (logical("long", "timestamp-millis"), NOON.replace(tzinfo=UTC), f"{NOON.isoformat()}Z"),
    "local": (logical("long", "local-timestamp-micros"), NOON, NOON.isoformat()),
    "nanos": (logical("long", "timestamp-nanos"), -(10**9), "1969-12-31T23:59:59Z"),
    "day": (logical("int", "date"), date(2025, 3, 1), "2025-03-01"),
    "opens": (logical("int", "time-millis"), time(8, 30), "08:30:00"),
    "row_day": (debezium("int", "Date"), 1, "1970-01-02"),
    "row_at": (["null", debezium("long", "MicroTimestamp")], 10**6, "1970-01-01T00:00:01"),
    "never": (debezium("long", "Timestamp"), 2**63 - 1, 2**63 - 1),
    "tags": ({"type": "map", "values": "float"}, {"a": 0.3}, {"a": 0.3}),
    "items": ({"type": "array", "items": record("Item", n="int")}, [{"n": 1}], [{"n": 1}]),
}
AVRO_SCHEMA = record("Order", **{name: kind for name, (kind, _, _) in AVRO.items()})

UNSET = object()
PROTOBUF = {
    "zero": ("double", 0.0, 0.0),
    "empty": ("string", "", ""),
    "unset": ("optional double", UNSET, None),
    "set_to_zero": ("optional int32", 0, 0),
    "big": ("uint64", 2**64 - 1, 2**64 - 1),
    "single": ("float", 0.1, 0.1),
    "nan": ("double", math.nan, None),
    "infinite": ("double", math.inf, "Infinity"),
    "region": ("Region", "SOUTH", "SOUTH"),
    "first": ("Region", UNSET, "NORTH"),
    "newer": ("Region", 9, 9),
    "blob": ("bytes", b"\xff\0", "/wA="),
    "at": (
        "google.protobuf.Timestamp",
        {"seconds": 1, "nanos": 10**8},
        "1970-01-01T00:00:01.100000Z",
    ),
    "no_time": ("google.protobuf.Timestamp", UNSET, None),
    "took": ("google.protobuf.Duration", {"seconds": -1, "nanos": -5 * 10**8}, -1.5),
    "wrapped": ("google.protobuf.DoubleValue", {"value": 0}, 0.0),
    "extra": (
        "google.protobuf.Struct",
        {"a": [1.5, None, {"b": False}]},
        {"a": [1.5, None, {"b": False}]},
    ),
    "day": ("google.type.Date", {"year": 2025, "month": 3, "day": 1}, "2025-03-01"),
    "price": ("confluent.type.Decimal", {"value": b"\xfb\x2e", "scale": 2}, -12.34),
    "counts": ("map int32 Item", {2: {"n": 1}}, {"2": {"n": 1}}),
    "items": ("repeated Item", [{"n": 3}, {}], [{"n": 3}, {"n": 0}]),
    "none": ("repeated float", [], []),
}
_COMMON = protos.file(
    protos.message("Item", n="int32"),
    name="shop/common.proto",
    enums=[protos.enum("Region", "NORTH", "SOUTH")],
)
_ORDER = protos.message("Order", **{name: kind for name, (kind, _, _) in PROTOBUF.items()})
Order = protos.compiled("Order", _COMMON, protos.file(_ORDER, imports=[_COMMON.name]))


def written(fields):
    return {name: value for name, (_, value, _) in fields.items() if value is not UNSET}


def meant(fields):
    return {name: value for name, (_, _, value) in fields.items()}


def sample(registry, name, **options):
    """The bytes from Confluent's serializer, and what they mean."""
    if name == "avro":
        return registry.avro("t", AVRO_SCHEMA, **options)(written(AVRO)), meant(AVRO)
    if name == "protobuf":
        return registry.protobuf("t", Order, **options)(Order(**written(PROTOBUF))), meant(PROTOBUF)
    write = registry.json_schema(
        "t", {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order"}, **options
    )
    return write(meant(AVRO)), meant(AVRO)
