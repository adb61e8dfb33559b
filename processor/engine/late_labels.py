"""The rules by which events wait and labels find them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from processor.engine.waiting import Event, Fate, Ticket, Waiting
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Message
from processor.refusals import MAX_LABEL, Reason, RefusalError, quoted
from processor.settings import StreamSettings
from processor.settings.classes import spelling
from producers.errors import DriftlineError
from producers.records import Record

_REFUSALS = {
    None: (Reason.ORPHAN_LABEL, "no event with this id is waiting"),
    Fate.LABELLED: (Reason.DUPLICATE_LABEL, "it has had its label already"),
    Fate.DEFAULTED: (Reason.LATE_LABEL, "it timed out, and was learned with `default_label`"),
    Fate.TIMED_OUT: (Reason.LATE_LABEL, "it timed out; see `label_timeout`"),
    Fate.EVICTED: (Reason.LATE_LABEL, "it gave way to newer events; see `max_waiting`"),
}


def default_label(blueprint: Blueprint) -> float | None:
    setting = blueprint.settings.default_label
    try:
        return None if setting is None else blueprint.parser.label(setting)
    except RefusalError as refusal:
        raise DriftlineError(f"`default_label` cannot be learned from: {refusal}") from None


def check_features(settings: StreamSettings, message: Message) -> None:
    """An overflow shows only once the kernel has run, by when the event would be waiting."""
    if message.ids and not (settings.standardize or settings.robust):
        numbers = np.frombuffer(b"".join(filter(None, message.numbers)))
        if (np.abs(numbers) > MAX_LABEL).any():
            detail = f"its prediction could overflow, as a feature is beyond ±{MAX_LABEL:g}"
            raise RefusalError(Reason.NON_FINITE_RESULT, detail)


def start_waiting(
    waiting: Waiting, key: str | None, message: Message, record: Record, now: int
) -> list[Event | None]:
    """Remember each row with an id. Where that id is waiting already, the first is kept."""
    events: list[Event | None] = []
    for row, ticket in enumerate(_tickets(key, message)):
        if ticket is None or ticket in waiting.events:
            events.append(None)
        else:
            categories = message.categories[row] if message.categories else ()
            events.append(waiting.add(ticket, record, now, message.numbers[row] or b"", categories))
    return events


def check_labels(waiting: Waiting, key: str | None, message: Message) -> None:
    """Refuse the message if any label has nothing to teach, or would teach a row twice."""
    settled_here: set[Ticket] = set()
    for ticket, numbers in zip(_tickets(key, message), message.numbers, strict=True):
        if ticket is None:
            continue
        if ticket in waiting.events and ticket not in settled_here:
            settled_here.add(ticket)
            continue
        fate = Fate.LABELLED if ticket in settled_here else waiting.fate(ticket)
        if numbers is None or fate in (Fate.LABELLED, Fate.DEFAULTED):
            reason, cause = _REFUSALS[fate]
            raise RefusalError(reason, f"id {quoted(ticket[1])}: {cause}")
        if fate:
            settled_here.add(ticket)


def settle_labels(waiting: Waiting, key: str | None, message: Message) -> list[Event | None]:
    """Take each row's event out of waiting, and give a bare label that event's features."""
    events: list[Event | None] = []
    for row, ticket in enumerate(_tickets(key, message)):
        event = None
        if ticket and (ticket in waiting.events or ticket in waiting.traces):
            event = waiting.settle(ticket, Fate.LABELLED)
        if event and message.numbers[row] is None:
            message.numbers[row] = event.numbers
            if message.categories:
                message.categories[row] = event.categories
        events.append(event)
    return events


def _tickets(key: str | None, message: Message) -> Iterator[Ticket | None]:
    ids: list[Any] = message.ids or []
    return (None if row_id is None else (key, spelling(row_id)) for row_id in ids)
