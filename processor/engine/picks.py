"""What a stream that chooses adds to the join, so that a reward meets the action that earned it.

A pick is drawn inside the kernel, and lies in the forecast that waits with its event. An action that
the event or its label names comes before that.
"""

from collections.abc import Container, Mapping, Sequence
from typing import Any

from processor.engine.late_labels import Ticket, WaitingEvent, WaitingEvents
from processor.engine.runner import Job, Pending
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError, quoted


def repeat_answers(job: Job, tickets: Sequence[Any], events: Mapping[Ticket, WaitingEvent]) -> None:
    """Only the first event with an id waits, so any other must be given the same pick."""
    waiting = ((row, events[ticket]) for row, ticket in enumerate(tickets) if ticket in events)
    job.repeats = {
        row: event.served for row, event in waiting if event.served not in (None, Pending(job, row))
    }


def with_actions(
    rows: Examples,
    tickets: Sequence[Any],
    waiting: WaitingEvents,
    copies: Container[Ticket],
    field: str,
) -> Examples:
    """Late labels with the actions that they name. Any other label must name one."""
    inputs = list(rows.inputs)
    for row, ticket in enumerate(tickets or [None] * len(inputs)):
        own, said = inputs[row], (rows.asides or {}).get(row)
        if event := waiting.events.get(ticket):
            inputs[row] = (*event.inputs[: -len(said)], *said) if said else own
        elif ticket in copies:
            continue
        elif said and said[-1][0] is not None and not waiting.knows(ticket):
            # As an early label it would lose its action, and be credited to a pick made later.
            cause = f"no event with this id is waiting, and a reward with {field!r} does not wait"
            raise RefusalError(Reason.ORPHAN_LABEL, f"id {quoted(ticket[1])}: {cause}")
        elif own and own[-1][0] is None:
            hint = ", and no event with its id is waiting" if ticket else ""
            raise RefusalError(Reason.INVALID_LABEL, f"it has a reward but no {field!r}{hint}")
    return Examples(inputs, rows.labels, rows.ids)
