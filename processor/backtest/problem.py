"""A table, and the stream that is to learn from it: inferred from its columns, or given."""

import math
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from processor.backtest import labelled, leaks, roles
from processor.backtest.findings import Findings, Sampler, review
from processor.backtest.roles import Roles
from processor.backtest.written import keys_of
from processor.producing.feeding import feed_for_stream, with_annotations
from processor.settings import StreamSettings
from processor.tasks import TASKS
from processor.tasks.choice import Choice
from processor.tasks.classes import USUAL_PAIRS
from producers.errors import DriftlineError
from producers.tables import Column, Kind, Table, TableOptions, in_order, read_header, read_table
from producers.tables.names import listing
from producers.values import fold, spelling

# More distinct whole numbers than this are taken for amounts, fewer for classes.
_MAX_NUMBERED_CLASSES = 10
# A model's cost grows with the square of its columns, so further values of a category share some.
_MAX_SLOTS = 128

_Inputs = tuple[Table, dict[str, Any], list[str]]  # with the features in use; their keys; notes


class AutoOptions(NamedTuple):
    """What the user says to `model = "auto"`, beside the table's options."""

    text: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    timezone: str | None = None
    holidays: str | None = None


@dataclass(frozen=True)
class Problem:
    """`table` keeps only the stream's features, in order. `notes` says what was inferred."""

    table: Table
    target: Column
    keys: dict[str, Any]  # of its `[streams.NAME]` table, without what is default
    classes: tuple[Any, ...]
    notes: tuple[str, ...]
    findings: Findings

    @property
    def task(self) -> str:
        return self.keys["task"]

    def stream_keys(self, hidden: Sequence[int] = (), delay: int = 0) -> dict[str, Any]:
        keys = self.keys | ({"hidden": list(hidden)} if hidden else {})
        if delay and "label_timeout" not in keys:
            # A delay in rows says nothing of seconds, so this is a start for the user to edit.
            keys["label_timeout"] = 86_400
            taken = {c.name for c in (*self.table.features, self.target, self.table.key) if c}
            while (name := keys.get("id_field", "id")) in taken:
                keys["id_field"] = f"event_{name}"
        return keys


def given_problem(path: Path, options: TableOptions, stream: StreamSettings) -> Problem:
    """Read the table as `produce file` would for this stream."""
    marks = (*stream.missing, *map(plain_value, options.missing))
    options = replace(options, missing=tuple(map(spelling, marks)))
    # A table needs no column for the clock, which stands still.
    has_time = fold(stream.time or "") in map(fold, read_header(path, options))
    timeless = stream.model_copy(update={} if has_time or not stream.clock_only else {"time": None})
    feed = feed_for_stream(path, options, timeless, positional=False)
    table = feed.table
    if table.target is None or not table.features:
        wanted = listing([*stream.fields, stream.target])
        raise DriftlineError(f"{path} needs the stream's features and its target: {wanted}")
    if stream.actions and stream.action_field not in [column.name for column in table.annotations]:
        raise DriftlineError(f"{path} needs the action that was taken: {stream.action_field!r}")
    target, classes = table.target, tuple(stream.parts().task.classes)
    table = table.with_key(stream.key_fields) if feed.key_parts else table
    keys = keys_of(stream)
    keys |= {"missing": list(dict.fromkeys(marks))} if marks else {}
    logged = logged_fields(stream, [column.name for column in table.annotations])
    findings = review(partial(labelled.of_table, table), target.name, table.feature_names, *logged)
    return Problem(table, target, keys, classes, table.notes, findings)


def logged_fields(stream: StreamSettings, present: Container[str]) -> tuple[str | None, str | None]:
    """A choice's action and propensity, as far as they are among the `present` columns."""
    action, propensity = (
        name if stream.actions and name in present else None
        for name in (stream.action_field, stream.propensity_field)
    )
    return action, propensity


def plain_value(text: str) -> Any:
    """An option's value as the settings would have it: a number, if it reads the same as one."""
    with suppress(ValueError):
        if isinstance(value := orjson.loads(text), int | float) and abs(value) < 2**53:
            return value
    return text


def infer_problem(
    path: Path,
    options: TableOptions,
    task: str | None = None,
    auto: AutoOptions | None = None,
    sample: Sampler | None = None,
) -> Problem:
    """Read the table. `task` and the options override what its columns suggest.

    A `sample` stands in for the table where its labels are not beside their own rows.
    """
    if task == "choice" or options.action or options.propensity:
        task, options = task or "choice", _of_a_log(path, options, task)
    if auto:
        options = replace(options, categorical=(*options.categorical, *auto.series, *auto.text))
    else:
        options = options.with_time_only_for_order()
    table, key_fields = _with_key(path, options)
    target = table.target
    if target is None:
        raise DriftlineError("name the column to predict with --target")
    if target.values == () or target.kind is Kind.DATE:
        holds = "dates" if target.kind is Kind.DATE else "no values"
        raise DriftlineError(f"the target {target.name!r} holds {holds}; choose another --target")
    chosen = task or _likely_task(target)
    classes = _classes(target, chosen)
    table = in_order(table, options, key_fields)
    findings = _reviewed(table, target, options, sample or partial(labelled.of_table, table))
    table = _without_copies(table, options, findings)
    table, inputs, notes = _for_auto(table, options, auto) if auto else _for_filter(table, options)
    if not table.features:
        raise DriftlineError("; ".join(["no column is left to learn from", *notes]))
    if task is None and chosen == "multiclass" and target.kind is Kind.NUMBER:
        values = f"the target's values {listing(target.values or ())} are taken for"
        if auto and roles.holds_amounts(table, target, is_panel=bool(inputs["series"])):
            chosen = "count" if min(target.values or ()) >= 0 else "regression"
            classes = ()
            notes.append(f"{values} amounts; if they are classes, use --task multiclass")
        else:
            notes.append(f"{values} classes; if they are amounts, use --task regression")
    is_usual = TASKS[chosen].most_classes == 2 and tuple(map(spelling, classes)) in USUAL_PAIRS
    keys = {
        "task": chosen,
        "target": target.name,
        "classes": None if is_usual else list(classes),
        **(
            _choice_keys(table.annotations[: 1 + bool(options.propensity)], notes)
            if options.action
            else {}
        ),
        "weight_field": options.weight and table.annotations[-1].name,
        "features": table.feature_names,
        **inputs,
        "key_field": list(key_fields) or (table.key and table.key.name),
        "missing": list(map(plain_value, options.missing)),
    }
    keys = {key: value for key, value in keys.items() if value}
    findings = findings.for_features(table.feature_names)
    return Problem(table, target, keys, classes, (*table.notes, *notes), findings)


def _reviewed(table: Table, target: Column, options: TableOptions, sample: Sampler) -> Findings:
    columns = [name for name in table.feature_names if name != table.time]
    return review(sample, target.name, columns, options.action, options.propensity)


def _without_copies(table: Table, options: TableOptions, findings: Findings) -> Table:
    """Any other leak is only named, since it may be an honest law, such as a tariff."""
    copies = [leak.columns[0] for leak in findings.leaks if leak.cause == leaks.COPY]
    copies = [name for name in copies if name not in options.wanted]
    if not (others := tuple(column for column in table.features if column.name not in copies)):
        return table
    notes = [f"column {name!r} is left out: it always equals the target" for name in copies]
    return replace(table, features=others, notes=(*table.notes, *notes))


def _of_a_log(path: Path, options: TableOptions, task: str | None) -> TableOptions:
    if task not in (None, "choice"):
        raise DriftlineError(f"--action and --propensity are for --task choice, not {task}")
    if not (
        options := with_annotations(path, options, action="action", propensity="propensity")
    ).action:
        raise DriftlineError("name the column of the actions that were taken with --action")
    return options


def _choice_keys(logged: Sequence[Column], notes: list[str]) -> dict[str, Any]:
    action, *propensity = logged
    if not 2 <= len(action.values or ()) <= Choice.most_actions:
        found = "has more" if action.values is None else f"has {len(action.values):,}"
        raise DriftlineError(
            f"a choice is among 2 to {Choice.most_actions} actions, and {action.name!r} {found}"
        )
    if not propensity:
        notes.append(
            "with no --propensity, the log is taken for a trial: each action had a fixed chance, "
            "whatever the row"
        )
    elif propensity[0].kind is not Kind.NUMBER:
        raise DriftlineError(f"the propensity {propensity[0].name!r} must hold numbers")
    fields = zip(("action", "propensity"), logged, strict=False)
    keys = {f"{role}_field": column.name for role, column in fields if column.name != role}
    return {"actions": [plain_value(name) for name in action.values or ()], **keys}


def _with_key(path: Path, options: TableOptions) -> tuple[Table, tuple[str, ...]]:
    """The table, and the parts of its key if `--key` lists several columns."""
    parts = tuple(filter(None, map(str.strip, (options.key or "").split(","))))
    if len(parts) < 2 or fold(options.key or "") in map(fold, read_header(path, options)):
        return read_table(path, options), ()
    others = [name for name in parts if name not in options.features]
    as_text = (*options.categorical, *others)
    table = read_table(path, replace(options, key=None, categorical=as_text))
    if unread := [name for name in parts if name not in table.feature_names]:
        raise DriftlineError(f"column {unread[0]!r} cannot be in --key: it has another part")
    features = tuple(column for column in table.features if column.name not in others)
    return replace(table.with_key(parts), features=features), parts


def _for_filter(table: Table, options: TableOptions) -> _Inputs:
    free = [column for column in table.features if column.name not in options.categorical]
    flaws = {column.name: flaw for column in free if (flaw := _flaw(column, table.rows))}
    usable = tuple(column for column in table.features if column.name not in flaws)
    notes = [f"column {name!r} is left out: {flaw}" for name, flaw in flaws.items()]
    if table.id and table.id not in (table.key, *usable):
        notes.append(f"column {table.id.name!r} is left out: it identifies rows")
    useless = roles.recognise(table, [c for c in free if c.name in flaws], Roles()).left_out
    if wasted := [name for name in flaws if name not in useless]:
        notes.append(f"--model auto would use {listing(wasted)}")
    notes += [
        f"column {column.name!r}: values after its first {_MAX_SLOTS} share their coefficients"
        for column in usable
        if column.kind is Kind.TEXT and (column.values is None or len(column.values) > _MAX_SLOTS)
    ]
    categorical = {column.name: _slots(column) for column in usable if column.kind is Kind.TEXT}
    return replace(table, features=usable), {"categorical": categorical}, notes


def _for_auto(table: Table, options: TableOptions, auto: AutoOptions) -> _Inputs:
    columns, own_roles = list(table.features), (*auto.text, *auto.series)
    for name in filter(None, (options.time, *own_roles)):
        if name not in table.feature_names:
            raise DriftlineError(f"column {name!r} cannot be learned from: it has another part")
    # A column named "id" may name a customer or a series, and not a row.
    if table.id and table.id not in (table.key, *columns) and not options.features:
        columns.append(table.id)
    categorical = [name for name in options.categorical if name in table.feature_names]
    for name in own_roles:
        categorical.remove(name)
    found = roles.recognise(
        table, columns, Roles(options.time, [*auto.text], [*auto.series], categorical)
    )
    as_text = {*found.text, *found.series, *found.categorical} - {found.time}
    usable = [
        c.as_text() if c.name in as_text else c for c in columns if c.name not in found.left_out
    ]
    table = replace(table, features=tuple(usable))
    notes = [f"column {name!r} is left out: {cause}" for name, cause in found.left_out.items()]
    if found.time and not options.time:
        table = table.with_time(found.time, options.dates)
    if not found.time and (auto.timezone or auto.holidays):
        raise DriftlineError("--timezone and --holidays need a time; name its column with --time")
    inputs = {
        "model": "auto",
        "categorical": [name for name in found.categorical if name not in found.series],
        "series": found.series,
        "text": found.text,
        "time": found.time,
        "time_unit": found.time and roles.time_unit(table, found.time),
        "timezone": auto.timezone,
        "holidays": auto.holidays,
    }
    return table, inputs, [*found.notes, *notes]


def _likely_task(target: Column) -> str:
    count = len(target.values) if target.values else math.inf
    if count == 2:
        return "binary"
    if target.kind is Kind.NUMBER and not (target.whole and count <= _MAX_NUMBERED_CLASSES):
        return "regression"
    return "multiclass"


def _classes(target: Column, task: str) -> tuple[Any, ...]:
    name, values = f"the target {target.name!r}", target.values
    if not (most := TASKS[task].most_classes):
        if target.kind is Kind.TEXT:
            raise DriftlineError(f"{name} holds text, which {task} cannot predict")
        return ()
    if values is None:
        raise DriftlineError(f"{name} has too many different values for classes")
    if len(values) < 2:
        raise DriftlineError(f"{name} is always {listing(values)}, so there is nothing to learn")
    if len(values) > most:
        raise DriftlineError(f"{name} has more than {most} values: {listing(values)}")
    return values


def _flaw(column: Column, rows: int) -> str | None:
    if column.kind is Kind.EMPTY:
        return "it is empty"
    if column.kind is Kind.DATE:
        return "it holds dates or times"
    rarely_repeats = column.values is None or len(column.values) > max(2, (rows - column.gaps) / 2)
    if column.kind is Kind.TEXT and rarely_repeats:
        return "it has too many different values for categories (--categorical keeps it)"
    return None


def _slots(column: Column) -> int:
    return _MAX_SLOTS if column.values is None else min(max(2, len(column.values)), _MAX_SLOTS)
