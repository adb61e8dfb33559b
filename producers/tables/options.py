"""What a user can say about a table."""

from dataclasses import dataclass

from producers.errors import DriftlineError


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """Column names match whatever their case and spacing, and keep the spelling given here."""

    target: str | None = None
    features: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    key: str | None = None
    missing: tuple[str, ...] = ()
    decimal: str | None = None
    encoding: str | None = None
    columns: tuple[str, ...] = ()
    # Columns of these names take the part if the file has them and nothing else claims them.
    default_target: str | None = None
    id_field: str = "id"

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DriftlineError(f"--decimal is '.' or ',', not {self.decimal!r}")

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names of the columns that are asked for."""
        names = (self.target, self.key, *self.features, *self.categorical)
        return tuple(name for name in names if name is not None)
