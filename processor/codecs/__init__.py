"""The values of a stream's `format`. See `processor.parts.Codec`."""

from processor.codecs.avro import Avro
from processor.codecs.json import Json, JsonSchema
from processor.codecs.protobuf import Protobuf
from processor.parts import Codec

CODECS: dict[str, type[Codec]] = {
    "json": Json,
    "avro": Avro,
    "protobuf": Protobuf,
    "json_schema": JsonSchema,
}
