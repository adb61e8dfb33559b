"""What a stream that chooses adds to the join, so that a reward meets the action that earned it.

A pick is drawn inside the kernel, and lies in the forecast that waits with its event. An action that
the event or its label names comes before that.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from processor.engine.late_labels import Ticket, WaitingEvent
from processor.engine.runner import Job, Pending
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError

Events = Mapping[Ticket, WaitingEvent]


def repeat_answers(job: Job, tickets: Sequence[Any], events: Events) -> None:
    """Only the first event with an id waits, so any other must be given the same pick."""
    waiting = ((row, events[ticket]) for row, ticket in enumerate(tickets) if ticket in events)
    job.repeats = {
        row: event.served for row, event in waiting if event.served not in (None, Pending(job, row))
    }


def with_actions(
    rows: Examples, tickets: Sequence[Any], events: Events, copies: Container[Ticket], field: str
) -> Examples:
    """Late labels with the actions that they name. Any other label must name one."""
    inputs = list(rows.inputs)
    for row, ticket in enumerate(tickets or [None] * len(inputs)):
        own, said = inputs[row], (rows.asides or {}).get(row)
        if event := events.get(ticket):
            inputs[row] = (*event.inputs[: -len(said)], *said) if said else own
        elif own and own[-1][0] is None and ticket not in copies:
            hint = ", and no event with its id is waiting" if ticket else ""
            raise RefusalError(Reason.INVALID_LABEL, f"it has a reward but no {field!r}{hint}")
    return Examples(inputs, rows.labels, rows.ids)
