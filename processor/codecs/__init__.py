"""The values of a stream's `format`. See `processor.parts.Codec`."""

from processor.codecs.json import Json
from processor.parts import Codec

CODECS: dict[str, type[Codec]] = {
    "json": Json,
}
