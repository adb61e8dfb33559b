"""What a stream that chooses adds to the join, so that a reward meets the action that earned it.

A pick is drawn inside the kernel, and lies in the forecast that waits with its event. An action
that the event or its label names comes before that.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from processor.engine.late_labels import Ticket, WaitingEvent
from processor.engine.runner import Job, Pending
from processor.engine.shard import Shard
from processor.messages.parser import Examples
from processor.refusals import Reason, RefusalError, quoted
from processor.settings import StreamSettings


def repeat_answers(job: Job, tickets: Sequence[Any], events: Mapping[Ticket, WaitingEvent]) -> None:
    """Only the first event with an id waits, so any other must be given the same pick."""
    waiting = ((row, events[ticket]) for row, ticket in enumerate(tickets) if ticket in events)
    job.repeats = {
        row: event.served for row, event in waiting if event.served not in (None, Pending(job, row))
    }


def require_actions(
    rows: Examples, tickets: Sequence[Any], shard: Shard, settings: StreamSettings
) -> None:
    """A label must name one, unless its event waits."""
    inputs, field = rows.inputs, settings.action_field
    for row, ticket in enumerate(tickets or [None] * len(inputs)):
        own = inputs[row]
        if ticket in shard.waiting.events or ticket in shard.seen.tickets:
            continue
        if own and own[-1][0] is None:
            if ticket and settings.label_timeout and not shard.waiting.knows(ticket):
                raise _orphan(ticket, f"it has a reward but no {field!r}")
            raise RefusalError(Reason.INVALID_LABEL, f"it has a reward but no {field!r}")


def _orphan(ticket: Ticket, cause: str) -> RefusalError:
    """This reason earns a second look, in case a server's hand-over is still on its way."""
    detail = f"id {quoted(ticket[1])}: no event with this id is waiting, and {cause}"
    return RefusalError(Reason.ORPHAN_LABEL, detail)
