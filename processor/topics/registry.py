"""Fetching the schemas that records need, before the engine sees those records.

A schema never changes for its id, so it is fetched once and kept. That an id is unknown holds only
for the records at hand, since the next schema to be registered may get it. Nothing is kept of such
ids, however many there are.

The requests run on a thread. A registry that hangs, or whose name does not resolve, then costs the
caller a bounded wait, and one that is merely slow is still heard out.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import Future
from importlib import import_module
from threading import Thread
from typing import final

from processor.codecs import CODECS
from processor.codecs.registered import Registered
from processor.codecs.schemas import KEY_HEADER, VALUE_HEADER, Schema, SchemaId, Schemas, unframed
from processor.settings import Settings
from processor.topics.registry_api import RegistryApi
from producers.errors import DriftlineError
from producers.records import Record


@final
class Registry:
    """Make one at start-up: it refuses a registry format that has no `url` or no library."""

    # Past this much text, schemas go that no record has named for so long. A record that was polled
    # may wait for its turn, and its schema must outlast that.
    most_bytes, idle_seconds = 32 * 2**20, 3600.0

    def __init__(self, settings: Settings) -> None:
        self.schemas = Schemas()
        self._types = set[str]()
        self._framed: dict[str, set[str]] = defaultdict(set)  # by topic: its keys, values or both
        for name, stream in settings.streams.items():
            uses = [("format", stream.format, stream.topic)]
            if stream.label_topic:
                uses += [("label_format", stream.label_format or stream.format, stream.label_topic)]
            if stream.uses_kafka_key:
                uses += [("key_format", stream.key_format, topic) for _, _, topic in uses]
            for key, its_format, topic in uses:
                if codec := registered(settings, f"streams.{name}: {key}", its_format):
                    self._types.add(codec.schema_type)
                    self._framed[topic].add(KEY_HEADER if key == "key_format" else VALUE_HEADER)
        self._api = RegistryApi(settings.schema_registry) if self._types else None
        self._named_at: dict[SchemaId, float] = {}
        self._unknown = set[SchemaId]()  # since the last call that returned
        self._asked: tuple[SchemaId, Future[Schema | None]] | None = None

    def fetch_for(self, records: Iterable[Record], patience: float | None = 2.0) -> None:
        """Raises `RegistryUnavailableError` within `patience` seconds; call again to go on.

        With None it waits for as long as the registry keeps answering.
        """
        if not self._api:
            return
        ids, now = self._ids(records), time.monotonic()
        self._named_at.update(dict.fromkeys(filter(self.schemas.__contains__, ids), now))
        had = len(self.schemas)
        for schema_id in ids:
            while schema_id not in self.schemas and schema_id not in self._unknown:
                self._fetch(self._api, schema_id, None if patience is None else now + patience)
        self._unknown.clear()
        if len(self.schemas) > had:
            self._trim(now)

    def _ids(self, records: Iterable[Record]) -> dict[SchemaId, None]:
        ids: dict[SchemaId | None, None] = {}
        for record in records:
            for header in self._framed.get(record.topic, ()):
                data = record.key if header == KEY_HEADER else record.value
                if data is not None:
                    ids[unframed(data[:17], record.headers, header)[0]] = None
        return {each: None for each in ids if each is not None}

    def _fetch(self, api: RegistryApi, wanted: SchemaId, deadline: float | None) -> None:
        """One request at a time: an earlier one that is still out comes first."""
        if self._asked is None:
            self._asked = wanted, Future()
            Thread(target=self._ask, args=(api, *self._asked), daemon=True).start()
        schema_id, answer = self._asked
        try:
            answer.exception(None if deadline is None else max(0, deadline - time.monotonic()))
        except TimeoutError:
            raise api.unanswered() from None
        self._asked = None
        if schema := answer.result():
            self.schemas[schema_id], self._named_at[schema_id] = schema, time.monotonic()
        else:
            self._unknown.add(schema_id)

    def _ask(self, api: RegistryApi, schema_id: SchemaId, answer: Future[Schema | None]) -> None:
        try:
            answer.set_result(api.schema(schema_id, self._types))
        except Exception as error:
            answer.set_exception(error)

    def _trim(self, now: float) -> None:
        # Each is counted with its place in the cache, so that empty ones are bounded too.
        if sum(1000 + schema.size for schema in self.schemas.values()) > self.most_bytes:
            for schema_id, named_at in list(self._named_at.items()):
                if now - named_at > self.idle_seconds:
                    del self.schemas[schema_id], self._named_at[schema_id]


def registered(settings: Settings, key: str, its_format: str) -> type[Registered] | None:
    """The codec, if it is one of the registry's, after a check of what it needs."""
    codec = CODECS.get(its_format)
    if codec is None or not issubclass(codec, Registered):
        return None
    if not settings.schema_registry.url:
        raise DriftlineError(f'{key} = "{its_format}" needs `url` under [schema_registry]')
    for module in codec.modules:
        try:
            import_module(module)
        except ImportError:
            remedy = f"install Driftline with its extra, as in pip install '.[{its_format}]'"
            raise DriftlineError(f'{key} = "{its_format}" needs {module}; {remedy}') from None
    return codec
