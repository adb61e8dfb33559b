"""`driftline dead-letters`"""

import heapq
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import orjson
import typer

from processor.cli.options import BootstrapServers, Config, Yes
from processor.cli.showing import confirm, print_table, showing_progress
from processor.logs import printable
from processor.refusals import Reason
from processor.settings import Settings, load_settings

if TYPE_CHECKING:
    from processor.admin.dead_letters import Letter
    from processor.topics.progress import Show
    from producers.transport import Admin

dead_letters = typer.Typer(
    help="See the messages that were refused, and send them through again.", no_args_is_help=True
)

AnyStream = Annotated[str | None, typer.Argument(help="By default, all streams.")]
OnlyReason = Annotated[
    Reason | None, typer.Option("--reason", metavar="REASON", help="Only those with this reason.")
]


@dead_letters.command("list")
def list_letters(
    config: Config,
    stream: AnyStream = None,
    reason: OnlyReason = None,
    last: Annotated[int, typer.Option(min=0, help="How many of the latest to show.")] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print all as JSON lines.")] = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Count the dead letters by their reason, and show the latest."""
    from processor.admin.dead_letters import DeadLetters

    settings = load_settings(config, bootstrap_servers)
    names = (settings.only(stream) if stream else settings).streams
    counts, redriven = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    latest: list[tuple[int, tuple[int, int], str]] = []
    with _at_work(settings) as (admin, show):
        topic = DeadLetters(admin, settings, (lambda *_: None) if as_json else show, looking=True)
        for letter in topic.letters():
            kind, was_sent = (
                (letter.message.stream, letter.fields["reason"]),
                topic.is_redriven(letter),
            )
            if kind[0] not in names or reason not in (None, kind[1]):
                continue
            if as_json:
                sys.stdout.buffer.write(
                    orjson.dumps(letter.fields | {"redriven": was_sent}) + b"\n"
                )
                continue
            counts[kind], redriven[kind] = counts[kind] + 1, redriven[kind] + was_sent
            keep = heapq.heappush if len(latest) < last else heapq.heappushpop
            keep(latest, (letter.message.timestamp, letter.place, _described(letter)))
    if counts:
        rows = [
            (*map(printable, kind), f"{n:,}", f"{redriven[kind]:,}")
            for kind, n in counts.most_common()
        ]
        print_table([("STREAM", "REASON", "LETTERS", "REDRIVEN OR BARRED"), *rows])
        print("".join(text for *_, text in sorted(latest)), end="")
    elif not as_json:
        typer.echo("There are no such dead letters.", err=True)


@dead_letters.command()
def redrive(
    config: Config,
    stream: AnyStream = None,
    reason: OnlyReason = None,
    again: Annotated[
        bool, typer.Option("--again", help="Also those that were redriven and refused anew.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count them.")] = False,
    yes: Yes = False,
    bootstrap_servers: BootstrapServers = None,
) -> None:
    """Send the dead letters that today's settings accept to the workers, each once."""
    settings = load_settings(config, bootstrap_servers)
    settings = settings.only(stream) if stream else settings
    from processor.admin.redrive import Redrive

    confirm("Have the workers got these settings already?", yes or dry_run)
    with _at_work(settings) as (admin, show), Redrive(admin, settings, show) as job:
        job.run(reason, again, dry_run)
    counts = job.counts
    earlier = f"; {counts.sent_before:,} had been sent before, or barred" * bool(counts.sent_before)
    typer.echo(
        f"{'Would send' if dry_run else 'Sent'} {counts.sent:,} message(s){earlier}.", err=True
    )
    for why, count in counts.refused.most_common():
        typer.echo(f"Left {count:,} as {why}, such as: {printable(counts.examples[why])}", err=True)


@contextmanager
def _at_work(settings: Settings) -> Iterator[tuple["Admin", "Show"]]:
    from producers.transport import Admin

    with closing(Admin(settings.kafka)) as admin, showing_progress() as show:
        yield admin, show


def _described(letter: "Letter") -> str:
    message, value = letter.message, letter.value or b""
    try:
        when = datetime.fromtimestamp(message.timestamp / 1000, UTC).isoformat(timespec="seconds")
    except (ValueError, OverflowError):
        when = str(message.timestamp)
    lines = (
        f"{when}  {message.topic}, partition {message.partition}, offset {message.offset}",
        f"  {letter.fields['reason']}: {letter.fields['detail']}",
        f"  {value[:200].decode(errors='backslashreplace')}{'…' * (len(value) > 200)}",
    )
    return "".join(f"\n{printable(line)}" for line in lines) + "\n"
