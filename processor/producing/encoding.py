"""From the messages of `driftline produce` to the bytes that a stream's topic holds.

A topic's subjects are `TOPIC-value` and `TOPIC-key`, as for Confluent's serializers. Where one
exists, the rows are fitted to its latest schema and no version is added, since others depend on it.
Only where there is none is a schema made, and it is registered once every row is known to fit.
"""

import base64
import zlib
from collections.abc import Collection, Iterator
from typing import Any, final

from processor.codecs import fitting
from processor.codecs.keys import KEY_FORMATS, WholeNumber
from processor.codecs.registered import Registered
from processor.codecs.schemas import framed
from processor.producing.feeding import Feed
from processor.producing.lines import BINARY, LABEL
from processor.settings import Settings
from processor.topics.registry import registered
from processor.topics.registry_api import RegistryApi
from producers import DriftlineError
from producers.messages import encode


@final
class _Subject:
    """The schema that a topic's keys or values are written with."""

    def __init__(
        self,
        api: RegistryApi,
        name: str,
        codec: type[Registered],
        example: Any,
        spare: Collection[str],
    ) -> None:
        self.name, self._api = name, api
        latest = api.latest(name, [codec.schema_type])
        self._id = latest[0] if latest else None
        self._schema = latest[1] if latest else codec.schema_for(example)
        if self._schema.type != codec.schema_type:
            found = f"{self._schema.type:.20}, not {codec.schema_type}"
            raise DriftlineError(
                f"the subject {name!r} is of type {found}; see the stream's format"
            )
        try:
            self.body = codec.writer(self._schema, spare)
        except Exception as error:  # Each library has several kinds.
            raise DriftlineError(f"the schema of {name!r} cannot be used: {error}") from None

    def settle(self, other_name: str | None) -> str:
        """Registers its schema if that is new, and says what it has done."""
        if self._id is not None:
            return f"writing with schema {self._id}, the latest of the subject {self.name!r}"
        name = self.name
        if other_name:  # One for each schema, so that none has to suit an earlier one.
            name = f"{other_name}.{zlib.crc32(self._schema.text.encode()):08x}"
        self._id = self._api.register(name, self._schema)
        return f"writing with schema {self._id}, now registered under the subject {name!r}"

    def write(self, message: Any) -> bytes:
        return framed(self._id or 0, self.body(message))


@final
class Encoder:
    def __init__(self, settings: Settings, feed: Feed, topic: str, key_format: str) -> None:
        self._settings, self._feed, self._topic = settings, feed, topic
        self._key_format = KEY_FORMATS[key_format]
        self._values = self._subject("format", feed.format, feed.example(), feed.spare)
        self._keys = self._subject("key_format", key_format, "") if feed.has_keys else None

    def prepare(self, batch_size: int, as_lines: bool) -> Iterator[str]:
        """Tries every row, registers what is new, and yields notes.

        Lines go to no topic, so their schema does not take the topic's subject.
        """
        if self._values and (self._feed.positional or batch_size > 1):
            raise DriftlineError(
                f'format = "{self._feed.format}" is sent an event at a time; '
                "drop --positional and --batch-size"
            )
        if self._values or self._key_format is not KEY_FORMATS["string"]:
            self._try_every_row()
        for subject in filter(None, (self._keys, self._values)):
            yield subject.settle(f"{self._settings.name}.replay" if as_lines else None)

    def records(self, batch_size: int) -> Iterator[tuple[bytes | None, bytes]]:
        for key, message in self._feed.messages(batch_size):
            yield None if key is None else self._key(key), self._value(message)

    def lines(self, batch_size: int) -> Iterator[tuple[str | None, bytes]]:
        """The keys and values of lines for `driftline replay`."""
        mark = LABEL if self._feed.is_for_label_topic else b""
        for key, message in self._feed.messages(batch_size):
            if key is not None and self._keys:
                key = _as_text(self._key(key)).decode()
            elif key is not None and issubclass(self._key_format, WholeNumber):
                key = str(int.from_bytes(self._key(key), signed=True))
            value = self._value(message)
            yield key, mark + (_as_text(value) if self._values else value)

    def _subject(
        self, key: str, name: str, example: Any, spare: Collection[str] = ()
    ) -> _Subject | None:
        if (codec := registered(self._settings, key, name)) is None:
            return None
        subject = f"{self._topic}-{'key' if key == 'key_format' else 'value'}"
        return _Subject(RegistryApi(self._settings.schema_registry), subject, codec, example, spare)

    def _try_every_row(self) -> None:
        for row, (key, message) in enumerate(self._feed.messages(1), 1):
            place = f"{self._feed.table.path}: row {row:,} does not fit"
            try:
                if key is not None:
                    self._key(key)
            except fitting.MisfitError as misfit:
                problem = f"the key {misfit.problem}"
                raise DriftlineError(f"{place} the `key_format`: {problem}") from None
            if self._values:
                try:
                    self._values.body(message)
                except fitting.MisfitError as misfit:
                    raise DriftlineError(f"{place} {self._values.name!r}: {misfit}") from None

    def _key(self, key: str) -> bytes:
        if self._keys:
            return self._keys.write(fitting.Key(key))
        if issubclass(self._key_format, WholeNumber):
            size = self._key_format.size
            return fitting.whole(key, 8 * size).to_bytes(size, signed=True)
        return key.encode()

    def _value(self, message: Any) -> bytes:
        return self._values.write(message) if self._values else encode(message)


def _as_text(data: bytes) -> bytes:
    return BINARY + base64.b64encode(data)
