"""The topics that are monitored: Kafka's, or those of the demo that runs without a broker."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Protocol, final

from processor.topics.reader import TopicReader, read_between
from producers.connection import Connection
from producers.records import Record, TopicPartition

_PATIENCE = 5.0  # seconds, for one record


class Reader(Protocol):
    connected: bool
    missing_topics: set[str]

    def poll(self, timeout: float = 0.2) -> Sequence[Record]: ...
    def read_to_end(self) -> Iterator[Record]: ...
    def close(self) -> None: ...


class Topics(Protocol):
    def follow(self, names: list[str], last: int | None) -> Reader:
        """From so many offsets before their ends, or with None from their beginnings."""

    def record_at(self, place: TopicPartition, offset: int) -> Record | None:
        """None once it has expired."""


@final
class KafkaTopics:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def follow(self, names: list[str], last: int | None) -> Reader:
        return TopicReader(self._connection, names, last)

    def record_at(self, place: TopicPartition, offset: int) -> Record | None:
        polls = read_between(self._connection, {place: offset}, {place: offset + 1}, _PATIENCE)
        return next(iter([*chain.from_iterable(polls)]), None)
