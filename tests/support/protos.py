"""Protobuf message classes from a compact description, with no compiler."""

from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    duration_pb2,
    message_factory,
    struct_pb2,
    timestamp_pb2,
    wrappers_pb2,
)
from google.type import date_pb2

Field = descriptor_pb2.FieldDescriptorProto
KNOWN = (timestamp_pb2, duration_pb2, wrappers_pb2, struct_pb2, date_pb2, decimal_pb2)


def message(name, /, *nested, **fields):
    """A field is as in a `.proto` file: "double", "optional int64", "map string Item"."""
    built = descriptor_pb2.DescriptorProto(name=name, nested_type=nested)
    for number, (field_name, words) in enumerate(fields.items(), 1):
        *before, kind = words.split()
        field = built.field.add(name=field_name, number=number, label=Field.LABEL_OPTIONAL)
        if before == ["optional"]:
            field.proto3_optional, field.oneof_index = True, len(built.oneof_decl)
            built.oneof_decl.add(name=f"_{field_name}")
        elif before:
            field.label = Field.LABEL_REPEATED
        if before[:1] == ["map"]:
            entry = message(f"{field_name.title()}Entry", key=before[1], value=kind)
            entry.options.map_entry, kind = True, entry.name
            built.nested_type.append(entry)
        if kind.islower():
            field.type = Field.Type.Value(f"TYPE_{kind.upper()}")
        else:
            field.type_name = kind
    return built


def enum(name, *symbols):
    return {"name": name, "value": [{"name": s, "number": n} for n, s in enumerate(symbols)]}


def file(*messages, name="shop.proto", imports=(), enums=(), syntax="proto3"):
    return descriptor_pb2.FileDescriptorProto(
        name=name,
        package="shop",
        syntax=syntax,
        dependency=[*imports, *(module.DESCRIPTOR.name for module in KNOWN)],
        message_type=messages,
        enum_type=enums,
    )


def compiled(name, *files):
    pool = descriptor_pool.DescriptorPool()
    for module in KNOWN:
        pool.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    for each in files:
        pool.Add(each)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))
