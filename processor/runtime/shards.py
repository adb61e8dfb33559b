"""The shards that a worker has in memory, and bringing them in line with its partitions."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from typing import Any, final

from kafka.errors import KafkaTimeoutError

from processor.engine import Engine, Shard
from processor.runtime import clients
from processor.runtime.offsets import Bookmarks, signed
from processor.runtime.restore import STALL_SECONDS, read_state
from processor.runtime.status import Status
from processor.runtime.topology import ShardId, Topology

log = logging.getLogger(__name__)


@final
class Shards:
    def __init__(self, engine: Engine, topology: Topology, admin: Any, status: Status) -> None:
        self._engine = engine
        self._topology = topology
        self._admin = admin
        self._status = status
        self._open: dict[ShardId, Shard] = {}

    def keep_only(self, kept: set[ShardId]) -> None:
        for shard in self._open.keys() - kept:
            self._engine.close(*shard)
            del self._open[shard]

    def restore(self, wanted: set[ShardId], consumer: Any, tick: Callable[[], None]) -> None:
        """Load those that are not in memory. `tick` is called often, and may raise to give up."""
        missing = sorted(wanted - self._open.keys())
        if not missing:
            return
        began = time.monotonic()
        sources = {source for shard in missing for source in self._sources(shard)}
        committed = {source: _settled_offset(consumer, source, tick) for source in sources}
        try:
            records = self._load(missing, tick)
            self._place(missing, committed)
        except BaseException:
            self.keep_only(self._open.keys() - set(missing))
            raise
        seconds = time.monotonic() - began
        self._status.restores.observe(seconds)
        log.info("Restored %d partition(s), %d records, in %.1f s.", len(missing), records, seconds)

    def advance(self, positions: dict[Any, int]) -> None:
        """Take note of offsets that held no record, such as transaction markers."""
        for shard_id, shard in self._open.items():
            for source in self._sources(shard_id):
                if positions[source] > shard.offsets[source.topic]:
                    shard.skip_to(source.topic, positions[source])

    def group_offsets(self) -> dict[Any, Any]:
        """For each partition, how far its slowest stream has come."""
        readers: dict[Any, dict[str, int]] = defaultdict(dict)
        for shard_id, shard in self._open.items():
            for source in self._sources(shard_id):
                readers[source][shard_id.stream] = shard.offsets[source.topic]
        return {source: signed(min(each.values()), each) for source, each in readers.items()}

    def _sources(self, shard: ShardId) -> tuple[Any, Any]:
        return self._topology.input_of(shard), self._topology.repartition_of(shard)

    def _load(self, missing: list[ShardId], tick: Callable[[], None]) -> int:
        self._open |= {shard: self._engine.open(*shard) for shard in missing}
        loading = {self._topology.state_of(shard): self._open[shard] for shard in missing}
        ends = clients.high_watermarks(self._admin, loading)
        count = 0
        with closing(read_state(self._topology.settings.kafka, ends)) as polls:
            for batches in polls:
                for partition, records in batches.items():
                    count += len(records)
                    for record in records:
                        loading[partition].load(record.key, record.value)
                tick()
        for shard in loading.values():
            shard.finish_loading()
            tick()
        return count

    def _place(self, restored: list[ShardId], committed: dict[Any, Any]) -> None:
        firsts = clients.first_offsets(self._admin, committed)
        ends = clients.high_watermarks(self._admin, committed)
        for shard_id in restored:
            shard, stream = self._open[shard_id], shard_id.stream
            starts = (self._topology.settings.streams[stream].start, "earliest")
            for source, start in zip(self._sources(shard_id), starts, strict=True):
                stored = shard.offsets.get(source.topic)
                known = Bookmarks(
                    stream, source, stored, committed[source], firsts[source], ends[source]
                )
                if (offset := known.resume_offset(start)) != stored:
                    shard.skip_to(source.topic, offset)
                self._status.lost_offsets.labels(stream).inc(known.lost)


def _settled_offset(consumer: Any, partition: Any, tick: Callable[[], None]) -> Any:
    """A read_committed consumer's answer waits for pending transactions; the admin's does not."""
    deadline = time.monotonic() + STALL_SECONDS
    while True:
        try:
            return consumer.committed(partition, metadata=True, timeout_ms=500)
        except KafkaTimeoutError:
            if time.monotonic() > deadline:
                raise
            tick()
