"""Events that were answered over HTTP, on their way to wait for their labels at the workers.

The server writes one record for each to the home partition of the stream's repartition topic, with
the row as it was read and the forecast that it was served. The worker answers nothing: the event
waits as if the worker had served it.

The label is sent later but on another topic, and so may be read first. Therefore a label that finds
no event gets a *second look*: it goes round by the repartition topic, where it lands behind every
hand-over from before it was sent. It is an orphan only if it finds none of those.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from processor.engine import routing
from processor.engine.digests import digested_rows
from processor.engine.stored_rows import dump_row, load_forecast, load_row
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError
from processor.store import entries
from producers.records import Output, Record

_SERVED = ("driftline-served", b"1")


class HandOver(NamedTuple):
    key: str | None
    row: Examples
    served: bytes | None
    time: int | None  # what its `time` field says, where the clock goes by that
    digests: dict[str, Any] | None  # of all its fields, by which `models unlearn` can find it


def pack(
    blueprint: Blueprint,
    key: str | None,
    message: Any,
    rows: Examples,
    served: Float[np.ndarray, "rows served"],
    time: int | None,
) -> Iterator[bytes]:
    """The value of a record for each row that has an id."""
    digested = digested_rows(message, blueprint.settings.fields)
    for row_id, inputs, forecast, digests in zip(
        rows.ids or (), rows.inputs, served, digested, strict=False
    ):
        if inputs and row_id is not None:
            facts = {"key": key, "id": row_id, "time": time, "digests": digests}
            stored = forecast.tobytes()
            yield entries.pack(facts | dump_row(blueprint, inputs, stored), stored)


def addressed(value: bytes, key: str | None, topic: str, homes: int) -> Output:
    return Output(topic, routing.home(key, homes), key.encode() if key else None, value, [_SERVED])


def sent_on(record: Record, value: bytes, key: str | None, home: int) -> Output:
    """A hand-over with another value or partition, which keeps its time."""
    was = routing.original(record)
    event = Record(was.topic, was.partition, was.offset, was.timestamp, None, value)
    forwarded = routing.as_redriven(routing.forward(event, key, record.topic, home))
    return forwarded._replace(headers=[*forwarded.headers, _SERVED])


def is_hand_over(record: Record) -> bool:
    """For a record of a repartition topic."""
    return _SERVED in record.headers


def unpack(blueprint: Blueprint, record: Record, homes: int) -> HandOver:
    try:
        _, facts, served = entries.unpack(record.value or b"")
        row = Examples([load_row(blueprint, facts)], None, [facts["id"]])
        if routing.home(facts["key"], homes) != record.partition:
            raise ValueError("to another partition than that of its model; compare their settings")
        forecast = load_forecast(blueprint, facts, served)
        return HandOver(facts["key"], row, forecast, facts["time"], facts.get("digests"))
    except entries.DAMAGE as error:
        detail = f"`driftline serve` handed this event over, but {error}"
        raise RefusalError(Reason.INVALID_SHAPE, detail) from None


def for_second_look(forwarded: Output, why: RefusalError) -> Output:
    return forwarded._replace(
        headers=[*forwarded.headers, (routing.SECOND_LOOK, str(why).encode())]
    )


def first_refusal(forwarded: Record) -> RefusalError | None:
    """What a label was told the first time, if this is its second look."""
    detail: Any = dict(forwarded.headers).get(routing.SECOND_LOOK)
    return detail and RefusalError(Reason.ORPHAN_LABEL, detail.decode(errors="replace"))
