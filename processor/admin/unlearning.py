"""`models unlearn` on a cluster: the stored state and the input in, and one transaction out."""

from collections import defaultdict
from contextlib import suppress
from itertools import chain
from typing import final

from processor.admin.dead_letters import DeadLetters, Message
from processor.admin.rewind import Rewind, as_time
from processor.admin.stored_models import StoredModels
from processor.admin.unwanted import KAFKA_KEY, Unwanted
from processor.engine.stream import Stream
from processor.refusals import RefusalError
from processor.settings import Settings
from processor.state.partition import models_first
from processor.topics.merged_reader import read_merged
from processor.topics.progress import Show
from processor.topics.registry import Registry
from processor.topics.topology import partitions_of
from producers.errors import DriftlineError
from producers.records import Offsets, Record


@final
class Unlearning:
    """Making one does all the work in temporary stores, for the one stream in `settings`."""

    def __init__(
        self,
        store: StoredModels,
        settings: Settings,
        start: int | None,
        end: int | None,
        where: tuple[str, str] | None,
        show: Show,
    ) -> None:
        (name,) = settings.streams
        self._store, self._settings, self._show = store, settings, show
        self._registry, self._has_times = Registry(settings), (start, end) != (None, None)
        self._ends = store.begin_edit(create_topics=False)
        if not self._ends:
            raise DriftlineError(f"stream {name!r} of {settings.name!r} has no stored model yet")
        schemas = self._registry.schemas
        self._live = live = Stream(settings, name, len(self._ends), schemas)
        self._stored = store.copy(self._ends, show)
        for partition, stored in self._stored.items():
            live.open(partition).load(models_first(stored.entries))
        self._unwanted = unwanted = Unwanted.of(live.blueprint, start, end, where)
        self._letters = DeadLetters(store.admin, settings, show)
        self._rewind = Rewind(settings, live, unwanted, self._letters.never_read(name), schemas)
        self._barred = self._letters_of(unwanted) if where else {}
        self._replay()
        if count := self._rewind.unread:
            raise DriftlineError(
                f"the workers have yet to read {count:,} of those record(s), and would learn them. "
                "Nothing was changed. Let them catch up first, with `driftline run --until-idle`"
            )
        self._rewind.require_all_else_learned()

    @property
    def is_needed(self) -> bool:
        return self._rewind.records_found > 0 or bool(self._barred)

    @property
    def summary(self) -> str:
        rewind = self._rewind
        barred = f" {len(self._barred):,} dead letter(s) are barred from a redrive." * bool(
            self._barred
        )
        if not rewind.records_found:
            outcome = "." if barred else ", so nothing is changed."
            hint = " --from and --to go by Kafka's timestamps." * self._has_times
            if self._unwanted.field not in (None, KAFKA_KEY, *self._live.settings.fields):
                hint += f" Check the spelling of {self._unwanted.field!r}, which is no feature."
            return f"No record that the models have had is among those{outcome}{barred}{hint}"
        origin = "a checkpoint" if all(rewind.needs.values()) else "the prior"
        before, after = rewind.rows
        return (
            f"Found {rewind.records_found:,} record(s). Went back to {origin}, and learned the "
            f"{rewind.records_kept:,} others since {as_time(rewind.since or 0)} again. That takes "
            f"{before - after:,} row(s) from the models.{barred}"
        )

    @property
    def copies(self) -> str:
        settings, live = self._settings, self._live
        topics = ", ".join(map(repr, (*live.settings.topics, *settings.output_topics)))
        earlier = "The models keep what they learned before --from, or had when imported. "
        return earlier * (self._unwanted.start is not None) + (
            f"Copies remain in {live.state_topic!r} until compaction, in {topics} until "
            f"retention, in {live.repartition_topic!r} as long as in the input, in any export, "
            "and in the folders under `state_dir` until you delete those."
        )

    def commit(self) -> None:
        outputs = [self._letters.settled(*each) for each in self._barred.items()]
        if outputs:
            self._letters.create_ledger()
        results = self._rewind.results() if self._rewind.records_found else {}
        changes = self._store.differences(self._stored, results)
        self._store.commit_edit(chain(outputs, changes), self._ends)

    def _letters_of(self, unwanted: Unwanted) -> dict[Message, list[tuple[int, int]]]:
        """Those that a redrive could otherwise still teach."""
        live, found = self._live, defaultdict(list)
        for letter in self._letters.letters():
            if letter.message.stream == live.name and not self._letters.is_redriven(letter):
                record, message = Record(*letter.message[1:], None, letter.value), None
                self._registry.fetch_for([record], patience=None)
                with suppress(RefusalError):
                    message = live.decode.decoder_of(record).message(record)
                about = letter.fields["key"], record.timestamp, live.blueprint
                if unwanted.taken_from(message, *about) is not message:
                    found[letter.message].append(letter.place)
        return found

    def _replay(self) -> None:
        rewind, live, admin = self._rewind, self._live, self._store.admin
        topics = admin.describe_topics([live.repartition_topic, *live.settings.topics])
        for name in (live.repartition_topic, *live.settings.topics):
            known = {state.progress.topic_ids.get(name) for state in live.states.values()} - {None}
            if name not in topics or (topics[name].id and known - {topics[name].id}):
                raise DriftlineError(f"the topic {name!r} has been deleted, so nothing was changed")
        for name in live.settings.topics:
            if "compact" in admin.topic_configs(name).get("cleanup.policy", ""):
                raise DriftlineError(
                    f"the topic {name!r} is compacted, so it cannot be learned again"
                )
        # Among equal times, as in a worker: what a server has handed over, events, and labels.
        order = (live.repartition_topic, *live.settings.topics)
        places = partitions_of({name: topics[name].partitions for name in order})
        places = [p for p in places if p.partition in live.states or p.topic in order[2:]]
        self._require_input(oldest := admin.first_offsets(places))
        rewind.go_back()
        starts, found = rewind.starts(oldest), admin.high_watermarks(places)
        ends, done = {place: found[place] for place in places}, 0
        total = sum(max(0, ends[place] - starts[place]) for place in places)
        for records in read_merged(self._settings, self._registry, starts, ends, rewind.time_of):
            rewind.feed(records)
            self._show("learning again", done := done + len(records), total)
        self._require_input(admin.first_offsets(places))  # Retention may have struck meanwhile.

    def _require_input(self, oldest: Offsets) -> None:
        for place, first in self._rewind.firsts.items():
            if place not in oldest:
                cause = f"{place.topic!r}, which the stream no longer reads"
            elif first < oldest[place]:
                is_input = place.topic in self._live.settings.topics
                cause = (
                    f"{'' if is_input else 'what `serve` and `redrive` sent by '}{place.topic!r}, "
                    f"partition {place.partition}, from offset {first:,}, and that now begins at "
                    f"{oldest[place]:,}"
                )
            else:
                continue
            remedy = "Try a later --from, and for next time a longer retention"
            if not self._live.settings.checkpoint_every:
                remedy = "For next time, set `checkpoint_every`"
            raise DriftlineError(
                f"the input since the last checkpoint before those records is gone: it needs "
                f"{cause}. Nothing was changed. {remedy}"
            )
