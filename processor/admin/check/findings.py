"""What a check finds, and how that is printed."""

import textwrap
from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import typer

from processor.logs import printable
from producers.errors import DriftlineError

_WIDTH, _MARGIN = 100, 11


class Level(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"  # A worker would run, but perhaps not as meant.
    FAULT = "fault"  # It would stop, or learn nothing.


_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.FAULT: "red"}


class Finding(NamedTuple):
    level: Level
    text: str


Section = tuple[str, list[Finding]]


def guarded(findings: Iterable[Finding]) -> list[Finding]:
    """An error ends this one check, as its last finding."""
    found = []
    try:
        for finding in findings:
            found.append(finding)
    except DriftlineError as error:
        found.append(Finding(Level.FAULT, str(error)))
    return found


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def show(sections: Iterable[Section]) -> int:
    """Prints them as they come, and returns the number of faults."""
    levels = Counter[Level]()
    for heading, findings in sections:
        typer.secho(heading, bold=True)
        for level, text in dict.fromkeys(findings):
            levels[level] += 1
            lines = textwrap.wrap(
                printable(text), _WIDTH - _MARGIN, break_long_words=False, break_on_hyphens=False
            )
            label = typer.style(f"  {level}".ljust(_MARGIN), fg=_COLOURS.get(level))
            typer.echo(label + f"\n{' ' * _MARGIN}".join(lines))
    faults, warnings = levels[Level.FAULT], levels[Level.WARNING]
    typer.echo(
        f"\n{counted(faults, 'fault')}, {counted(warnings, 'warning')}. Nothing was changed."
    )
    return faults
