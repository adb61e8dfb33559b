"""What an onlooker remembers of an application's output, in bounded memory.

`watch`, `dashboard` and `demo` all draw from a `Board`, which follows the metrics and dead-letter
topics. Anyone may have written to those, so each record is checked. A report is then cut down to a
`Point` in its model's history, and a dead letter to a preview.
"""

import base64
import heapq
import sys
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Annotated, Any, NamedTuple, Protocol, final

import orjson
from pydantic import Field, TypeAdapter

from processor.messages.schemas import DeadLetter, Report
from processor.settings import Settings
from producers.records import Record

MAX_COEFFICIENTS = 8
_MAX_EFFECTS, _MAX_MEMBERS, _MAX_ACTIONS = 12, 16, 8
_HEAD_START = 1.5
_PREVIEW = 300
HISTORY = 500
BUDGET = 128 << 20
_BYTES_PER_MODEL = 200  # A list and its slot in the dictionary.
_SPARED = 16
THROUGHPUT_SECONDS = 120
_MAX_STREAMS = 1000
_MAX_DEAD_LETTERS = 20

_OUTPUT: TypeAdapter[Report | DeadLetter] = TypeAdapter(
    Annotated[Report | DeadLetter, Field(discriminator="type")]
)

Key = str | None
_Listener = Callable[[Report | DeadLetter], None]


class Point(NamedTuple):
    """One report. Its `score_name` says whether a score is an accuracy, a reward or an error."""

    step: int
    rows_seen: int
    drift: bool
    update: str
    parameters: int
    q: float | None
    mean_std: float | None
    coefficients: list[tuple[str, float, float]]  # name, mean, standard deviation
    effects: list[tuple[str, float, float | None]]  # name, size, uncertainty; the strongest first
    members: dict[str, float]  # their weights in a blend
    batch_nll: float | None
    nll: float | None
    total_nll: float | None
    baseline_nll: float | None
    score_name: str
    batch_score: float | None
    score: float | None
    total_score: float | None
    baseline_score: float | None
    total_baseline_score: float | None
    baseline_name: str | None
    coverage: float | None
    auc: float | None
    total_auc: float | None
    shares: dict[str, float]  # of the actions that were lately taken most


def _parse_output(value: bytes | None) -> Report | DeadLetter | None:
    try:
        output = _OUTPUT.validate_json(value or b"")
        if isinstance(output, DeadLetter):
            _preview(output)  # which may find its value not to be Base64
        return output
    except ValueError:
        return None


def point_of(report: Report, before: Iterable[Point] = ()) -> Point:
    metrics, baseline, posterior = report.metrics, report.baseline, report.posterior
    score = next(name for name in ("accuracy", "reward", "mae") if hasattr(metrics.total, name))
    # What an even split would have earned is an estimate, and only that over all rows is steady.
    even_split = getattr(baseline.total, "value", None)
    shown = {name for point in before for name, *_ in point.coefficients}
    effects = getattr(posterior, "effects", [])[:_MAX_EFFECTS]
    members = islice(getattr(posterior, "members", {}).items(), _MAX_MEMBERS)
    return Point(
        step=report.step,
        rows_seen=report.rows_seen,
        drift=report.drift,
        update=report.update,
        parameters=posterior.parameters,
        q=posterior.q,
        mean_std=posterior.mean_std,
        coefficients=_clearest_coefficients(posterior, shown),
        effects=[(each.name, each.size, each.uncertainty) for each in effects if each.size],
        members={name: round(weight or 0.0, 4) for name, weight in members},
        batch_nll=getattr(metrics.batch, "nll", None),
        nll=getattr(metrics.recent, "nll", None),
        total_nll=getattr(metrics.total, "nll", None),
        baseline_nll=getattr(baseline.recent, "nll", None),
        score_name="MAE" if score == "mae" else score,
        batch_score=getattr(metrics.batch, score, None),
        score=getattr(metrics.recent, score, None),
        total_score=getattr(metrics.total, score, None),
        baseline_score=even_split if report.actions else getattr(baseline.recent, score, None),
        total_baseline_score=even_split if report.actions else getattr(baseline.total, score, None),
        baseline_name=baseline.name,
        coverage=getattr(metrics.recent, "coverage", None),
        auc=getattr(metrics.recent, "auc", None),
        total_auc=getattr(metrics.total, "auc", None),
        shares=_largest_shares(report),
    )


def _largest_shares(report: Report) -> dict[str, float]:
    """In the report's order, so that two which swap ranks keep their places."""
    shares = {name: each.recent.share or 0.0 for name, each in (report.actions or {}).items()}
    largest = heapq.nlargest(_MAX_ACTIONS, shares, shares.__getitem__)
    return {name: round(share, 4) for name, share in shares.items() if name in largest}


def _preview(letter: DeadLetter) -> dict[str, Any]:
    """Its fields, with the start of each text, and of the `value` that it quotes."""
    fields = letter.model_dump(include={"type", "stream", "key", "timestamp", "source"})
    fields |= {"reason": letter.reason, "detail": letter.detail, "value": None}
    if letter.value_base64 is not None:
        start = base64.b64decode(letter.value_base64[: 8 * _PREVIEW])
        fields["value"] = start.decode(errors="replace")
    return {
        name: text[:_PREVIEW] + "…" if isinstance(text, str) and len(text) > _PREVIEW else text
        for name, text in fields.items()
    }


def _clearest_coefficients(posterior: Any, shown: set[str]) -> list[tuple[str, float, float]]:
    """All of a few, or else those furthest from zero in standard deviations."""
    columns = zip(posterior.names or (), posterior.mean or (), posterior.std or (), strict=False)
    known = [(name, m, s) for name, m, s in columns if m is not None and s is not None]
    if len(known) <= MAX_COEFFICIENTS:
        return known

    def clarity(column: tuple[str, float, float]) -> float:
        name, mean, std = column
        # A head start for those already shown keeps the choice from flickering.
        return abs(mean) / (std or 1) + (_HEAD_START if name in shown else 0)

    clearest = set(heapq.nlargest(MAX_COEFFICIENTS, known, clarity))
    return [column for column in known if column in clearest]


@final
class Histories:
    """The latest points of every model of one stream, within a fixed number of bytes.

    Over its budget it halves the longest histories, and only then forgets the stalest models.
    The models that someone has looked at lately are spared both.
    """

    def __init__(self, budget: int = BUDGET) -> None:
        self._budget = budget
        self._size = 0
        # As JSON, a point takes a third of the room that it would as Python objects.
        self._models: OrderedDict[Key, list[bytes]] = OrderedDict()
        self._spared: deque[Key] = deque(maxlen=_SPARED)

    def __len__(self) -> int:
        return len(self._models)

    def add(self, key: Key, point: Point) -> int:
        """Keep the point, and return how many messages it stands for."""
        previous = self.latest(key, 1)
        advance = point.step - previous[0].step if previous else 1
        if advance <= 0:  # The model was reset or rolled back.
            self._forget(key)
        if key not in self._models:
            self._models[key] = []
            self._size += _BYTES_PER_MODEL + sys.getsizeof(key)
        self._models.move_to_end(key)
        packed = bytes(memoryview(orjson.dumps(tuple(point))))  # The copy sheds spare capacity.
        self._models[key].append(packed)
        self._size += sys.getsizeof(packed)
        self._shorten(key, HISTORY)
        if self._size > self._budget:
            self._shrink()
        return max(advance, 1)

    def latest(self, key: Key, count: int = HISTORY) -> list[Point]:
        """A model's last points, oldest first."""
        return [Point(*orjson.loads(packed)) for packed in self._models.get(key, [])[-count:]]

    def spare(self, key: Key) -> None:
        if key not in self._spared:
            self._spared.append(key)

    def search(self, text: str, limit: int) -> list[Key]:
        """Keys that hold `text` in any letter case: an exact match, then the latest to report."""
        folded = text.casefold()
        found = (k for k in reversed(self._models) if k != text and folded in (k or "").casefold())
        exact: list[Key] = [text] if text in self._models else []
        return [*exact, *islice(found, limit - len(exact))]

    def _shrink(self) -> None:
        """Make ample room, since this visits every model."""
        spared = set(self._spared)
        keys = [key for key in self._models if key not in spared]
        length = max((len(self._models[key]) for key in keys), default=0)
        while self._size > 0.75 * self._budget and (length := length // 2):
            for key in keys:
                self._shorten(key, length)
        for key in keys:
            if self._size <= 0.95 * self._budget:
                break
            self._forget(key)

    def _shorten(self, key: Key, length: int) -> None:
        points = self._models[key]
        if (excess := len(points) - length) > 0:
            self._size -= sum(map(sys.getsizeof, points[:excess]))
            del points[:excess]

    def _forget(self, key: Key) -> None:
        self._shorten(key, 0)
        del self._models[key]
        self._size -= _BYTES_PER_MODEL + sys.getsizeof(key)


class Reader(Protocol):
    """Follows topics: Kafka's, or those of the demo that runs without a broker."""

    connected: bool
    missing_topics: set[str]

    def poll(self, timeout: float = 0.2) -> Sequence[Record]: ...
    def close(self) -> None: ...


# From topics, and how many offsets before their ends to start (None: at their beginnings).
OpenReader = Callable[[list[str], int | None], Reader]


def output_topics(settings: Settings) -> list[str]:
    return [settings.metrics_topic, settings.dead_letters_topic]


@final
class StreamBoard:
    def __init__(self) -> None:
        self.models = Histories()
        self.dead_letters: deque[dict[str, Any]] = deque(maxlen=_MAX_DEAD_LETTERS)
        self.dead_letter_count = 0
        self._counts: dict[int, tuple[int, int]] = {}

    def add(self, output: Report | DeadLetter, second: int) -> None:
        if isinstance(output, DeadLetter):
            self.dead_letters.appendleft(_preview(output))
            self.dead_letter_count += 1
            return
        learned = self.models.add(output.key, point_of(output, self.models.latest(output.key, 1)))
        messages, rows = self._counts.get(second, (0, 0))
        self._counts[second] = (messages + learned, rows + output.rows)
        if len(self._counts) > THROUGHPUT_SECONDS + 2:
            del self._counts[min(self._counts)]

    def throughput(self, now: float) -> list[tuple[int, int]]:
        """Messages and rows learned in each of the last whole seconds, oldest first."""
        end = int(now - 0.5)  # A second is whole only once its last transaction has committed.
        return [self._counts.get(s, (0, 0)) for s in range(end - THROUGHPUT_SECONDS, end)]


@final
class Board:
    """One thread may `follow` while others read, if they hold `lock`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.lock = threading.Lock()
        self.streams = {name: StreamBoard() for name in settings.streams}
        self.unreadable = 0
        self.connected = True
        self.has_topic = False

    def follow(self, reader: Reader, tell: _Listener | None = None) -> None:
        """Take in one poll, and `tell` of each report and dead letter in it."""
        records = reader.poll()
        self.connected = reader.connected
        self.has_topic = self.settings.metrics_topic not in reader.missing_topics
        self.take(records, tell)

    def take(self, records: Iterable[Record], tell: _Listener | None = None) -> None:
        for record in records:
            output = _parse_output(record.value)
            with self.lock:
                if output is None or (stream := self._stream(output.stream)) is None:
                    self.unreadable += 1
                    continue
                stream.add(output, record.timestamp // 1000)
            if tell:
                tell(output)

    def notice(self) -> str | None:
        """Why there is nothing new to see, if there is a reason."""
        settings = self.settings
        if not self.connected:
            return f"Kafka at {settings.kafka.bootstrap_servers} is out of reach. Reconnecting…"
        if not self.has_topic:
            return (
                f"There is no topic {settings.metrics_topic} yet. "
                "Start the processor with `driftline run`, or check the name."
            )
        if not any(stream.models or stream.dead_letters for stream in self.streams.values()):
            return f"Waiting for the first report on {settings.metrics_topic}…"
        return None

    def _stream(self, name: str) -> StreamBoard | None:
        if name not in self.streams and len(self.streams) < _MAX_STREAMS:
            self.streams[name] = StreamBoard()
        return self.streams.get(name)
