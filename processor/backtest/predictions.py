"""The file of `--predictions`: a line of JSON for each row, with what it was served.

A table's line has the `row`'s number in the file, and a topic's its record's `source` and `key`.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import IO, Any, final

import orjson

from processor.backtest.problem import Entry
from processor.engine.emit import answers_in, not_finite
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Job
from processor.learning.runner import Results


@final
class PredictionsFile:
    def __init__(self, file: IO[bytes], blueprint: Blueprint) -> None:
        self._file, self._blueprint = file, blueprint
        self._items: list[tuple[Job, dict[str, Any]]] = []

    def note_answered(self, results: Results) -> None:
        failed = set(not_finite(results))
        for job, items in zip(results.answered, answers_in(self._blueprint, results), strict=True):
            if job not in failed:
                self._items += [(job, item) for item in items]

    def note_labelled(self, results: Results) -> None:
        """A topic's row that comes with its label asks for nothing, but is still forecast."""
        rows = [
            (job, first + row)
            for job, first in zip(results.learned, results.first_rows, strict=True)
            for row in range(len(job.inputs))
            if not (job.served and job.served[row])
        ]
        items = self._blueprint.predictions(results.forecasts[[at for _, at in rows]])
        self._items += zip((job for job, _ in rows), items, strict=True)

    def write(self, entries: Sequence[Entry]) -> None:
        """The lines of one poll, in the order of its `entries`."""
        places = {entry.record[:3]: at for at, entry in enumerate(entries)}
        placed = [(places.get(job.record[:3], -1), job, item) for job, item in self._items]
        for at, job, item in sorted(placed, key=itemgetter(0)):
            about: dict[str, Any]
            if at >= 0 and (row := entries[at].row) is not None:
                about = {"row": row}
                item.pop("id", None)  # It is the row's number, and no id of the table's.
            else:
                source = dict(zip(("topic", "partition", "offset"), job.record, strict=False))
                about = {"source": source, "key": job.key}
            self._file.write(orjson.dumps(about | item, option=orjson.OPT_APPEND_NEWLINE))
        self._items = []
