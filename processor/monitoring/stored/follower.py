"""Keeping the indexes of one stream up with its topics."""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import takewhile
from typing import NamedTuple, Protocol, final

from processor.learning.blueprint import Blueprint
from processor.messages.decoder import SKIPPED, Decoder
from processor.messages.schemas import Report
from processor.monitoring.stored.catalog import Catalog
from processor.monitoring.stored.entities import EntityIndex
from processor.monitoring.stored.late_labels import LateLabelIndex
from processor.monitoring.stored.series import SeriesIndex
from processor.monitoring.topics import Reader, Topics
from processor.refusals import RefusalError
from processor.settings import Settings
from processor.state.progress import PROGRESS
from processor.store import entries, snapshots
from processor.store.snapshots import MODEL, SETTINGS
from processor.store.store import Store
from processor.topics.registry import Registry
from producers.errors import DriftlineError, TransportError
from producers.records import Record

log = logging.getLogger(__name__)

# In offsets before the end of each partition.
_LAST_COMMIT, _RECENT_INPUT, _RECENT_REPORTS = 20, 20_000, 1_000_000
_PAUSE, _RETRY_AFTER, _SETTINGS_EVERY = 0.3, 5.0, 60.0  # seconds
_FULL_POLL = 1000  # records, which show that more are waiting
_KEYS_BYTES = 64 << 20


class _Index(Protocol):
    @property
    def kinds(self) -> tuple[bytes, ...]: ...

    def take(self, kind: bytes, item: bytes, stored: bytes | None, partition: int) -> None: ...


class _Tail(NamedTuple):
    """What a state topic ends with."""

    settings: Record
    progress: Mapping[int, bytes]  # by partition


@final
class Indexes:
    """Those that a stream's settings call for."""

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.settings, self._store = blueprint, blueprint.settings, Store()
        forecaster, history, store = blueprint.forecaster, blueprint.history, self._store
        self.keys = Catalog[str, None](_KEYS_BYTES, lambda key, _: key)
        self.series = forecaster and SeriesIndex(forecaster, store)
        self.entities = history and EntityIndex(blueprint, history, store)
        self.labels = LateLabelIndex(blueprint, store) if self.settings.label_timeout else None
        self.all: list[_Index] = [i for i in (self.series, self.entities, self.labels) if i]
        self.records, self.is_current = 0, False

    def take_state(self, record: Record) -> None:
        kind, item = entries.split_name(record.key or b"")
        self.records += 1
        if kind == MODEL and item and (record.key or b"").startswith(MODEL):
            key = item.decode(errors="replace")
            if record.value:
                self.keys.put(key, None)
            else:
                self.keys.drop(key)
        wanting = [index for index in self.all if kind in index.kinds]
        if wanting and (whole := self._store.whole_entry(record.key, record.value)):
            for index in wanting:
                with suppress(*entries.DAMAGE):  # It may be from under earlier settings.
                    index.take(kind, item, whole[1], record.partition)
            self._store.spill()

    def take_report(self, report: Report) -> None:
        for label in report.late_labels or ():
            with suppress(*entries.DAMAGE):
                if self.labels:
                    self.labels.take_label(report.key, label)
                if self.entities:
                    self.entities.take_label(report.key, label)
        self._store.spill()

    def close(self) -> None:
        self._store.disk.close()


@final
class Follower(threading.Thread):
    """Other threads may read its `indexes`, if they hold `lock`."""

    def __init__(self, settings: Settings, stream: str, topics: Topics) -> None:
        super().__init__(name="follower")
        self._settings, self._stream, self._topics = settings, stream, topics
        self._state_topic = settings.state_topic(stream)
        self.stopping, self.lock = threading.Event(), threading.Lock()
        self.indexes: Indexes | None = None  # until the stream has stored its settings
        self.trouble: str | None = None

    def run(self) -> None:
        while not self.stopping.is_set():
            try:
                if tail := self._await_tail():
                    self._follow(tail)
            except entries.DAMAGE as error:
                self._say(error)
                self.stopping.wait(_RETRY_AFTER)
        self._publish(None)

    def _await_tail(self) -> _Tail | None:
        """Each commit that has rows ends with the settings, so they are seldom far back."""
        settings: Record | None = None
        progress: dict[int, bytes] = {}
        for last in (_LAST_COMMIT, None):
            with closing(self._topics.follow([self._state_topic], last)) as states:
                while not self.stopping.is_set():
                    for record in self._until_stopped(states.read_to_end()):
                        if record.key == PROGRESS and record.value:
                            progress[record.partition] = record.value
                        elif _is_newer_settings(record, settings):
                            settings = record
                    if settings:
                        return _Tail(settings, progress)
                    if last:
                        break
                    self.stopping.wait(2 * _PAUSE)
        return None

    def _follow(self, tail: _Tail) -> None:
        """Until the stream has other settings."""
        _, facts, body = entries.unpack(tail.settings.value or b"")
        blueprint = snapshots.stored_blueprint(facts["shape"], str(body, "utf-8"))
        known = self.indexes
        if known and known.blueprint is blueprint and known.is_current and not known.all:
            self.stopping.wait(_SETTINGS_EVERY)
            return
        self._publish(indexes := Indexes(blueprint))
        if indexes.labels:
            indexes.labels.prime(tail.progress)
        if indexes.all or blueprint.settings.has_keys:
            self._read(indexes, tail.settings)
        indexes.is_current = True

    def _read(self, indexes: Indexes, settings: Record) -> None:
        """With no index but its keys, it ends once it has them. New keys come with reports."""
        with ExitStack() as stack:

            def follow(topic: str, last: int | None) -> Reader:
                return stack.enter_context(closing(self._topics.follow([topic], last)))

            states = follow(self._state_topic, None)
            reports = indexes.labels and follow(self._settings.metrics_topic, _RECENT_REPORTS)
            read_input = self._input_reader(indexes, follow)
            while not self.stopping.is_set():
                # Reports first, so that the state has the events that they tell of.
                recent = reports.poll(0.02) if reports else ()
                if not self._catch_up(indexes, states, settings) or not indexes.all:
                    return
                self._take_reports(indexes, recent)
                is_behind = max(len(recent), read_input()) >= _FULL_POLL
                indexes.is_current |= not is_behind
                self.stopping.wait(0 if is_behind else _PAUSE)

    def _catch_up(self, indexes: Indexes, states: Reader, settings: Record) -> bool:
        """Says whether the settings are still those."""
        while not self.stopping.is_set():
            try:
                for record in self._until_stopped(states.read_to_end()):
                    if _is_newer_settings(record, settings) and record.value != settings.value:
                        return False
                    with self.lock:
                        indexes.take_state(record)
                self.trouble = None
                return True
            except TransportError as error:
                self._say(error)
                self.stopping.wait(_RETRY_AFTER)
        return False

    def _take_reports(self, indexes: Indexes, records: Iterable[Record]) -> None:
        stream = self._stream.encode()
        for record in records:
            if (record.key or b"").partition(b"/")[0] == stream:
                with suppress(ValueError), self.lock:  # Anyone may have written it.
                    indexes.take_report(Report.model_validate_json(record.value or b""))

    def _input_reader(
        self, indexes: Indexes, follow: Callable[[str, int], Reader]
    ) -> Callable[[], int]:
        """What takes one poll of the input, for the entities' values, and counts its records."""
        entities, stream, parser = indexes.entities, indexes.settings, indexes.blueprint.parser
        if not entities:
            return lambda: 0
        try:
            registry = Registry(self._settings.model_copy(update={"streams": {"input": stream}}))
            decoder, rows = Decoder(stream, registry.schemas), follow(stream.topic, _RECENT_INPUT)
        except DriftlineError as error:
            log.warning(
                "Entities of %r are found only by their whole value: %s", self._stream, error
            )
            return lambda: 0

        def read() -> int:
            records = rows.poll(0.02)
            with suppress(DriftlineError):
                registry.fetch_for(records)
            for record in records:
                with suppress(RefusalError), self.lock:
                    if (message := decoder.message(record)) is not SKIPPED:
                        parsed = parser.parse(message).inputs
                        for inputs, sent in zip(parsed, parser.sent(message), strict=True):
                            if inputs:  # A late label has none.
                                entities.take_input(inputs, sent)
            return len(records)

        return read

    def _until_stopped(self, records: Iterable[Record]) -> Iterable[Record]:
        return takewhile(lambda _: not self.stopping.is_set(), records)

    def _publish(self, indexes: Indexes | None) -> None:
        with self.lock:
            if self.indexes:
                self.indexes.close()
            self.indexes, self.trouble = indexes, None

    def _say(self, error: Exception) -> None:
        if self.trouble != (trouble := f"Cannot read {self._state_topic}: {error}"):
            log.warning("%s", trouble)
        self.trouble = trouble


def _is_newer_settings(record: Record, known: Record | None) -> bool:
    """An idle partition may still have earlier ones."""
    is_settings = record.key == SETTINGS and bool(record.value)
    return is_settings and (known is None or record.timestamp >= known.timestamp)
