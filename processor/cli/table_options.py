"""The options of the commands that read a table, `produce file` and `evaluate`."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from producers.tables import TableOptions


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, rich_help_panel="Reading the table")


File = Annotated[
    Path, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or Parquet; may be compressed.")
]
Features = Annotated[list[str] | None, _option("A,B", "Use these columns (default: all others).")]
Exclude = Annotated[list[str] | None, _option("A,B", "Leave these columns out.")]
Categorical = Annotated[
    list[str] | None, _option("A,B", "These columns hold categories, even if they look numeric.")
]
Key = Annotated[str | None, _option("COL", "This column says which model a row belongs to.")]
Missing = Annotated[
    list[str] | None, _option("VALUE", "This marks a missing value, such as -999. Repeatable.")
]
Decimal = Annotated[str | None, _option("MARK", "'.' or ',', where the file leaves it open.")]
Encoding = Annotated[str | None, _option("NAME", "Where it is not Unicode or Windows-1252.")]
Columns = Annotated[list[str] | None, _option("A,B", "Name the columns of a file with no header.")]


def gather(
    target: str | None,
    features: Features,
    exclude: Exclude,
    categorical: Categorical,
    key: Key,
    missing: Missing,
    decimal: Decimal,
    encoding: Encoding,
    columns: Columns = None,
) -> "TableOptions":
    from producers.tables import TableOptions

    return TableOptions(
        target=target,
        features=split_commas(features),
        exclude=split_commas(exclude),
        categorical=split_commas(categorical),
        key=key,
        missing=tuple(missing or ()),
        decimal=decimal,
        encoding=encoding,
        columns=split_commas(columns),
    )


def split_commas(values: Iterable[str] | None) -> tuple[str, ...]:
    """`--features a,b` and `--features a --features b` mean the same."""
    parts = (part.strip() for value in values or () for part in value.split(","))
    return tuple(filter(None, parts))


def tell(notes: Iterable[str]) -> None:
    for note in notes:
        typer.echo(f"note: {note}", err=True)
