"""`driftline evaluate --topic`: its own options, and the way from them to an evaluator."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from processor.cli.options import option, tell
from processor.codecs import CODECS
from processor.settings import Settings, load_settings
from producers.errors import DriftlineError
from producers.values import fold

if TYPE_CHECKING:
    from processor.backtest.findings import Findings
    from processor.backtest.problem import AutoOptions
    from processor.backtest.scoring import Scorer
    from processor.backtest.topic import Topics
    from producers.tables import TableOptions

# The stream's name, the settings that reach its cluster, and its evaluator for a given warm-up.
Plan = tuple[str, Settings, Callable[[int], "Scorer"]]

_PANEL = "Reading a topic"
_MANY_RECORDS = 1_000_000


def _option(name: str, metavar: str, text: str, kind: Any = str, **more: Any) -> inspect.Parameter:
    return option(
        name, kind | None, None, metavar=metavar, help=text, rich_help_panel=_PANEL, **more
    )


OF_A_TOPIC = [
    _option("topic", "NAME", "Read this topic in place of a file. Nothing on Kafka is changed."),
    _option("bootstrap_servers", "HOST:PORT", "Kafka's address, which wins over the settings."),
    _option("schema_registry", "URL", "For a format or a key from a registry."),
    _option("limit", "RECORDS", "Stop after the oldest so many.", int, min=1),
    _option("format", "NAME", f"One of {', '.join(CODECS)} (default: json)."),
    _option("root", "PATH", "The event inside an envelope, such as payload.after."),
    option(
        "keyed", bool, False, "--keyed", help="A model for each Kafka key.", rich_help_panel=_PANEL
    ),
    _option("key_format", "NAME", "string (the default), long, int, or a registry's format."),
    _option("id_field", "FIELD", "By which a late label finds its event (default: id)."),
    _option("label_topic", "NAME", "The labels come on this topic."),
    _option("label_root", "PATH", "For that topic, if it differs. '' is no envelope."),
    _option("label_id_field", "FIELD", "For that topic, if it differs."),
    _option("label_format", "NAME", "For that topic, if it differs."),
    _option(
        "label_timeout", "SECONDS", "How long events wait (default: by the delays seen).", float
    ),
    _option("default_label", "VALUE", "For an event whose label does not come by then."),
    _option("unset_label", "learn|missing", "Where an unset target arrives as its default."),
]


def refuse_options(values: Mapping[str, Any], why: str) -> None:
    for name, value in values.items():
        if value is not None and value is not False:
            raise DriftlineError(f"--{name.replace('_', '-')} {why}")


def inferred_topic(
    options: "TableOptions",
    task: str | None,
    auto: "AutoOptions | None",
    hidden: list[int],
    of_topic: dict[str, Any],
    extra: dict[str, Any],
) -> Plan:
    from rich.console import Console

    from processor.backtest.topic_problem import Reading, TopicProblem, as_options

    cluster = _cluster(None, of_topic)
    reading = Reading(*map(of_topic.__getitem__, Reading._fields))
    try:
        problem = TopicProblem(cluster, of_topic["topic"], reading, options)
        topics = _open(problem.provisional_settings(auto), of_topic["limit"])
        with Console(stderr=True).status("reading"):
            keys = problem.infer(topics, task, auto) | ({"hidden": hidden} if hidden else {})
        tell(problem.notes)
        return _plan(topics, cluster, problem.name, keys | extra, problem.findings, as_options)
    except DriftlineError as error:
        raise DriftlineError(as_options(str(error))) from None


def given_topic(
    config: Path, name: str | None, options: "TableOptions", of_topic: dict[str, Any]
) -> Plan:
    from processor.backtest.topic import with_stream
    from processor.backtest.topic_problem import Reading, given_findings
    from processor.backtest.written import keys_of
    from processor.producing.feeding import choose_stream

    own = {key: of_topic[key] for key in Reading._fields}
    own |= {key: getattr(options, key) or None for key in ("key", "missing", "exclude")}
    cluster, topic = _cluster(config, of_topic), of_topic["topic"]
    stream = choose_stream(cluster, name, topic)
    if options.target and fold(options.target) != fold(stream.target):
        own["target"] = options.target
    refuse_options(own, "does not go with --config and --topic; set it in that file")
    name = next(name for name, each in cluster.streams.items() if each is stream)
    keys = keys_of(stream)
    keys |= {} if topic in stream.topics else {"topic": topic}
    settings = with_stream(cluster, name, keys)
    topics, stream = _open(settings, of_topic["limit"]), settings.stream(name)
    if stream.start == "latest":
        tell(['the whole topic is read, though with start = "latest" a worker would pass over it'])
    return _plan(topics, cluster, name, keys, given_findings(topics, stream), str)


def _cluster(config: Path | None, of_topic: dict[str, Any]) -> Settings:
    servers, registry = of_topic["bootstrap_servers"], of_topic["schema_registry"]
    return load_settings(config, servers, schema_registry=registry)


def _open(settings: Settings, limit: int | None) -> "Topics":
    from processor.backtest.topic import Topics

    topics = Topics(settings, limit)
    if topics.length < topics.offsets:
        tell([f"only the oldest {topics.length:,} of up to {topics.offsets:,} records are read"])
    elif topics.length > _MANY_RECORDS:
        tell([f"there are up to {topics.length:,} records to read; --limit stops sooner"])
    return topics


def _plan(
    topics: "Topics",
    cluster: Settings,
    name: str,
    keys: dict[str, Any],
    findings: "Findings",
    reword: Callable[[str], str],
) -> Plan:
    from processor.backtest.topic import with_stream
    from processor.backtest.topic_run import TopicEvaluator

    settings = with_stream(cluster, name, keys)
    return name, cluster, partial(TopicEvaluator, topics, settings, keys, findings, reword=reword)
