"""Matching the labels of one message with what is known of their ids. This changes nothing.

a label ──┬─ a change log has had its row ▶ a copy if it is the same, or else a new label for it
          ├─ its id was learned lately ──▶ a copy, to be counted
          ├─ its event has not come ─────▶ an early label, to wait
          ├─ its event waits no longer ──▶ a refusal of the whole message
          └─ else ───────────────────────▶ a row to learn, with its event if one waits
"""

from typing import Any, NamedTuple

from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples, Inputs
from processor.refusals import Reason, RefusalError, quoted
from processor.state.events import (
    EventKey,
    Resolution,
    Settled,
    WaitingEvent,
    event_keys,
    key_and_id,
)
from processor.state.known_rows import KnownRow
from processor.state.partition import PartitionState

_REFUSALS = {
    None: (
        Reason.ORPHAN_LABEL,
        "no event with this id is waiting. An import brings none, and for a label that comes "
        "before its event, see `early_label_timeout`",
    ),
    Resolution.LABELLED: (Reason.DUPLICATE_LABEL, "it has had its label already"),
    Resolution.CAME_LABELLED: (Reason.DUPLICATE_LABEL, "it came with its label"),
    Resolution.TIMED_OUT: (Reason.LATE_LABEL, "it timed out; see `label_timeout`"),
    Resolution.DEFAULTED: (Reason.LATE_LABEL, "it timed out, and was learned with `default_label`"),
    Resolution.EVICTED: (Reason.LATE_LABEL, "it had no room to wait; see `max_waiting`"),
    Resolution.EVICTED_AND_DEFAULTED: (
        Reason.LATE_LABEL,
        "it had no room to wait, and was learned with `default_label`; see `max_waiting`",
    ),
}
UNLEARNED = (Resolution.TIMED_OUT, Resolution.EVICTED)


class Row(NamedTuple):
    event_key: EventKey | None
    inputs: Inputs
    label: float
    found: WaitingEvent | Settled | KnownRow | None


class Matches(NamedTuple):
    rows: list[Row]
    early: dict[EventKey, tuple[float, Inputs]]  # each label, and its annotations
    copies: int


def match(
    blueprint: Blueprint, state: PartitionState, key: str | None, rows: Examples, may_change: bool
) -> Matches:
    """`may_change` says that the labels are from a change log."""
    settings, matched, copies = blueprint.settings, [], 0
    early: dict[EventKey, tuple[float, Inputs]] = {}
    earlier: set[EventKey] = set()  # in this message
    annotations, labels = rows.annotations or {}, rows.labels or ()
    for at, event_key in enumerate(event_keys(key, rows.ids)):
        inputs, label, said = rows.inputs[at], labels[at], annotations.get(at, ())
        if event_key is None:
            matched.append(Row(None, inputs or (), label, None))
            continue
        found, is_repeat = state.events.get(event_key), event_key in earlier
        earlier.add(event_key)
        has_early_label = not inputs and (event_key in early or state.early.get(event_key))
        if (
            may_change
            and not is_repeat
            and (known := _same_row(blueprint, state, event_key, inputs, found))
        ):
            if known[1] == label:
                copies += 1
            else:
                matched.append(Row(event_key, known[0].inputs, label, known[0]))
        elif may_change and has_early_label and not is_repeat:
            early[event_key] = label, said
        elif settings.deduplicate and (is_repeat or has_early_label or state.seen.has(event_key)):
            copies += 1
        elif isinstance(found, WaitingEvent):
            if is_repeat or found.label:
                raise _refusal(event_key, *_REFUSALS[Resolution.LABELLED])
            inputs = (*found.inputs[: -len(said)], *said) if said else inputs
            inputs = blueprint.completed(inputs, found.inputs) if inputs else found.inputs
            matched.append(Row(event_key, inputs, label, found))
        elif not (inputs or found) and state.early.timeouts.age:
            if has_early_label:
                cause = "a label is waiting for its event already"
                raise _refusal(event_key, Reason.DUPLICATE_LABEL, cause)
            early[event_key] = label, said
        else:
            resolution = found.resolution if found else None
            resolution = (
                Resolution.LABELLED if is_repeat and resolution in UNLEARNED else resolution
            )
            if not (inputs and _may_come_whole(resolution, settings.default_label is not None)):
                raise _refusal(event_key, *_REFUSALS[resolution])
            matched.append(Row(event_key, inputs, label, found))
    return Matches(matched, early, copies)


def _same_row(
    blueprint: Blueprint,
    state: PartitionState,
    event_key: EventKey,
    inputs: Inputs | None,
    found: Any,
) -> tuple[WaitingEvent | KnownRow, float] | None:
    """The labelled row that this is another state of, and its label."""
    if isinstance(found, WaitingEvent):
        return found.label and (found, found.label.value)
    if (known := state.rows.get(event_key)) is None or known.label is None:
        return None
    is_same = (
        not inputs or blueprint.settings.deduplicate or blueprint.is_same_row(inputs, known.inputs)
    )
    return (known, known.label) if is_same else None


def _may_come_whole(resolution: Resolution | None, has_default: bool) -> bool:
    """Whether a row with its own features and label is learned. Such rows may share an id.

    Of events that had no room, those that are never reported teach nothing, so nor may the others.
    """
    return resolution in (None, Resolution.CAME_LABELLED, Resolution.TIMED_OUT) or (
        resolution is Resolution.EVICTED and not has_default
    )


def _refusal(event_key: EventKey, reason: Reason, cause: str) -> RefusalError:
    return RefusalError(reason, f"id {quoted(key_and_id(event_key)[1])}: {cause}")
