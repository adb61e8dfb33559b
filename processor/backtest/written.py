"""The settings file that `--write-config` writes."""

import re
from contextlib import suppress
from typing import Any, get_args

import orjson
import tomli_w
from pydantic import BaseModel, BeforeValidator, SecretStr

from processor.settings import Settings, StreamSettings
from processor.settings.application import PREFIX
from producers import durations


def stream_name(source: str) -> str:
    """The name of a file or a topic, with only the characters that a topic's name may have."""
    return re.sub(r"[^a-z0-9_]+", "-", source.lower())[:60].strip("-") or "table"


def plain_value(text: str) -> Any:
    """An option's value as the settings would have it: a number, if it reads the same as one."""
    with suppress(ValueError):
        if isinstance(value := orjson.loads(text), int | float) and abs(value) < 2**53:
            return value
    return text


def keys_of(stream: StreamSettings) -> dict[str, Any]:
    """Those that are not default. `model` stays beside a `time`, which alone selects `auto`."""
    keys = stream.model_dump(exclude_defaults=True)
    return keys | {"model": stream.model} if stream.time else keys


def with_checkpoints(keys: dict[str, Any]) -> dict[str, Any]:
    """Daily, so that the default number of them covers Kafka's default retention."""
    return keys | {"checkpoint_every": keys.get("checkpoint_every", "1d")}


def settings_text(stream: str, keys: dict[str, Any], cluster: Settings | None = None) -> str:
    """With a `cluster`, also how that was reached. A secret is only named, as its variable."""
    table, secrets = {}, []
    if cluster:
        table = cluster.model_dump(mode="json", exclude_defaults=True, exclude={"streams"})
        address = {"bootstrap_servers": cluster.kafka.bootstrap_servers}
        table["kafka"] = address | table.get("kafka", {})
        for section in ("kafka", "schema_registry", "http"):
            for key, value in getattr(cluster, section):
                if isinstance(value, SecretStr):
                    del table[section][key]
                    secrets.append(f"{PREFIX}{section}__{key}".upper())
    reminders = "".join(f"# Set {variable} in the environment.\n" for variable in secrets)
    keys = _with_units(StreamSettings, keys)
    tables = {key: keys.pop(key) for key in [*keys] if isinstance(keys[key], dict)}
    text = tomli_w.dumps(_with_units(Settings, table) | {"streams": {stream: keys}})
    # With dotted keys the stream's table stays the last, so a line that is appended belongs to it.
    dotted = (
        f"{key}.{tomli_w.dumps({name: value})}"
        for key, inner in tables.items()
        for name, value in inner.items()
    )
    return reminders + text + "".join(dotted)


def _with_units(model: type[BaseModel], table: dict[str, Any]) -> dict[str, Any]:
    """With each duration as people write it, such as "60d"."""
    table = dict(table)
    for key in table.keys() & model.model_fields.keys():
        field = model.model_fields[key]
        optional = [mark for kind in get_args(field.annotation) for mark in get_args(kind)]
        if BeforeValidator(durations.seconds) in (*field.metadata, *optional):
            table[key] = durations.written(durations.seconds(table[key]))
    return table
