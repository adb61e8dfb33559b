"""Events that were answered over HTTP, on their way to wait for their labels at the workers.

The server writes one record for each to the stream's repartition topic, with the row as it was read
and the forecast that it was served. The worker answers nothing: the event waits as if the worker
had served it.

The label is sent later but on another topic, and so may be read first. Therefore a label that finds
no event gets a *retry*: it goes round by the repartition topic, where it lands behind every
hand-over from before it was sent. It is an orphan only if it finds none of those.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from processor.engine import route
from processor.engine.batch import Refused
from processor.engine.digests import digested_rows
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError
from processor.state.rows import dump_row, load_forecast, load_row
from processor.store import entries
from producers.records import Output, Record

_SERVED = ("driftline-served", b"1")
AFRESH = b""  # in place of a forecast that a server made: the row is to get one from its model


class HandOver(NamedTuple):
    key: str | None
    row: Examples
    served: bytes | None
    time: int | None  # what its `time` field says, where the clock goes by that
    digests: dict[str, Any] | None  # of all its fields, by which `models unlearn` can find it
    mark: Sequence[Any] | None = None  # its server's name and its number there, if it has entities


class Retry(NamedTuple):
    rows: Examples
    first_refusal: RefusalError


def pack(
    blueprint: Blueprint,
    key: str | None,
    message: Any,
    rows: Examples,
    served: Float[np.ndarray, "rows served"],
    time: int | None,
    marks: Sequence[Any] = (),
) -> Iterator[bytes]:
    """The value of a record for each row that has an id."""
    digested = digested_rows(message, blueprint.settings.fields)
    for row_id, inputs, forecast, digests, mark in zip(
        rows.ids or (), rows.inputs, served, digested, marks or repeat(None), strict=False
    ):
        if inputs and row_id is not None:
            facts = {"key": key, "id": row_id, "time": time, "digests": digests, "mark": mark}
            stored = forecast.tobytes()
            yield entries.pack(facts | dump_row(blueprint, inputs, stored), stored)


def addressed(value: bytes, key: str | None, topic: str, partitions: int) -> Output:
    return Output(
        topic, route.partition_of(key, partitions), key.encode() if key else None, value, [_SERVED]
    )


def sent_on(record: Record, value: bytes, key: str | None, partition: int) -> Output:
    """A hand-over with another value or partition, which keeps its time."""
    was = route.original(record)
    event = Record(was.topic, was.partition, was.offset, was.timestamp, None, value)
    forwarded = route.as_redriven(route.forward(event, key, record.topic, partition))
    return forwarded._replace(headers=[*forwarded.headers, _SERVED])


def is_hand_over(record: Record) -> bool:
    """For a record of a repartition topic."""
    return _SERVED in record.headers


def unpack(blueprint: Blueprint, record: Record, partition: int, partitions: int) -> HandOver:
    """`record` is the original, which was found in this `partition` of the repartition topic."""
    try:
        _, facts, served = entries.unpack(record.value or b"")
        row = Examples([load_row(blueprint, facts)], None, [facts["id"]])
        if route.partition_of(facts["key"], partitions) != partition:
            raise ValueError("to another partition than that of its model; compare their settings")
        forecast = load_forecast(blueprint, facts, served)
        more = facts.get("digests"), facts.get("mark")
        return HandOver(facts["key"], row, forecast, facts["time"], *more)
    except entries.DAMAGE as error:
        detail = f"`driftline serve` handed this event over, but {error}"
        raise RefusalError(Reason.INVALID_SHAPE, detail) from None


def with_retries(steps: list[Any], routing: route.Route) -> list[Any]:
    """The same steps, but each label that has just found no event is sent round."""
    for at, step in enumerate(steps):
        if type(step) is Refused and step.is_first_try and step.why.reason is Reason.ORPHAN_LABEL:
            with suppress(RefusalError):
                sent = routing.forward(step.record, step.key)
                note = route.RETRY, str(step.why).encode()
                steps[at] = sent._replace(headers=[*sent.headers, note])
    return steps


def first_refusal(forwarded: Record) -> RefusalError | None:
    """What a label was told the first time, if this is its retry."""
    detail: Any = dict(forwarded.headers).get(route.RETRY)
    return detail and RefusalError(Reason.ORPHAN_LABEL, detail.decode(errors="replace"))
