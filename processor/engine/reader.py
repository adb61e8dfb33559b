"""Reading a state topic's models with no engine and no settings file."""

from collections import defaultdict
from typing import final

from processor.engine.journal import JOURNAL, Journal
from processor.engine.residents import Resident, Residents
from processor.learning.model import Model
from processor.store import entries, snapshots
from processor.store.snapshots import MODEL, SETTINGS
from producers.errors import DriftlineError


@final
class ModelReader:
    """Follows one stream's state records. Decoding is a separate step, for those worth it."""

    def __init__(self) -> None:
        self._chunker = entries.Chunker()
        self._settings: bytes | None = None
        self._journals: dict[str | None, dict[bytes, bytes]] = defaultdict(dict)

    def add(self, key: bytes | None, value: bytes | None) -> tuple[str | None, bytes | None] | None:
        """The key and snapshot that this record completes, if any. A deleted model has None."""
        name, entry = self._chunker.join(key or b"", value) or (b"", None)
        kind, item = entries.split_name(name)
        if kind == SETTINGS:
            self._settings = entry
        elif kind == JOURNAL and entry:
            self._journals[Journal.model_of(item)][item] = entry
        elif kind == JOURNAL:
            self._journals[Journal.model_of(item)].pop(item, None)
        return (Residents.model_of(item), entry) if kind == MODEL else None

    def decode(self, key: str | None, snapshot: bytes) -> Model:
        """The model of a key's latest snapshot, with all that its journal adds."""
        try:
            body = self._settings and entries.unpack(self._settings).body
            settings = str(body, "utf-8") if body else snapshots.ANY_SETTINGS
            model, _ = snapshots.decode(key, entries.unpack(snapshot), settings=settings)
            return self._brought_up_to_date(model) if model.blueprint.is_journaled else model
        except entries.DAMAGE as error:
            name = entries.name_of(MODEL, (key or "").encode()).decode()
            raise DriftlineError(f"the snapshot {name!r} is unreadable: {error}") from None

    def _brought_up_to_date(self, model: Model) -> Model:
        blueprint, resident = model.blueprint, Resident(model.state, model.memory)
        journal = Journal(blueprint, partitions=1)
        for item, entry in self._journals[model.key].items():
            journal.load(item, entries.unpack(entry))
        journal.replay({model.key: resident}, strictly=False)
        return Model(
            model.key, blueprint, blueprint.program.arrays(resident.state), resident.memory
        )
