"""An entity's past in a few dozen numbers, and the columns that a model reads from them.

Counts and sums over windows would need a list of events. Sums that fade by half in a set time do
the same job in a fixed space. One more summary, of all of a model's rows, is that of the
population: how far each number usually varies, and the usual label.

Each column is of about unit size, so a model needs no scale for it. A scale would settle on the
first rows, when no entity has a past yet.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_HOUR, _DAY = 3600.0, 86_400.0
# Half-lives in seconds, by the words for them. A model can tell any pace between and beyond these
# from the time since the last event, and from the latest label. More spans only add noise.
EVENT_SPANS = {"hour": _HOUR, "day": _DAY, "quarter": 90 * _DAY}
LABEL_SPANS = {"week": 7 * _DAY, "quarter": 90 * _DAY}
LONGEST_IDLE = 400 * _DAY  # after which an entity is new again

_EVENT_RATES, _LABEL_RATES = (
    [-math.log(2) / span for span in spans.values()] for spans in (EVENT_SPANS, LABEL_SPANS)
)
_RECENT, _USUAL = list(EVENT_SPANS).index("day"), -1
_POPULATION_ROWS = 20_000
_SEEN_BITS = 256
# A step in time is believed at once if it is under a month, or a few times a recent one.
_BELIEVED, _STEPS, _STEP_KEPT = 31 * _DAY, 4, 0.99

exp, log, log1p = math.exp, math.log, math.log1p


@dataclass(slots=True)
class Summary:
    """Times are in seconds. Its lists are replaced and never changed, so a copy may share them."""

    last: float
    events: Sequence[float] = ()  # by span
    usual: Sequence[Sequence[float]] = ()  # by number: the weight of its values, and their mean
    recent: Sequence[float] = (0.0, 0.0)  # the same for the first number, fading faster
    seen: int = 0  # a Bloom filter of the categories that have come with it
    labelled: float = 0.0  # when the latest label came
    labels: Sequence[Sequence[float]] = ()  # by span: their count, and the sum of each output
    latest: Sequence[float] = ()  # label, by output
    changed: float = 0.0  # since when its labels have all been that one
    # The last hand-over from each of the latest servers, which tells them what has been counted.
    servers: dict[str, int] = field(default_factory=dict)
    stamp: Any = None  # for its expiry


@dataclass(slots=True)
class Population:
    """Running moments over a model's recent rows: a count, a mean and a variance of each."""

    now: float = 0.0  # the time of its latest event
    numbers: Sequence[Sequence[float]] = ()
    outputs: Sequence[Sequence[float]] = ()
    stamp: Any = None
    step: float | None = None  # the longest from one event to the next, fading with each event
    is_in_doubt: bool = False  # whether its latest event was too far off to be believed

    def note_event(self, time: float, numbers: Sequence[float]) -> float:
        """Gives the time at which the event counts.

        A wrong time, far ahead or behind, would fade all that is known of its entities. So such an
        event counts as if it had come now, and only a second in a row shows that time has jumped.
        """
        self.numbers, step = _with_values(self.numbers, numbers), abs(time - self.now)
        is_far = self.step is not None and step > max(_BELIEVED, _STEPS * self.step)
        self.is_in_doubt = is_far and not self.is_in_doubt
        if self.is_in_doubt:
            return self.now
        if self.now:
            self.step = max(step, _STEP_KEPT * (self.step or 0.0))
        self.now = time if _moves_time(self.now, time) else self.now
        return time

    def note_label(self, new: Sequence[float] | None, old: Sequence[float] | None) -> None:
        if old is None:
            self.outputs = _with_values(self.outputs, new or ())
        elif self.outputs:
            changes = zip(
                self.outputs, new or [mean for _, mean, _ in self.outputs], old, strict=True
            )
            self.outputs = [
                (
                    rows,
                    mean + (a - b) / rows,
                    max(variance + ((a - mean) ** 2 - (b - mean) ** 2) / rows, 0.0),
                )
                for (rows, mean, variance), a, b in changes
            ]


def dump(value: Summary | Population) -> dict[str, Any]:
    facts = {name: getattr(value, name) for name in value.__slots__}
    return facts | {"seen": f"{value.seen:x}"} if isinstance(value, Summary) else facts


def load(facts: Mapping[str, Any]) -> Any:
    if "seen" not in facts:
        return Population(**{name: facts[name] for name in Population.__slots__ if name in facts})
    summary = Summary(*map(facts.__getitem__, Summary.__slots__))
    summary.seen = int(facts["seen"], 16)
    return summary


def _with_values(
    moments: Sequence[Sequence[float]], values: Sequence[float]
) -> list[Sequence[float]]:
    after: list[Sequence[float]] = []
    for old, value in zip(moments or [(0, 0.0, 0.0)] * len(values), values, strict=True):
        if value == value:
            rows, gap = min(old[0] + 1, _POPULATION_ROWS), value - old[1]
            old = rows, old[1] + gap / rows, (1 - 1 / rows) * (old[2] + gap * gap / rows)
        after.append(old)
    return after


def bit_of(field: int, code: float) -> int:
    """A category's place in `seen`, from a checksum of its field and the hash of its value."""
    return 1 << (field + int(code)) * 0x9E3779B1 % 4_294_967_291 % _SEEN_BITS


def current(summary: Summary | None, time: float) -> Summary:
    """A new one, unless it has had an event lately."""
    if summary and time - summary.last <= LONGEST_IDLE:
        return summary
    return Summary(time, servers=summary.servers if summary else {})


def note_event(summary: Summary, time: float, numbers: Sequence[float], bits: int) -> None:
    gap = max(time - summary.last, 0.0)
    kept = [exp(rate * gap) for rate in _EVENT_RATES]
    summary.events = [
        1 + k * n for k, n in zip(kept, summary.events or [0.0] * len(kept), strict=True)
    ]
    if numbers:
        usual, slowly = summary.usual or [(0.0, 0.0)] * len(numbers), kept[_USUAL]
        summary.usual = [
            _with_value(old[0], old[1], slowly, new)
            for old, new in zip(usual, numbers, strict=True)
        ]
        summary.recent = _with_value(
            summary.recent[0], summary.recent[1], kept[_RECENT], numbers[0]
        )
    if bits:
        is_full = summary.seen.bit_count() > _SEEN_BITS // 2
        summary.seen = bits if is_full else summary.seen | bits
    if _moves_time(summary.last, time):
        summary.last = time


def note_label(
    summary: Summary, time: float, new: Sequence[float] | None, old: Sequence[float] | None
) -> None:
    """Each is a label's outputs, or None. `new` takes the place of `old`."""
    none = [0.0] * len(new or old or ())
    change = [(new is not None) - (old is not None), *map(float.__sub__, new or none, old or none)]
    gap = max(time - summary.labelled, 0.0)
    earlier = summary.labels or [[0.0, *none]] * len(_LABEL_RATES)
    summary.labels = [
        [kept * total + step for total, step in zip(sums, change, strict=True)]
        for sums, kept in zip(earlier, [exp(rate * gap) for rate in _LABEL_RATES], strict=True)
    ]
    if [*(new or ())] != [*summary.latest]:
        summary.changed = time
    summary.labelled, summary.latest = time, new or ()


def event_columns(summary: Summary, time: float) -> list[float]:
    if not summary.events:
        return [*[-1.0] * len(_EVENT_RATES), _of_gap(LONGEST_IDLE)]
    gap = max(time - summary.last, 0.0)
    columns = [
        log1p(n * exp(rate * gap)) * 0.6 - 1
        for n, rate in zip(summary.events, _EVENT_RATES, strict=True)
    ]
    return [*columns, _of_gap(gap)]


def number_columns(
    summary: Summary, time: float, numbers: Sequence[float], population: Population
) -> list[float]:
    """Each number against the entity's usual, and then the first one's recent values."""
    if not (summary.usual and population.numbers):
        return [0.0] * (len(numbers) + bool(numbers))
    columns = [
        _in_spreads(value - mean, variance) if weight and value == value else 0.0
        for value, (weight, mean), (_, _, variance) in zip(
            numbers, summary.usual, population.numbers, strict=True
        )
    ]
    weight = summary.recent[0] * exp(_EVENT_RATES[_RECENT] * max(time - summary.last, 0.0))
    rise = (summary.recent[1] - summary.usual[0][1]) * weight / (weight + 0.5)
    return [*columns, _in_spreads(rise, population.numbers[0][2])]


def label_columns(
    summary: Summary, time: float, population: Population, outputs: int, are_shares: bool
) -> list[float]:
    """The fading mean of its labels, drawn by one row towards that of all, against that of all.
    With several outputs it is for the longest span. With one it is for each, and is followed by
    the latest label, and by that times how long the labels have stayed so."""
    if not (summary.labels and population.outputs):
        return [0.0] * (len(_LABEL_RATES) + 2 if outputs == 1 else outputs)
    gap, columns = max(time - summary.labelled, 0.0), []
    spans = slice(None if outputs == 1 else -1, None)
    for (count, *sums), rate in zip(summary.labels[spans], _LABEL_RATES[spans], strict=True):
        kept = exp(rate * gap)
        for total, (rows, mean, variance) in zip(sums, population.outputs, strict=True):
            if are_shares:
                usual = (max(rows * mean, 0.0) + 0.5) / (rows + 1)
                odds = (kept * max(total, 0.0) / usual + 1) / (
                    kept * max(count - total, 0.0) / (1 - usual) + 1
                )
                columns.append(log(odds) / 2)
            else:
                columns.append(
                    _in_spreads(
                        kept * (total - count * mean) / (kept * max(count, 0.0) + 1), variance
                    )
                )
    if outputs == 1:
        _, mean, variance = population.outputs[0]
        latest = summary.latest[0] if summary.latest else mean
        columns.append(2 * (latest - mean) if are_shares else _in_spreads(latest - mean, variance))
        columns.append(columns[-1] * log1p(max(time - summary.changed, 0.0) / _DAY) / 2)
    return columns


def events_in(column: float) -> float:
    """With `seconds_in`, it undoes `event_columns` for people."""
    return round(math.expm1((column + 1) / 0.6), 1)


def seconds_in(column: float) -> float:
    return round(math.expm1(3 * column + 10), 1)


def _moves_time(latest: float, time: float) -> bool:
    """An event that is a little late counts as if it had come now. One that is far behind sets the
    time back, or a single stamp from the future would stop it for good."""
    return not latest - _DAY <= time <= latest


def _of_gap(seconds: float) -> float:
    return (log1p(seconds) - 10) / 3


def _with_value(weight: float, mean: float, kept: float, value: float) -> tuple[float, float]:
    if value != value:
        return kept * weight, mean
    weight = kept * weight + 1
    return weight, mean + (value - mean) / weight


def _in_spreads(gap: float, variance: float) -> float:
    return 2 * math.asinh(min(max(gap / (math.sqrt(variance) + 1e-150), -1e3), 1e3) * 0.75)
