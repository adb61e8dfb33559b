"""Filling the producer's batches without paying for `send` on every record.

`send` takes about as long as learning from a small message, most of it in checks that are the same
for a whole partition and in a future for each record. So only the first record of a batch goes
through it, and the rest are appended to the batch that it opened. They share that record's fate.
"""

import time
from collections.abc import Iterator
from typing import Any

from processor.engine import Output


def keep_batches_whole(producer: Any) -> None:
    """The client would split one that is refused as too large, and no future would follow half."""
    producer._sender._can_split = lambda *_: False


def send_all(producer: Any, partition: Any, outputs: list[Output]) -> list[Any]:
    """Queue these in order, stamped with the present time. Returns a future for each batch."""
    now, rest, futures = int(time.time() * 1000), iter(outputs), []
    leader = next(rest, None)
    while leader is not None:
        topic, _, key, value, headers = leader
        future = producer.send(topic, value, key, list(headers), partition.partition, now)
        futures.append(future)
        leader = _fill(producer._accumulator, partition, future._produce_future, rest, now)
    return futures


def _fill(
    accumulator: Any, partition: Any, outcome: Any, rest: Iterator[Output], now: int
) -> Output | None:
    """Returns the first record that the batch with this outcome did not take."""
    with accumulator._tp_lock(partition):
        queue = accumulator._batches[partition]
        if not queue or queue[-1].produce_future is not outcome:  # It is on its way already.
            return next(rest, None)
        append = queue[-1].records.append
        for output in rest:
            if append(now, output.key, output.value, output.headers) is None:
                return output
    return None
