"""Join labels: from a stream's messages and the passing of time to jobs for its models.

    an event with no label ──▶ a job to answer it, and it waits    (late_labels.py)
    a label ──┬─ its id was learned lately ──▶ counted as a copy   (seen_ids.py)
              ├─ its event has not come ─────▶ it waits            (early_labels.py)
              └─ else, with its event ───────▶ a job to learn it
    time ──▶ a job for each default or held label, a refusal for each label with no event

A refusal changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple, final

from processor.engine import picks
from processor.engine.early_labels import NO_CLOCK, start_of
from processor.engine.emitter import Statistics
from processor.engine.late_labels import WITH_DEFAULT, Fate, Ticket, tickets_of
from processor.engine.runner import Job
from processor.engine.shard import Shard
from processor.learning.blueprint import Blueprint
from processor.messages.parser import Examples, Inputs
from processor.refusals import MAX_RECORD_BYTES, Reason, RefusalError, quoted
from producers.records import Output, Record
from producers.values import spelling

AFRESH = b""  # in place of a forecast that a server made: the row is to get one from its model


class Refused(NamedTuple):
    record: Record
    key: str | None
    why: RefusalError
    is_cut: bool = False  # whether the record has only the start of its value


class Label(NamedTuple):
    """A row of the label topic. It has a `key` only if it has the `key_field`."""

    id: Any
    value: float
    key: str | None
    annotations: Inputs


@final
class Join:
    """For one poll. Its `agenda` gathers each output, or what leads to it, in order.

    One record can end more waits than a transaction could report on. So the methods that end waits
    say whether they finished; if not, the poll is to pause and be offered again. So is one whose
    large messages have used up `rows_left`, or whose agenda has passed `most_steps`.
    """

    most_endings, most_numbers_in_their_reports = 1000, 2**18
    most_bytes_updated = 2**33  # since each update passes over its whole model

    def __init__(self, blueprint: Blueprint, statistics: Statistics) -> None:
        self.agenda: list[Job | Refused | Output] = []
        self._settings, self._statistics = blueprint.settings, statistics
        default = self._settings.default_label
        self._default_labels = None if default is None else blueprint.parts.task.labels([default])
        reports = self.most_numbers_in_their_reports // blueprint.program.summary.size
        updates = self.most_bytes_updated // blueprint.model_bytes
        affordable = max(1, min(reports, updates, blueprint.max_rows))
        self.rows_left, self.most_steps = 2 * blueprint.max_rows, 16 * affordable
        self._endings_left = min(affordable, self.most_endings)

    def ask(
        self,
        shard: Shard,
        record: Record,
        key: str | None,
        rows: Examples,
        source: int,
        served: Sequence[bytes | None] = (),
    ) -> None:
        """Rows that a server has `served` only wait."""
        inputs: Any = rows.inputs
        served = () if AFRESH in served else served
        job = Job(record, key, shard.models.for_predicting(key), inputs, None, rows.ids, served)
        job.sent = rows.sent
        answering = [] if served else [job]
        if not (rows.ids and self._settings.label_timeout):
            self.agenda += answering
            return
        waiting = shard.waiting.add(job, shard.clocks[source].now, learned=shard.seen.tickets)
        if self._settings.actions and served:
            shard.waiting.serve_anew(job)
        elif self._settings.actions:
            picks.repeat_answers(job, tickets_of(key, rows.ids), shard.waiting.events)
        self.agenda += answering
        if self._settings.deduplicate:
            self._statistics.duplicates += len(rows.ids) - rows.ids.count(None) - len(waiting)
        if shard.early.labels:
            shard.early.meet(waiting)

    def learn(
        self, shard: Shard, record: Record, key: str | None, rows: Examples, source: int
    ) -> None:
        """There is no job yet where every label is a copy, is early or is held."""
        if self._settings.actions:
            picks.require_actions(rows, tickets_of(key, rows.ids), shard, self._settings)
        said = {}
        if rows.annotations:
            tickets = tickets_of(key, rows.ids)
            said = {tickets[row]: each for row, each in reversed([*rows.annotations.items()])}
            rows = _with_annotations(rows, tickets, shard)
        inputs: Any = rows.inputs
        served: Sequence[Any] = ()
        labels, ids = rows.labels, None
        if rows.ids:
            if not (ripe := self._with_their_events(shard, record, key, rows, source, said)):
                return
            inputs, labels, served, ids = ripe
        model = shard.models.for_learning(key, source, shard.clocks[source].now)
        self.agenda.append(Job(record, key, model, inputs, labels, ids, served))

    def learn_from_label_topic(
        self, shard: Shard, record: Record, labels: Iterable[Label], kafka_key: str | None
    ) -> None:
        """Each goes to the model that its event was for. A record may have labels for several."""
        by_key = defaultdict(list)
        for label in labels:
            by_key[label.key or shard.waiting.key_of(spelling(label.id), kafka_key)].append(label)
        shown = record  # The first dead letter quotes all of it, and the others share a record.
        for key, own in by_key.items():
            ids, values, _, annotations = map(list, zip(*own, strict=True))
            try:
                self.learn(shard, record, key, _late_labels(ids, values, annotations), source=0)
            except RefusalError as refusal:
                self.agenda.append(Refused(shown, key, refusal, shown.value != record.value))
                shown = start_of(record, MAX_RECORD_BYTES // len(by_key))
            self.rows_left -= len(own) - 1

    def let_time_run_out(self, shard: Shard, source: int) -> bool:
        """Each record earns the right to end one more wait."""
        clock = shard.clocks[source]
        if not self._end_waits(shard, shard.waiting.due(source, clock), Fate.TIMED_OUT):
            return False
        if shard.early.labels:
            cause = "no event with this id came within `early_label_timeout`"
            if self._settings.clock == "event" and self._settings.label_topic:
                cause += "; to keep their place in a backlog, labels need a `label_time`"
            if not self._give_up(shard, shard.early.due(source, clock), cause):
                return False
        self._endings_left += 1
        if shard.seen.tickets:
            shard.seen.expire(source, clock)
        self._statistics.expired_models += shard.models.expire(source, clock)
        return True

    def make_room(self, shard: Shard) -> bool:
        """Early labels whose events have come go first."""
        if shard.early.met and not self._learn_early_labels(shard):
            return False
        if not (shard.waiting.is_overfull or shard.early.is_overfull):
            return True
        cause = "it gave way to newer labels before its event came; see `max_waiting`"
        has_room = self._end_waits(shard, shard.waiting.surplus(), Fate.EVICTED)
        return has_room and self._give_up(shard, shard.early.surplus(), cause)

    def _with_their_events(
        self,
        shard: Shard,
        record: Record,
        key: str | None,
        rows: Examples,
        source: int,
        said: dict[Ticket, Inputs],
    ) -> tuple[list[Any], list[float], list[Any], list[Any] | None] | None:
        """The inputs, labels, earlier forecasts and ids of the rows that are to be learned now."""
        tickets, copies = tickets_of(key, rows.ids), 0
        if self._settings.deduplicate:
            originals = self._originals(shard, tickets, rows)
            copies, (tickets, rows) = originals.count(False), _only(originals, tickets, rows)
        early = self._early(shard, tickets, rows) if shard.early.timeout else {}
        if early:
            tickets, rows = _only([ticket not in early for ticket in tickets], tickets, rows)
        joined = shard.waiting.join(tickets, rows)
        if joined:
            shard.models.require_room(key)

        # Nothing is refused from here on.
        clock = shard.clocks[source]
        self._statistics.duplicates += copies
        if early:
            shard.early.add(
                early, said, record, NO_CLOCK if clock.skew is None else source, clock.now
            )
        for ticket in tickets if self._settings.deduplicate else ():
            if ticket:
                self._statistics.forgotten_ids += shard.seen.add(ticket, source, clock.now)
            else:
                self._statistics.rows_without_id += 1
        if not (ripe := shard.waiting.accept(joined, record, shard.clocks)):
            return None
        _, inputs, labels, served, ids = map(list, zip(*ripe, strict=True))
        return (
            (inputs, labels, served, ids)
            if self._settings.label_timeout
            else (inputs, labels, [], None)
        )

    def _originals(self, shard: Shard, tickets: list[Any], rows: Examples) -> list[bool]:
        originals, earlier = [], set()
        for ticket, inputs in zip(tickets, rows.inputs, strict=True):
            is_known = ticket in shard.seen.tickets or (not inputs and ticket in shard.early.labels)
            originals.append(not ticket or not (is_known or ticket in earlier))
            earlier.add(ticket)
        return originals

    def _early(self, shard: Shard, tickets: list[Any], rows: Examples) -> dict[Ticket, float]:
        early: dict[Ticket, float] = {}
        for ticket, inputs, label in zip(tickets, rows.inputs, rows.labels or (), strict=True):
            if inputs is None and not shard.waiting.knows(ticket):
                if ticket in early or ticket in shard.early.labels:
                    detail = f"id {quoted(ticket[1])}: a label is waiting for its event already"
                    raise RefusalError(Reason.DUPLICATE_LABEL, detail)
                early[ticket] = label
        return early

    def _learn_early_labels(self, shard: Shard) -> bool:
        while shard.early.met:
            if not self._endings_left:
                return False
            self._endings_left -= 1
            key, row_id = ticket = shard.early.met.popleft()
            if label := shard.early.pop(ticket) or shard.early.pop((None, row_id)):
                row = _late_labels([row_id], [label.value], [label.annotations])
                try:
                    self.learn(shard, label.record, key, row, shard.waiting.events[ticket].clock)
                except RefusalError as refusal:
                    self.agenda.append(Refused(label.record, key, refusal, label.is_cut))
        return True

    def _end_waits(self, shard: Shard, tickets: Iterator[Ticket], cause: Fate) -> bool:
        """Each is learned with its held label, or else any default."""
        for ticket in tickets:
            if not self._endings_left:
                return False
            self._endings_left -= 1
            key, event = ticket[0], shard.waiting.events[ticket]
            self._statistics.evicted_events += cause is Fate.EVICTED
            self._statistics.label_timeouts += cause is Fate.TIMED_OUT and not event.label
            record, labels, fate = event.source, self._default_labels, cause
            if event.label:
                record, labels = event.label.source, [event.label.value]
            if labels:
                try:
                    now = shard.clocks[event.clock].now
                    model = shard.models.for_learning(key, event.clock, now)
                    row = [event.inputs], labels, [event.id], [event.served]
                    self.agenda.append(Job(record, key, model, *row, is_defaulted=not event.label))
                    fate = Fate.LABELLED if event.label else WITH_DEFAULT[cause]
                except RefusalError as refusal:
                    self.agenda.append(Refused(record, key, refusal))
            shard.waiting.settle(ticket, fate)
        return True

    def _give_up(self, shard: Shard, tickets: Iterator[Ticket], cause: str) -> bool:
        for key, row_id in tickets:
            if not self._endings_left:
                return False
            self._endings_left -= 1
            if label := shard.early.pop((key, row_id)):
                why = RefusalError(Reason.ORPHAN_LABEL, f"id {quoted(row_id)}: {cause}")
                self.agenda.append(Refused(label.record, key, why, label.is_cut))
        return True


def _late_labels(ids: list[Any], values: list[float], annotations: list[Inputs]) -> Examples:
    said = {row: each for row, each in enumerate(annotations) if each}
    return Examples([None] * len(ids), values, ids, said)


def _with_annotations(rows: Examples, tickets: list[Any], shard: Shard) -> Examples:
    """Late labels with their events' features, and with the weight or action that they name."""
    inputs = list(rows.inputs)
    for row, said in (rows.annotations or {}).items():
        if event := shard.waiting.events.get(tickets[row]):
            inputs[row] = (*event.inputs[: -len(said)], *said)
    return Examples(inputs, rows.labels, rows.ids)


def _only(kept: list[bool], tickets: list[Any], rows: Examples) -> tuple[list[Any], Examples]:
    if all(kept):
        return tickets, rows
    inputs, labels = compress(rows.inputs, kept), compress(rows.labels or (), kept)
    return list(compress(tickets, kept)), Examples(list(inputs), list(labels), None)
