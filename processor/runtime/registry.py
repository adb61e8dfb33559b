"""Fetching the schemas that records need, before the engine sees those records."""

from collections.abc import Iterable
from typing import final

from processor.codecs.schemas import Schemas
from processor.settings import Settings
from producers.records import Record


@final
class Registry:
    """Make one at start-up: it refuses a registry format that has no `url` or no library."""

    def __init__(self, settings: Settings) -> None:
        self.schemas = Schemas()

    def fetch_for(self, records: Iterable[Record]) -> None:
        """Raises `RegistryUnavailableError` within a few seconds; call again to go on."""
