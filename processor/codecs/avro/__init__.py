"""Avro from a schema registry, by way of fastavro."""

from collections.abc import Collection, Sequence
from typing import Any, final

from processor.codecs.registered import Defaults, Reader, Registered, Route, Writer
from processor.codecs.schemas import Schema


@final
class Avro(Registered):
    schema_type = "AVRO"
    modules = ("fastavro",)

    @staticmethod
    def reader(schema: Schema) -> Reader:
        from processor.codecs.avro.reading import AvroReader

        return AvroReader(schema).read

    @staticmethod
    def finder(schema: Schema, routes: Sequence[Route]) -> Defaults:
        from processor.codecs.avro.defaults import AvroDefaults

        return AvroDefaults(schema, routes).find

    @staticmethod
    def writer(schema: Schema, spare: Collection[str] = ()) -> Writer:
        from processor.codecs.avro.writing import AvroWriter

        return AvroWriter(schema, spare).write

    @staticmethod
    def schema_for(example: Any) -> Schema:
        from processor.codecs.avro.writing import schema_for

        return schema_for(example)
