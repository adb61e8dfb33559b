"""What a schema registry has answered, for codecs that do no I/O.

`processor.runtime.registry` fills a `Schemas` before the engine sees the records that need them. An
id that is absent at that point is one that the registry does not know.
"""

from dataclasses import dataclass
from typing import final
from uuid import UUID

SchemaId = int | UUID


@dataclass(frozen=True, eq=False)
class Schema:
    """A registered schema, with the text of all that it refers to."""

    type: str
    """The registry's word: `AVRO`, `PROTOBUF` or `JSON`."""
    text: str
    references: tuple[tuple[str, str], ...] = ()
    """Each one's name and text, after those that it refers to itself."""
    excess: str | None = None
    """The limit that it is past, if any. It then has no text."""


@final
class Schemas(dict[SchemaId, Schema]):
    """The schemas at hand, by id."""
