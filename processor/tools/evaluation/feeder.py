"""What an evaluation needs from either way of getting a table's rows to its models."""

from abc import ABC, abstractmethod

from processor.learning.model import Model


class Feeder(ABC):
    refused: int = 0
    first_refusal: str | None = None

    @abstractmethod
    def warm_up(self) -> None:
        """Compile."""

    @abstractmethod
    def feed(self, labels: int) -> int:
        """Go on for at most this many labels, and return how many it was: 0 at the table's end."""

    @abstractmethod
    def models(self) -> list[Model]:
        """As they stand now."""

    def _note_refusals(self, count: int, detail: str) -> None:
        self.refused += count
        self.first_refusal = self.first_refusal or detail
