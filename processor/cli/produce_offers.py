"""`driftline produce offers`: a producer that closes the loop.

It sends a visitor, reads the pick from the predictions, shows that offer, and sends the reward.
"""

import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Annotated, Any, final

import orjson
import typer

from processor.cli.options import BootstrapServers, Config, tell, until_interrupted
from processor.settings import StreamSettings, load_settings
from producers import DriftlineError, Producer
from producers.records import Record
from producers.synthetic.offers import OFFERS, Shop

_MOST_WAITING = 100  # visitors, so that a worker which is away finds no backlog
_TOLD_EVERY = 500  # visitors
_PATIENCE = 15.0  # seconds


@final
class _Loop:
    def __init__(self, shop: Shop, producer: Producer, stream: StreamSettings) -> None:
        self._shop, self._producer = shop, producer
        self._id_field, self._reward_fields = stream.id_field, (stream.action_field, stream.target)
        self._run = uuid.uuid4().hex[:8]  # An earlier run's ids may still be known.
        self.waiting: dict[str, dict[str, Any]] = {}
        self.sent = 0
        self._outcomes: list[tuple[float, ...]] = []

    def admit(self) -> None:
        name, visitor = f"{self._run}-{self.sent}", self._shop.visitor(self.sent)
        self.waiting[name], self.sent = visitor, self.sent + 1
        self._producer.send(visitor | {self._id_field: name})

    def reward(self, records: Iterable[Record]) -> None:
        for item in (item for record in records for item in _items(record)):
            if visitor := self.waiting.pop(item.get("id", ""), None):
                bought = int(self._shop.buys(visitor, item.get("action")))
                reward = zip(self._reward_fields, (item["action"], bought), strict=True)
                self._producer.send({self._id_field: item["id"], **dict(reward)})
                chances = self._shop.chances(visitor).values()
                self._outcomes.append((bought, sum(chances) / len(chances), max(chances)))
            if len(self._outcomes) == _TOLD_EVERY:
                self.tell()

    def tell(self) -> None:
        if count := len(self._outcomes):
            got, even, best = (sum(each) / count for each in zip(*self._outcomes, strict=True))
            typer.echo(
                f"{self.sent - len(self.waiting):,} visitors: {got:.1%} of the last {count} bought "
                f"(with an even split {even:.1%} would, and at best {best:.1%})"
            )
        self._outcomes.clear()


def _items(record: Record) -> list[dict[str, Any]]:
    with suppress(ValueError, KeyError, TypeError):
        return orjson.loads(record.value or b"")["predictions"]
    return []


def offers(
    config: Config,
    steps: Annotated[
        int | None, typer.Option(min=0, help="Stop after this many visitors (default: never).")
    ] = None,
    rate: Annotated[float, typer.Option(min=0, help="Visitors a second, 0 for no limit.")] = 100,
    season: Annotated[
        int, typer.Option(min=0, help="Visitors between changes of taste; 0 for none.")
    ] = 5000,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the random numbers.")] = 0,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Play the shop of examples/offers.toml: send visitors, read each pick, send its reward."""
    from processor.topics.reader import TopicReader

    settings = load_settings(config, bootstrap_servers)
    streams = (each for each in settings.streams.values() if {*each.actions} == {*OFFERS})
    if not ((stream := next(streams, None)) and stream.label_timeout):
        raise DriftlineError(
            f"{config} needs a stream with a `label_timeout` and the `actions` {list(OFFERS)}"
        )
    with (
        TopicReader(settings.kafka, [settings.predictions_topic], last=0) as reader,
        Producer(stream.topic, settings.kafka, partitions=stream.partitions) as producer,
    ):
        loop = _Loop(Shop(season, seed), producer, stream)
        due = answered = time.monotonic()
        with until_interrupted():
            while loop.sent != steps or loop.waiting:
                due = max(due, (now := time.monotonic()) - 0.1)
                while due <= now and loop.sent != steps and len(loop.waiting) < _MOST_WAITING:
                    loop.admit()
                    due += 1 / rate if rate else 0
                waiting = len(loop.waiting)
                loop.reward(reader.poll(0.02))
                if not waiting or len(loop.waiting) < waiting:
                    answered = now
                elif now > answered + _PATIENCE:
                    tell([f"no pick has come. Is `driftline run {config}` running?"])
                    answered = float("inf")
        loop.tell()
