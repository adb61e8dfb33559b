"""A stream's settings, inferred from the columns of a table: a file, or a sample of a topic."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from processor.backtest import labelled, leaks, roles
from processor.backtest.findings import Findings, Sampler, review
from processor.backtest.problem import Keys, Problem
from processor.backtest.roles import Roles
from processor.backtest.table import TableSource
from processor.backtest.written import plain_value
from processor.producing.feeding import with_annotations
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


class _Inputs(NamedTuple):
    table: Table  # with the features in use
    keys: Keys
    notes: list[str]
    row_id: str | None


class AutoOptions(NamedTuple):
    """What the user says to `model = "auto"`, beside the table's options."""

    text: tuple[str, ...] = ()
    series: tuple[str, ...] = ()
    timezone: str | None = None
    holidays: str | None = None
    entities: tuple[str, ...] = ()  # a field, or several with + between

    @property
    def entity_fields(self) -> list[str]:
        return list(dict.fromkeys(field for each in self.entities for field in each.split("+")))


def is_auto(model: str | None, auto: AutoOptions, has_time: bool, hidden: Sequence[int]) -> bool:
    """`has_time` says that a time is to be learned from, and not only to order the rows."""
    given = [f"--{name}" for name, value in auto._asdict().items() if value]
    is_implied = bool(given) or has_time
    if model not in (None, "filter", "auto"):
        raise DriftlineError(f"--model is filter or auto, not {model!r}")
    if model == "filter" and is_implied:
        raise DriftlineError(f"{(given or ['--time'])[0]} needs --model auto")
    if (model == "auto" or is_implied) and hidden:
        raise DriftlineError("--hidden is for --model filter, which takes no time, text or series")
    return model == "auto" or is_implied


def infer_problem(
    path: Path,
    options: TableOptions,
    task: str | None = None,
    auto: AutoOptions | None = None,
    sample: Sampler | None = None,
    default_label: Any = None,
) -> Problem[TableSource]:
    """Read the table. `task` and the options override what its columns suggest.

    The checks for leaks use `sample` in place of the table, if its rows lack their own labels.
    """
    if task == "choice" or options.action or options.propensity:
        task, options = task or "choice", _of_a_log(path, options, task)
    if auto:
        as_text = (*options.categorical, *auto.entity_fields, *auto.series, *auto.text)
        options = replace(options, categorical=as_text, naming=auto.series)
    else:
        options = options.with_time_only_for_order()
    table, key_fields = _with_key(path, options)
    target = table.target
    if target is None:
        columns = listing(read_header(path, options))
        raise DriftlineError(f"name the column to predict with --target: one of {columns}")
    if target.values == () or target.kind is Kind.DATE:
        holds = "dates" if target.kind is Kind.DATE else "no values"
        raise DriftlineError(f"the target {target.name!r} holds {holds}; choose another --target")
    labels = _with_default(target, default_label)
    chosen = task or _likely_task(labels)
    classes = _classes(labels, chosen)
    table = in_order(table, options, key_fields)
    findings = _reviewed(table, target, options, sample or partial(labelled.of_table, table))
    table = _without_copies(table, options, findings)
    found = _for_auto(table, options, auto) if auto else _for_filter(table, options)
    table, inputs, notes, row_id = found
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
    source = TableSource(table, target, has_actions=bool(options.action))
    all_notes = *table.notes, *notes
    return Problem(source, keys, table.feature_names, classes, all_notes, findings, row_id)


def _with_default(target: Column, default: Any) -> Column:
    """A table may have only the labels that were reported."""
    if (
        default is None
        or target.values is None
        or spelling(default) in map(spelling, target.values)
    ):
        return target
    is_alike = isinstance(default, str) == (target.kind is Kind.TEXT)
    if not is_alike or (target.kind is Kind.BOOLEAN and len(target.values) > 1):
        return target
    if target.kind is Kind.BOOLEAN:
        return replace(target, values=(False, True))
    # The class that is reported comes last, and so is the positive one.
    values = (default, *target.values)
    return replace(target, values=values if target.kind is Kind.TEXT else tuple(sorted(values)))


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


def _choice_keys(logged: Sequence[Column], notes: list[str]) -> Keys:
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
    flaws = {column.name: flaw for column in free if (flaw := _flaw(column, table))}
    wanted = options.wanted
    doubtful = [c for c in free if c.name in flaws or (c.whole and c.name not in wanted)]
    found = roles.recognise(table, doubtful, Roles())
    flaws |= {
        name: cause
        for name, cause in found.left_out.items()
        if cause == roles.IDENTIFIER and name not in wanted
    }
    usable = tuple(column for column in table.features if column.name not in flaws)
    notes = [f"column {name!r} is left out: {flaw}" for name, flaw in flaws.items()]
    if has_id := table.id and table.id not in (table.key, *usable):
        notes.append(f"column {table.id.name!r} is left out: {roles.IDENTIFIER}")
    if wasted := [name for name in flaws if name not in found.left_out]:
        notes.append(f"--model auto would use {listing(wasted)}")
    notes += [
        f"column {column.name!r}: values after its first {_MAX_SLOTS} share their coefficients; "
        "--model auto gives each its own, and is quicker with so many"
        for column in usable
        if column.kind is Kind.TEXT and (column.values is None or len(column.values) > _MAX_SLOTS)
    ]
    categorical = {column.name: _slots(column) for column in usable if column.kind is Kind.TEXT}
    row_id = None if has_id else found.row_id
    return _Inputs(replace(table, features=usable), {"categorical": categorical}, notes, row_id)


def _for_auto(table: Table, options: TableOptions, auto: AutoOptions) -> _Inputs:
    columns, own_roles = list(table.features), (*auto.text, *auto.series)
    for name in filter(None, (options.time, *own_roles, *auto.entity_fields)):
        if name not in table.feature_names:
            raise DriftlineError(f"column {name!r} cannot be learned from: it has another part")
    # A column named "id" may name a customer or a series, and not a row.
    if table.id and table.id not in (table.key, *columns) and not options.features:
        columns.append(table.id)
    categorical = [name for name in options.categorical if name in table.feature_names]
    for name in own_roles:
        categorical.remove(name)
    found = roles.recognise(
        table,
        columns,
        Roles(
            options.time,
            [*auto.text],
            [*auto.series],
            [*dict.fromkeys(categorical)],
            [*auto.entities],
        ),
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
        "entities": [
            each.split("+") if each not in table.feature_names else each for each in found.entities
        ],
        "categorical": [
            name
            for name in found.categorical
            if name not in (*found.series, *found.entities, *auto.entity_fields)
        ],
        "series": found.series,
        "text": found.text,
        "time": found.time,
        "time_unit": found.time and roles.time_unit(table, found.time),
        "timezone": auto.timezone,
        "holidays": auto.holidays,
    }
    has_id = table.id and table.id.name in found.left_out
    return _Inputs(table, inputs, [*found.notes, *notes], None if has_id else found.row_id)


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


def _flaw(column: Column, table: Table) -> str | None:
    if column.kind is Kind.EMPTY:
        return "it is empty"
    if column.kind is Kind.DATE or (column.kind is Kind.TEXT and column.name == table.time):
        return "it holds dates or times"
    rows = table.rows
    rarely_repeats = column.values is None or len(column.values) > max(2, (rows - column.gaps) / 2)
    if column.kind is Kind.TEXT and rarely_repeats:
        return "it has too many different values for categories (--categorical keeps it)"
    return None


def _slots(column: Column) -> int:
    return _MAX_SLOTS if column.values is None else min(max(2, len(column.values)), _MAX_SLOTS)
