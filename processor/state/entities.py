"""Each model's summary of each entity's past."""

from typing import Any, final

from processor.features.history import Find, summaries
from processor.state.events import event_key
from processor.state.remembered import Remembered
from processor.store import entries
from processor.store.store import Store

ENTITY = b"entity"
CACHED = 60_000  # of a stream, at about 2 kB each


@final
class Entities(Remembered):
    """By a model's key and an item of `History`: a `Summary`, or the model's `Population`."""

    entry_bytes = 700

    def __init__(self, store: Store, shares: int) -> None:
        super().__init__(store, ENTITY, CACHED // shares, summaries.LONGEST_IDLE)

    def finder(self, key: str | None) -> Find:
        return lambda name: self.get(event_key(key, name))

    def encode(self, item: bytes, value: Any) -> bytes:
        return entries.pack(summaries.dump(value))

    def decode(self, item: bytes, stored: bytes) -> Any:
        return summaries.load(entries.unpack(stored).facts)
