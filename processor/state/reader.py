"""Reading a state topic's models with no engine and no settings file."""

from processor.learning.model import Model
from processor.state import entries, snapshots
from producers.errors import DriftlineError


class ModelReader:
    """Follows one stream's state records. Decoding is a separate step, for those worth it."""

    def __init__(self) -> None:
        self._chunker = entries.Chunker()

    def add(self, key: bytes | None, value: bytes | None) -> tuple[str | None, bytes | None] | None:
        """The key and snapshot that this record completes, if any. A deleted model has None."""
        joined = self._chunker.join(key or b"", value)
        if joined is None or entries.kind(joined[0]) != entries.MODEL:
            return None
        return entries.model_key(joined[0]), joined[1]

    @staticmethod
    def decode(key: str | None, snapshot: bytes) -> Model:
        name = entries.model_name(key)
        try:
            return snapshots.decode(name, snapshot)[0]
        except entries.DAMAGE as error:
            raise DriftlineError(f"the snapshot {name.decode()!r} is unreadable: {error}") from None
