"""The way of a poll's records through one stream.

    records ─▶ decode ─▶ route ─▶ parse ─▶ join ─▶ look ahead ─▶ compute ─▶ emit
               └── a batch of messages ──┘  └───────── an agenda of jobs ─────────┘

`Stream.process` has these stages in order. Each is a module.
"""

from collections.abc import Callable, Iterable
from typing import Any, final

from processor.codecs.schemas import Schemas
from processor.engine import hand_overs
from processor.engine.agenda import Agenda
from processor.engine.batch import Batch
from processor.engine.bookkeeping import Bookkeeping
from processor.engine.compute import compute
from processor.engine.decode import Decode
from processor.engine.emit import Emitter
from processor.engine.join import Join
from processor.engine.parse import Parse
from processor.engine.route import Route, key_partitions
from processor.engine.series import look_ahead
from processor.learning.blueprint import Blueprint
from processor.learning.runner import Results
from processor.settings import Settings
from processor.state.partition import PartitionState
from processor.store.store import Store
from producers.records import Output, Record


@final
class Stream:
    """With `retries_orphans`, a label that finds no event gets a retry (hand_overs.py)."""

    def __init__(
        self,
        settings: Settings,
        name: str,
        partitions: int,
        schemas: Schemas,
        retries_orphans: bool = False,
    ) -> None:
        self.name, self.settings = name, settings.streams[name]
        self.blueprint = blueprint = Blueprint(self.settings)
        self.state_topic = settings.state_topic(name)
        self.repartition_topic = settings.repartition_topic(name)
        self.topics = {*self.settings.topics, self.repartition_topic}
        self.key_partitions = key_partitions(self.settings, partitions)
        self.states: dict[int, PartitionState] = {}  # of the partitions that are open
        self._emitter, self._retries_orphans = Emitter(settings, name, blueprint), retries_orphans
        self.statistics = self._emitter.statistics
        self.decode = Decode(blueprint, schemas, self.repartition_topic, self.key_partitions)
        self.route = Route(self.repartition_topic, self.key_partitions, self.states)
        self.parse = Parse(blueprint, self.decode, self._emitter.require_room)
        self.stages: list[Callable[[Batch], Batch]] = [self.route, self.parse]
        self.watch: Callable[[Results], Results] = lambda results: results  # for a backtest

    @property
    def layout(self) -> list[Any]:
        """The settings under which a local copy of its state was checked and indexed."""
        own = self.settings
        return [self.blueprint.shape, self.key_partitions, own.label_topic, bool(own.idle_timeout)]

    def open(self, partition: int, store: Store | None = None) -> PartitionState:
        """By default it is empty, and uses a temporary folder if it grows large."""
        self.states[partition] = state = PartitionState(
            store or Store(),
            self.blueprint,
            (self.name, partition),
            self.key_partitions if self.settings.has_keys else 1,
            lambda key: self.route.partition_of(key) == partition,
        )
        if self.key_partitions > 1 and not self.settings.uses_kafka_key:
            state.let_labels_overtake()  # A label may be in another partition than its event.
        if self.statistics.health:
            self.statistics.health.start_afresh()
        return state

    def process(self, records: Iterable[Record]) -> tuple[list[Output], bool]:
        """The outputs, in the order of their causes, and whether they are all there are."""
        states, agenda, due = self.states, Agenda(self.blueprint), None
        join = Join(self.blueprint, states, agenda, self.statistics)
        books = Bookkeeping(self.settings, states, self.statistics, self.repartition_topic)
        is_ready = all(map(join.learn_early_labels, states.values()))  # A pause may have left some.
        is_ready = is_ready and all(map(join.punctuator.go_on_closing, states.values()))
        for batch in self.decode.batches(books.unread(records)) if is_ready else ():
            for stage in self.stages:
                batch = stage(batch)
            batch, due = books.until_checkpoint(batch)
            taken = join(batch)
            books.note_taken(taken)
            if agenda.is_full or due:
                break
        outputs = self._outputs(agenda)
        if due and not agenda.is_full:
            due.take_checkpoint()
        return outputs, not (agenda.is_full or due)

    def finish(self, ends_waits: bool) -> list[Output]:
        """For a backtest whose records have run out: score what no slower label can now follow.

        With `ends_waits`, first every event that still waits times out.
        """
        outputs: list[Output] = []
        while True:
            agenda = Agenda(self.blueprint)
            Join(self.blueprint, self.states, agenda, self.statistics).punctuator.finish(ends_waits)
            outputs += self._outputs(agenda)
            if not agenda.is_full:
                return outputs

    def close_periods(self, until: int) -> list[Output]:
        """For a table, which is known to have all the rows of the periods that end by then."""
        for state in self.states.values():
            watermark = state.progress.watermark
            watermark.now, watermark.cause = max(watermark.now or until, until), ("", 0, 0, 0, 0)
        outputs, is_finished = list[Output](), False
        while not is_finished:
            some, is_finished = self.process([])
            outputs += some
        return outputs

    def _outputs(self, agenda: Agenda) -> list[Output]:
        steps = agenda.steps
        if agenda.requests and self.blueprint.forecaster:
            look_ahead(self.blueprint.forecaster, agenda)
        if self._retries_orphans:
            steps = hand_overs.with_retries(steps, self.route)
        # This is lazy, so that one call's results are emitted while the next call runs.
        results = compute(self.blueprint, self.name, steps, self.states, self.route.partition_of)
        outputs = self._emitter.outputs(steps, map(self.watch, results))
        for state in self.states.values():
            state.trim()
        return outputs
