"""The stream that is to learn from a topic: read as the options say, with its fields inferred.

Nothing about the bytes is guessed. Where they do not fit the options, the error names the option
that would have read them.
"""

import difflib
import itertools
import math
import re
import shlex
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, final

from processor.backtest.findings import Findings, review
from processor.backtest.problem import (
    AutoOptions,
    Problem,
    infer_problem,
    logged_fields,
    plain_value,
)
from processor.backtest.topic import EMPTY, Topics, with_stream
from processor.backtest.topic_sample import KAFKA_KEY, Sample
from processor.backtest.written import stream_name
from processor.features.times import Moments
from processor.messages import paths
from processor.refusals import RefusalError, quoted
from processor.settings import Settings, StreamSettings
from producers.errors import DriftlineError
from producers.tables import TableOptions
from producers.tables.names import NAME_THEM, listing
from producers.values import fold

_DAY = 86_400
_ENOUGH_LABELS = 10  # for a pattern among them not to be chance
_POLLS_REVIEWED = 100
_NO_FIELD = "…"  # since settings need a feature, and none may be known yet
# `format`, `format = "avro"`, streams.NAME.format: and streams.NAME: format = "avro"
_KEY = re.compile(
    r"(?:`|(?P<place>streams\.[\w-]+(?:\.|: (?=\w+ =))))(?P<key>\w+)"
    r'(?: = "(?P<value>[^"]*)"`?|[`:])'
)


class Reading(NamedTuple):
    """The keys of a stream that are options of the same names."""

    format: str | None = None
    root: str | None = None
    keyed: bool = False
    key_format: str | None = None
    id_field: str | None = None
    label_topic: str | None = None
    label_root: str | None = None
    label_id_field: str | None = None
    label_format: str | None = None
    label_timeout: float | None = None
    default_label: str | None = None
    unset_label: str | None = None

    def given(self) -> dict[str, Any]:
        keys = {key: v for key, v in self._asdict().items() if v is not None and v is not False}
        return keys | {key: plain_value(keys[key]) for key in keys.keys() & {"default_label"}}


def as_options(advice: str) -> str:
    """What is said of a stream's settings, said to one who has none yet."""

    def option(match: re.Match[str]) -> str:
        key, value = match["key"], match["value"]
        if key not in (*Reading._fields, "target"):
            return f"`{key}`" if match["place"] else match[0]
        return "--" + key.replace("_", "-") + ("" if value is None else f" {shlex.quote(value)}")

    advice = re.sub(r"streams\.[\w-]+: (?=`)", "", advice)
    advice = _KEY.sub(option, advice)
    if advice.endswith(", not a number"):
        advice += "; if that marks a gap, use --missing"
    return advice.replace("`url` under [schema_registry]", "--schema-registry URL")


def given_findings(topics: Topics, stream: StreamSettings) -> Findings:
    """From the topic's start, for a stream whose settings are given."""
    sample = Sample(stream, topics.schemas)
    sample.read(itertools.islice(topics.read(), _POLLS_REVIEWED))
    own = partial(sample.labelled, stream.default_label)
    return review(own, stream.target, stream.fields, *logged_fields(stream, sample.fields))


@final
class TopicProblem:
    """`notes` gathers what was inferred, and `findings` what speaks against the scores."""

    def __init__(
        self, cluster: Settings, topic: str, reading: Reading, options: TableOptions
    ) -> None:
        if options.target is None:
            raise DriftlineError("name the field to predict with --target")
        if reading.keyed and options.key:
            raise DriftlineError("--keyed goes by the Kafka key, and --key by fields; choose one")
        if reading.key_format and not reading.keyed:
            raise DriftlineError("--key-format needs --keyed")
        if reading.default_label is not None and not reading.label_timeout:
            raise DriftlineError("--default-label needs --label-timeout, after which it applies")
        self.name, self._topic, self._reading = stream_name(topic), topic, reading
        self._options, self._cluster = options, cluster
        self.notes: list[str] = []
        self.findings = Findings()

    def infer(self, topics: Topics, task: str | None, auto: AutoOptions | None) -> dict[str, Any]:
        """The keys of its `[streams.NAME]` table, after one reading."""
        self._stream = self.provisional_settings(auto).stream(self.name)
        self._sample = sample = Sample(self._stream, topics.schemas)
        sample.read(topics.read())
        self._check(is_cut=topics.length < topics.offsets)
        late = self._late_label_keys()
        problem = self._as_table(self._table_options(bool(late)), task, auto)
        self.notes += problem.notes
        self.findings = problem.findings
        keys: dict[str, Any] = {"topic": self._topic} | self._reading.given() | problem.keys | late
        if self._reading.keyed:
            del keys["key_field"]
        if sample.width:
            keys["features"] = self._columns_of_x(problem.keys["features"])
        return keys

    def provisional_settings(self, auto: AutoOptions | None) -> Settings:
        """Enough to decode the records, and to find the fields that the options name."""
        options, keys = self._options, self._reading.given()
        keys.pop("default_label", None)
        names = [*options.features, *options.categorical, *filter(None, [options.time])]
        names += [*auto.text, *auto.series] if auto else []
        taken = (options.target, keys.get("id_field", "id"))
        keys |= {
            "task": "regression",
            "topic": self._topic,
            "target": options.target,
            "features": [n for n in dict.fromkeys(names) if n not in taken] or [_NO_FIELD],
            "key_field": [part.strip() for part in options.key.split(",")] if options.key else None,
            "missing": list(map(plain_value, options.missing)),
        }
        if self._reading.label_topic:
            keys.setdefault("label_timeout", _DAY)
        return with_stream(self._cluster, self.name, keys)

    def _check(self, is_cut: bool) -> None:
        stream, sample = self._stream, self._sample
        for topic in stream.topics:
            count, refused = sample.records[topic], sample.refused[topic]
            if not count and is_cut:
                raise DriftlineError(f"no record of {topic!r} is within --limit; raise it")
            if not count:
                raise DriftlineError(f"the topic {topic!r} {EMPTY}")
            if refused and not (sample.rows if topic == stream.topic else sample.labels):
                fault = f"{refused:,} of {count:,} records cannot be read"
                raise self._error(f"{fault}, first: {sample.first_refusal[topic]}", topic)
        if not sample.rows:
            raise self._error("no record holds an event with fields to learn from")
        if stream.label_topic and stream.id_field not in sample.fields:
            raise self._absent(stream.id_field, "--id-field")
        if not sample.labels and stream.label_topic:
            raise self._error(f"{stream.target!r} is always null", stream.label_topic)
        if not sample.labels:
            raise self._absent(stream.target, "--target")
        if len(sample.classes) == 1 and sample.joined and self._reading.default_label is None:
            raise self._error(
                f"{stream.target!r} is always {quoted(sample.labels[0])}. If no label means "
                "another class, name that with --default-label, and the wait with --label-timeout"
            )
        if not (stream.label_topic or sample.joined):
            self._look_for_another_id()

    def _absent(self, name: str, option: str) -> DriftlineError:
        fields = list(self._sample.fields)
        homes = {f[: -len(name) - 1]: f for f in fields if fold(f).endswith(fold(f".{name}"))}
        # In a change event, the row as it was has the same fields as the row as it is.
        for home in sorted(homes, key=lambda home: (home.endswith("before"), len(home))):
            root = ".".join(filter(None, [self._stream.root, home]))
            advice = f'If {home!r} is the event inside an envelope, use `root = "{root}"`'
            return self._error(f"no event has {name!r}. {advice}; else {option} {homes[home]!r}")
        advice = (
            f"; see {option}" if option != "--target" else "; for labels elsewhere, --label-topic"
        )
        for nearest in difflib.get_close_matches(name, fields, n=1):
            advice = f". Did you mean {option} {nearest!r}?"
        return self._error(f"no event has {name!r}. Their fields are {listing(fields)}{advice}")

    def _look_for_another_id(self) -> None:
        """Labels that come apart from their events would pass for events with few fields."""
        rows = list(zip(self._sample.rows, self._sample.is_labelled, strict=True))
        labelled, asked = ([row for row, has in rows if has == wanted] for wanted in (True, False))
        for name in labelled[0] if len(labelled) >= _ENOUGH_LABELS else ():
            values = {row.get(name) for row in labelled}
            shared = values.intersection(row[name] for row in asked if name in row)
            is_unique = len(values) > 0.9 * len(labelled) and float not in map(type, values)
            if is_unique and len(shared) > 0.9 * len(values):
                advice = f"labels seem to follow their events under {name!r}; use --id-field {name}"
                if max(map(len, labelled)) < max(map(len, asked)):
                    raise self._error(advice)
                self.notes.append(advice)
                return

    def _late_label_keys(self) -> dict[str, Any]:
        reading, sample = self._reading, self._sample
        joined = sample.joined
        if 0.01 < sample.copies / len(sample.rows) < 0.75:
            self.notes.append(
                f"{sample.copies:,} labelled events repeat an id. If they are copies or updates, "
                "`deduplicate` in the settings learns each once"
            )
        if not (joined or reading.label_topic or reading.label_timeout):
            return {}
        timeout = reading.label_timeout
        if timeout is None:
            timeout = _DAY * max(1, math.ceil(2 * sample.longest_wait / 1000 / _DAY))
            self.notes.append(
                f"labels join their events by {self._stream.id_field!r}, and took up to "
                f"{sample.longest_wait / 1000:,.0f} s; --label-timeout is taken to be {timeout}"
            )
        if joined > 1 and not sample.has_interleaved and not sample.early_labels:
            self.notes.append(
                "every event came before the first label, so all were predicted from the prior. "
                'For a backfill, set clock = "event" in the settings, and try --config'
            )
        keys = {"label_timeout": int(timeout) if timeout % 1 == 0 else timeout}
        if sample.early_labels and not reading.label_topic:
            keys["early_label_timeout"] = keys["label_timeout"]
        return keys

    def _table_options(self, has_late_labels: bool) -> TableOptions:
        options, sample = self._options, self._sample
        excluded: list[str] = []
        for name in options.exclude:  # An object's name stands for all the fields in it.
            inside = [f for f in (*sample.fields, *sample.left_out) if _is_within(f, name)]
            excluded += [field for field in inside if field in sample.fields] if inside else [name]
        if has_late_labels and self._stream.id_field in sample.fields:
            excluded.append(self._stream.id_field)
        for field, cause in sample.left_out.items() if not options.features else ():
            if not any(_is_within(field, name) for name in options.exclude):
                self.notes.append(f"field {field!r} is left out: {cause}")
        key = KAFKA_KEY if self._reading.keyed else options.key
        own = replace(options, exclude=tuple(excluded), key=key, id_field=self._stream.id_field)
        if sample.width and not options.features:  # Its columns are asked for by their places.
            own = replace(own, features=tuple(f"x{n}" for n in range(sample.width)))
        return replace(own, keep_order=True)

    def _as_table(
        self, options: TableOptions, task: str | None, auto: AutoOptions | None
    ) -> Problem:
        sample, default = self._sample, self._reading.given().get("default_label")
        labels = [*sample.labels, *(sample.classes.keys() - set(sample.labels))]
        own = partial(sample.labelled, default)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sample.jsonl")
            sample.write(path, labels if default is None else [*labels, default])
            try:
                problem = infer_problem(path, options, task, auto, own)
                # A table's reader knows more spellings of dates than a stream does.
                while not options.time and (time := self._unreadable_time(problem)):
                    self.notes.append(f"field {time!r} is left out: its times are not ISO 8601")
                    features = tuple(name for name in options.features if name != time)
                    options = replace(options, exclude=(*options.exclude, time), features=features)
                    problem = infer_problem(path, options, task, auto, own)
            except DriftlineError as error:
                raise self._error(_of_events(str(error).removeprefix(f"{path}: "))) from None
        return replace(problem, notes=tuple(map(_of_events, problem.notes)))

    def _unreadable_time(self, problem: Problem) -> str | None:
        if (time := problem.keys.get("time")) is None:
            return None
        moments = Moments(StreamSettings(**problem.keys), time)
        values = [row[time] for row in self._sample.rows if time in row]
        return time if sum(_refusals(moments, values)) > len(values) / 2 else None

    def _columns_of_x(self, features: list[str]) -> list[str]:
        columns = [f"x{n}" for n in range(self._sample.width)]
        if unused := [name for name in columns if name not in features]:
            raise self._error(
                f"the rows of X have no names, so {listing(unused)} cannot be left out; "
                "--categorical keeps a column"
            )
        return columns

    def _error(self, fault: str, topic: str | None = None) -> DriftlineError:
        return DriftlineError(f"topic {topic or self._topic!r}: {fault}")


def _is_within(field: str, name: str) -> bool:
    return f"{paths.folded(field)}.".startswith(f"{paths.folded(name)}.")


def _refusals(moments: Moments, values: list[Any]) -> Iterator[bool]:
    for value in values:
        try:
            moments.read(value)
        except RefusalError:
            yield True


def _of_events(text: str) -> str:
    """What is said of a table's lines and columns, but not within the quotes of the user's text."""
    words = {"column": "field", "on line": "in event"}
    pattern = "|".join([r"(?<!\w)'[^']*'", *words])
    return re.sub(pattern, lambda m: words.get(m[0], m[0]), text.removesuffix(f". {NAME_THEM}"))
