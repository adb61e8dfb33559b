"""What is remembered of an application's output, in bounded memory.

`watch`, `dashboard` and `demo` all draw from a `Board`, which follows the metrics and dead-letter
topics. Anyone may have written to those, so each record is checked. A report is then cut down to a
`Point` in its model's history, and a dead letter to a preview.
"""

import threading
from collections.abc import Callable, Iterable
from typing import Annotated, final

from pydantic import Field, TypeAdapter

from processor.messages.schemas import DeadLetter, Report
from processor.monitoring.board.letters import preview
from processor.monitoring.board.streams import StreamBoard
from processor.monitoring.topics import Reader
from processor.settings import Settings
from producers.records import Record

_MAX_STREAMS = 1000

_OUTPUT: TypeAdapter[Report | DeadLetter] = TypeAdapter(
    Annotated[Report | DeadLetter, Field(discriminator="type")]
)

_Listener = Callable[[Report | DeadLetter], None]


def parse_output(value: bytes | None) -> Report | DeadLetter | None:
    try:
        output = _OUTPUT.validate_json(value or b"")
        if isinstance(output, DeadLetter):
            preview(output)  # which may find its value not to be Base64
        return output
    except ValueError:
        return None


def output_topics(settings: Settings) -> list[str]:
    return [settings.metrics_topic, settings.dead_letters_topic]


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
                if isinstance(output, DeadLetter):
                    stream.letters.add(
                        preview(output) | {"place": (record.partition, record.offset)}
                    )
                else:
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
        if not any(stream.models or stream.letters.counts for stream in self.streams.values()):
            return f"Waiting for the first report on {settings.metrics_topic}…"
        return None

    def _stream(self, name: str) -> StreamBoard | None:
        if name not in self.streams and len(self.streams) < _MAX_STREAMS:
            self.streams[name] = StreamBoard()
        return self.streams.get(name)
