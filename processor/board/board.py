"""The streams of one application, as its metrics and dead-letter topics tell of them."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, final

from processor.board.histories import Histories
from processor.board.records import parse_output, point_of, preview
from processor.messages.schemas import DeadLetter, Report
from processor.settings import Settings
from producers.records import Record

THROUGHPUT_SECONDS = 120
_MAX_STREAMS = 1000
_MAX_DEAD_LETTERS = 20

_Listener = Callable[[Report | DeadLetter], None]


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
            self.dead_letters.appendleft(preview(output))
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
            output = parse_output(record.value)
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
