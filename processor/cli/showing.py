"""How the commands that look after an application show things: tables, progress and questions."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_SECONDS_BETWEEN_LINES = 5


def confirm(question: str, yes: bool) -> None:
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


@contextmanager
def showing_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Gives a function of what is being done, how much is, and of how much. A log gets lines."""
    from rich.console import Console
    from rich.progress import Progress

    console, said_at = Console(stderr=True), time.monotonic()
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("starting", total=None)

        def show(what: str, done: int, total: int) -> None:
            nonlocal said_at
            progress.update(bar, description=what, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said_at > _SECONDS_BETWEEN_LINES:
                said_at = time.monotonic()
                typer.echo(f"{what}: {done / max(total, 1):.0%}", err=True)

        yield show


def print_table(rows: list[tuple[str, ...]]) -> None:
    """Plain columns, which suit `grep`, and which Rich would take long over for 100,000 rows."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
