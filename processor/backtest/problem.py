"""What a backtest is given: a source of past records, and the stream that is to learn from them."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

from processor.backtest.findings import Findings
from processor.codecs.schemas import Schemas
from processor.settings import Settings, StreamSettings
from processor.topics.merge import Timer
from producers.records import Record

Keys = dict[str, Any]  # of a `[streams.NAME]` table, without the defaults


class Entry(NamedTuple):
    """A record for the engine, and the row of the table that it was made from, if any."""

    record: Record
    row: int | None = None
    is_probe: bool = False  # It only asks what a row would be served, and counts for nothing.


class Wanted(NamedTuple):
    """What a backtest asks of a table's records. A topic's are as they are."""

    probes: bool = False  # A row that would not get a prediction otherwise first asks for one.
    times: bool = False  # as their timestamps, even if the stream has no use for those
    column: str | None = None  # as a field of each event, even if it is no feature


Steps = Generator[Sequence[Entry], None, None]


class Source(Protocol):
    """A table or a topic. It is played in *steps*: a table's rows, or a topic's records."""

    name: str  # of the file or the topic
    stream: str  # the name of the stream that reads it
    key: str  # what the Kafka key of its records holds, in words
    unit: str  # what its steps are, in words
    length: int  # in steps, at most
    delay: int  # the steps by which it holds each label back
    is_complete: bool  # whether no label can still come after its last record
    has_times: bool  # whether its records' timestamps can mean anything
    partitions: int
    schemas: Schemas
    # The rows that it leaves out, by the part that they lack. None if it gives every record.
    skipped: Mapping[str, int] | None

    def settings(self, keys: Keys) -> Settings:
        """Those of an application whose one stream has these keys."""

    def playable(self, keys: Keys) -> Keys:
        """A live stream's keys, changed as far as it takes to read this source's records."""

    def steps(self, stream: StreamSettings, timer: Timer, wanted: Wanted) -> Steps:
        """The records of each step, in the order of `timer`, and then of the labels still due."""


SomeSource = TypeVar("SomeSource", bound=Source, covariant=True)


@dataclass(frozen=True)
class Problem(Generic[SomeSource]):
    source: SomeSource
    keys: Keys  # with which a live stream gets the backtest's scores
    features: Sequence[str]  # as the source names them
    classes: tuple[Any, ...]
    notes: Sequence[str]  # what was inferred or assumed
    findings: Findings
    row_id: str | None = None  # a column that was left out, since it identifies rows

    def with_keys(self, **keys: Any) -> Self:
        """With more settings. One that is None stays as it is."""
        return replace(self, keys=self.keys | {k: v for k, v in keys.items() if v is not None})
