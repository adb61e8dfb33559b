"""Protobuf from a schema registry, by way of the protobuf library."""

from collections.abc import Collection, Sequence
from typing import Any, final

from processor.codecs.registered import Defaults, Reader, Registered, Route, Writer
from processor.codecs.schemas import Schema


@final
class Protobuf(Registered):
    schema_type = "PROTOBUF"
    modules = ("google.protobuf", "google.type")

    @staticmethod
    def reader(schema: Schema) -> Reader:
        from processor.codecs.protobuf.reading import ProtobufReader

        return ProtobufReader(schema).read

    @staticmethod
    def finder(schema: Schema, routes: Sequence[Route]) -> Defaults:
        from processor.codecs.protobuf.defaults import ProtobufDefaults

        return ProtobufDefaults(schema, routes).find

    @staticmethod
    def writer(schema: Schema, spare: Collection[str] = ()) -> Writer:
        from processor.codecs.protobuf.writing import ProtobufWriter

        return ProtobufWriter(schema, spare).write

    @staticmethod
    def schema_for(example: Any) -> Schema:
        from processor.codecs.protobuf.writing import schema_for

        return schema_for(example)
