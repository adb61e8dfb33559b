"""The values of a stream's `key_format`: from a Kafka key to the text that names a model."""

from abc import ABC, abstractmethod
from typing import ClassVar, final

from processor.codecs.schemas import Schemas
from processor.refusals import MAX_KEY_BYTES, Reason, RefusalError
from producers.records import Headers


class KeyFormat(ABC):
    schema_type: ClassVar[str | None] = None
    """The registry's word for its schemas, if it has any."""

    def __init__(self, schemas: Schemas) -> None:
        self.schemas = schemas

    def text(self, key: bytes | None, headers: Headers = ()) -> str:
        """The key as it is reported, or a `RefusalError`."""
        if not key:
            raise _invalid("this stream is keyed, and the record has no key")
        if len(key) > MAX_KEY_BYTES:
            raise _invalid(f"the key is longer than {MAX_KEY_BYTES:,} bytes")
        return self._read(key, headers)

    @abstractmethod
    def _read(self, key: bytes, headers: Headers) -> str: ...


@final
class String(KeyFormat):
    def _read(self, key: bytes, headers: Headers) -> str:
        try:
            return key.decode()
        except UnicodeDecodeError:
            raise _invalid("the key is not UTF-8 text") from None


def _invalid(detail: str) -> RefusalError:
    return RefusalError(Reason.INVALID_KEY, detail)


KEY_FORMATS: dict[str, type[KeyFormat]] = {
    "string": String,
}
