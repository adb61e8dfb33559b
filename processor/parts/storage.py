"""How an estimator's models are kept."""

from collections.abc import Mapping
from typing import Any


class Storage:
    """As it stands, this suits a small model of one size, which is copied and stored whole."""

    journal_rows: int = 0
    """If above 0, a model is too large to copy: it is updated in place and stored by a journal, of
    at most this many rows. Its learner then has `needs_room` and `grown`."""
    growing: tuple[str, ...] = ()
    """The arrays whose first axis `grown` lengthens."""

    @property
    def growth_bytes(self) -> int:
        """The most that `grown` adds to a model."""
        return 0

    @property
    def room(self) -> Mapping[str, int]:
        """The rows that `growing` arrays have at least while they are in JAX."""
        return {}

    def rows_in_use(self, arrays: dict[str, Any]) -> Mapping[str, int]:
        """Of each `growing` array."""
        return {}

    @property
    def first_arrays(self) -> Mapping[str, Any]:
        """Those in which a new model differs from others that share its compiled code."""
        return {}

    @property
    def padded_forecast_arrays(self) -> Mapping[str, int]:
        """Those that may lose their end or gain zeros there, each with the length in use."""
        return {}

    def upgraded(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """A model's stored arrays as this version has them, apart from any that it has added."""
        return arrays
