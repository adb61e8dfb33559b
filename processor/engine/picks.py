"""What a stream that chooses adds to the join, so that a reward meets the action that earned it.

A pick is drawn inside the kernel, and lies in the forecast that waits with its event. An action
that the event or its label names comes before that.
"""

from dataclasses import replace

from processor.engine.lessons import Lessons
from processor.learning.jobs import Pending, ServedEarlier
from processor.messages.parser import Examples, Inputs
from processor.refusals import Reason, RefusalError, quoted
from processor.settings import StreamSettings
from processor.state.events import EventKey, WaitingEvent, event_keys, key_and_id
from processor.state.partition import PartitionState


def ask_again(
    state: PartitionState,
    lessons: Lessons,
    event_key: EventKey,
    event: WaitingEvent,
    inputs: Inputs,
    served: ServedEarlier,
) -> None:
    """An id waits only once, so all its answers must have one pick.

    A worker repeats its first. A server cannot, and a caller who asks it again acts on the last.
    """
    if isinstance(served, bytes) and not event.label:
        lessons.take_back(state, key_and_id(event_key)[0], event)
        state.events.put(event_key, replace(event, inputs=inputs, served=served, taught=None))
    elif isinstance(served, Pending) and event.served is not None:
        served.job.repeats[served.row] = event.served


def require_actions(
    state: PartitionState, key: str | None, rows: Examples, settings: StreamSettings
) -> None:
    """A reward with features of its own must name its action, unless its event waits."""
    cause = f"it has a reward but no {settings.action_field!r}"
    for at, event_key in enumerate(event_keys(key, rows.ids or [None] * len(rows.inputs))):
        inputs = rows.inputs[at]
        if not inputs or inputs[-1][0] is not None:
            continue
        if event_key and (state.events.waiting(event_key) or state.seen.has(event_key)):
            continue
        if event_key and settings.label_timeout and not state.events.get(event_key):
            # This reason earns a retry, in case a server's hand-over is still on its way.
            detail = f"id {quoted(key_and_id(event_key)[1])}: no event with this id is waiting"
            raise RefusalError(Reason.ORPHAN_LABEL, f"{detail}, and {cause}")
        raise RefusalError(Reason.INVALID_LABEL, cause)
