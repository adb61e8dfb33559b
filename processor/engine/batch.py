"""What passes from stage to stage."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import compress
from typing import Any, NamedTuple

from processor.refusals import RefusalError
from producers.records import Record


class Refused(NamedTuple):
    """It stands in the place of a message, and becomes a dead letter."""

    record: Record
    key: str | None
    why: RefusalError
    is_cut: bool = False  # whether the record has only the start of its value
    is_first_try: bool = False  # whether it came straight from the input, and found no event


@dataclass(slots=True)
class Batch:
    """Some records in order, as columns. Each stage fills in or replaces a column.

    A stage that is done with a record puts the outcome in the place of its message: `Refused`,
    `SKIPPED`, or the `Output` that forwards it. Later stages let those pass.
    """

    arrived: list[Record]  # as they were polled
    records: list[Record]  # as the user sent them, which differs where they were forwarded
    keys: list[str | None]  # of their models
    messages: list[Any]
    times: list[int | None]  # by the stream's `clock`, in milliseconds
    readers: list[int]  # the partition of the state that holds each one's offset
    owners: list[int]  # and of the state that holds its model, once it has been routed

    def __len__(self) -> int:
        return len(self.arrived)

    def first(self, count: int) -> "Batch":
        if count >= len(self):
            return self
        return Batch(*(getattr(self, column.name)[:count] for column in fields(self)))

    def where(self, kept: Sequence[bool]) -> "Batch":
        return Batch(*([*compress(getattr(self, column.name), kept)] for column in fields(self)))
