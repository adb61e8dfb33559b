"""The settings file that `--write-config` writes."""

import re
from typing import Any

import tomli_w
from pydantic import SecretStr

from processor.settings import Settings, StreamSettings
from processor.settings.application import PREFIX


def stream_name(source: str) -> str:
    """After a file or a topic, as far as its name can be a part of other topics'."""
    return re.sub(r"[^a-z0-9_]+", "-", source.lower())[:60].strip("-") or "table"


def keys_of(stream: StreamSettings) -> dict[str, Any]:
    """Without the defaults, but for the model beside a `time`, which would choose another."""
    keys = stream.model_dump(exclude_defaults=True)
    return keys | {"model": stream.model} if stream.time else keys


def with_checkpoints(keys: dict[str, Any]) -> dict[str, Any]:
    """Daily, so that the default number of them covers Kafka's default retention."""
    return keys | {"checkpoint_every": keys.get("checkpoint_every", 86_400)}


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
    return reminders + tomli_w.dumps(table | {"streams": {stream: keys}})
