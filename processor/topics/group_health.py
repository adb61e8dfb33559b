"""What workers tell of themselves through their consumer group.

With each commit, a worker notes a `beat` beside the offset of each repartition partition.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import orjson
from pydantic import BaseModel

from producers.records import GroupOffsets, TopicPartition


class Heartbeat(BaseModel):
    at: int  # in milliseconds
    topics: list[str]
    models: int
    waiting: int


def beat(topics: Sequence[str], models: int, waiting: int) -> str:
    """One word."""
    facts = {"at": time.time_ns() // 10**6, "topics": topics, "models": models, "waiting": waiting}
    return orjson.dumps(facts).decode()


def beats_by_stream(notes: GroupOffsets) -> dict[str, dict[TopicPartition, Heartbeat]]:
    found: dict[str, dict[TopicPartition, Heartbeat]] = defaultdict(dict)
    for place, note in notes.items():
        with suppress(ValueError):  # Most notes have none.
            _, stream, word = note.metadata.split()
            parsed = Heartbeat.model_validate_json(word)
            found[stream][place] = parsed
    return dict(found)
