"""A whole settings file: its top level, the topic names that follow from it, and how it is read.

The environment is laid over the file, and the command line over both. Of all that may be wrong with
the result, the likeliest cause is told in one sentence.
"""

import difflib
import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from platformdirs import user_state_path
from pydantic import BaseModel, Field, SecretStr, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails

from processor.keys import Duration, DurationOrZero, Keys, Natural, TopicName
from processor.refusals import MAX_MESSAGE_BYTES
from processor.settings.stream import StreamSettings
from producers.connection import Connection
from producers.errors import DriftlineError

PREFIX = "DRIFTLINE_"

Name = Annotated[TopicName, Field(max_length=100)]


_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


class RegistrySettings(Keys):
    """Where the schema registry is, and how to sign in: the `[schema_registry]` table."""

    url: str | None = None
    """The address of a registry with Confluent's API. To name a context, end it in
    `/contexts/.NAME`."""
    username: str | None = None
    """The user for basic authentication or, with `token_url`, the client id."""
    password: SecretStr | None = None
    """The password, or the client secret."""
    token_url: str | None = None
    """The token endpoint of an OIDC provider."""
    scope: str | None = None
    """The scopes to ask that provider for."""
    token_file: Path | None = None
    """A file in which another program keeps a fresh bearer token."""
    headers: dict[_HeaderName, _HeaderValue] = Field(default_factory=dict)
    """More HTTP headers, which must hold no secret. With a token, Confluent Cloud needs
    `target-sr-cluster` and `Confluent-Identity-Pool-Id`."""
    ssl_ca_file: Path | None = None
    """As under `[kafka]`."""
    ssl_certificate_file: Path | None = None
    """As under `[kafka]`."""
    ssl_key_file: Path | None = None
    """As under `[kafka]`."""
    ssl_key_password: SecretStr | None = None
    """As under `[kafka]`."""

    @field_validator("url", "token_url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        if "@" in url:  # Messages name the URL, so it must hold no secret.
            raise ValueError("must not hold a password; use `username` and `password`")
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or re.search(r"[^!-~]|[,?#]", url):
            raise ValueError('must be one address, such as "https://registry.example:8081"')
        return url.rstrip("/")

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("`username` and `password` go together")
        if self.token_file and self.username:
            raise ValueError("`token_file` does not go with `username`")
        for key, needed in (
            ("token_url", "username"),
            ("scope", "token_url"),
            ("ssl_key_file", "ssl_certificate_file"),
        ):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"`{key}` needs `{needed}`")
        for key in ("ssl_ca_file", "ssl_certificate_file"):
            if getattr(self, key) and not (self.url or "").lower().startswith("https:"):
                raise ValueError(f"`{key}` needs a `url` that starts with https://")
        return self


class HttpSettings(Keys):
    """Who may ask `driftline serve` and the dashboard, and for how much: the `[http]` table."""

    token: Annotated[SecretStr, Field(min_length=1)] | None = None
    """What a request must send as `Authorization: Bearer TOKEN`. It is required on any address but
    loopback."""
    max_body_bytes: Annotated[Natural, Field(le=MAX_MESSAGE_BYTES)] = 2**20
    """The largest request, up to 8 MiB."""
    max_requests: Natural = 256
    """How many requests may be under way at once."""
    hand_over_timeout: Duration = 1.0
    """How long an answer waits for Kafka to confirm an event whose label will come later."""

    @field_validator("token")
    @classmethod
    def _drop_a_masked_token(cls, token: SecretStr | None) -> SecretStr | None:
        """A secret is shown as asterisks. Saved in a file, they would be a token that all know."""
        return token if token and token.get_secret_value().strip("*") else None


class Settings(Keys):
    """One Driftline application: a consumer group and the streams it learns from."""

    name: Name = "driftline"
    """The application's name. It is the consumer group, and starts the names of its own topics."""
    kafka: Connection = Connection()
    schema_registry: RegistrySettings = RegistrySettings()
    http: HttpSettings = HttpSettings()
    streams: dict[Name, StreamSettings] = Field(default_factory=dict)

    state_dir: Path | None = None
    """The folder for local copies of the state, which several workers and servers may share. The
    default is `driftline` in the user's state folder, such as `~/.local/state`."""
    commit_interval: DurationOrZero = 0.1
    """The least time between transactions. A lower value gives prompter output and costs more CPU.
    Large models stretch it, up to 10 s."""
    worker_name: Name | None = None
    """A name that is unique among running workers and lasts across restarts. A named worker resumes
    sooner after a crash."""
    session_timeout: Duration = 6.0
    """How long a silent worker keeps its partitions. Hosted brokers may demand more."""
    transaction_timeout: Duration = 10.0
    """How long writing one transaction may take. The worker doubles it, up to 600 s, when a large
    one needs longer."""
    partition_wait: Duration = 60.0
    """How long the other partitions wait for one whose records do not arrive."""

    @property
    def metrics_topic(self) -> str:
        return f"{self.name}.metrics"

    @property
    def predictions_topic(self) -> str:
        return f"{self.name}.predictions"

    @property
    def forecasts_topic(self) -> str:
        return f"{self.name}.forecasts"

    @property
    def output_topics(self) -> tuple[str, ...]:
        publishes = any(stream.horizon for stream in self.streams.values())
        always = self.metrics_topic, self.predictions_topic, self.dead_letters_topic
        return (*always, self.forecasts_topic) if publishes else always

    @property
    def dead_letters_topic(self) -> str:
        return f"{self.name}.dead-letters"

    @property
    def redriven_topic(self) -> str:
        return f"{self.name}.redriven"

    def state_folder(self, stream: str) -> Path:
        """Where this machine keeps its local copies of a stream's state."""
        root = self.state_dir.expanduser() if self.state_dir else user_state_path("driftline")
        return root / self.name / stream

    def state_topic(self, stream: str) -> str:
        return f"{self.name}.{stream}.state"

    def repartition_topic(self, stream: str) -> str:
        return f"{self.name}.{stream}.repartition"

    def stream(self, name: str) -> StreamSettings:
        if name not in self.streams:
            known = ", ".join(self.streams)
            raise DriftlineError(f"the settings have no stream {name!r}; they have {known}")
        return self.streams[name]

    def only(self, name: str) -> Self:
        """These settings with one of their streams."""
        return self.model_copy(update={"streams": {name: self.stream(name)}})

    @field_validator("streams")
    @classmethod
    def _default_topics(cls, streams: dict[str, StreamSettings]) -> dict[str, StreamSettings]:
        return {
            name: stream.model_copy(update={"topic": stream.topic or name})
            for name, stream in streams.items()
        }

    @model_validator(mode="after")
    def _refuse_loops(self) -> Self:
        own = {*self.output_topics, self.redriven_topic}
        own |= {self.state_topic(name) for name in self.streams}
        own |= {self.repartition_topic(name) for name in self.streams}
        for name, stream in self.streams.items():
            if stream.topic == stream.label_topic:
                raise ValueError(
                    f"stream {name!r} has its own topic as `label_topic`; leave it out"
                )
            for topic in own.intersection(stream.topics):
                raise ValueError(
                    f"stream {name!r} reads {topic!r}, which this application writes; "
                    "to learn from it, run a second application under another `name`"
                )
        return self


def load_settings(
    path: Path | str | None,
    bootstrap_servers: str | None = None,
    name: str | None = None,
    schema_registry: str | None = None,
) -> Settings:
    """The file's settings, overridden by the environment and then by the arguments.

    Without a path there are no streams, which is enough to read an application's topics.
    """
    table = {} if path is None else _read_toml(Path(path))
    _apply_environment(table, os.environ)
    if bootstrap_servers is not None:
        _assign(table, ["kafka", "bootstrap_servers"], bootstrap_servers)
    if schema_registry is not None:
        _assign(table, ["schema_registry", "url"], schema_registry)
    if name is not None:
        table["name"] = name
    settings = parse_settings(table, origin=str(path or "settings"))
    if path is not None and not settings.streams:
        raise DriftlineError(f"{path}: add a [streams.NAME] table with `task` and `features`")
    return settings


def parse_settings(table: Mapping[str, Any], origin: str = "settings") -> Settings:
    """Settings from a mapping shaped like the file. The environment plays no part."""
    try:
        return Settings.model_validate(table)
    except ValidationError as error:
        # A mistyped key also shows up as a missing one; the typo is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise DriftlineError(f"{origin}: {_explain(problems[0])}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        text = raw.decode(json.detect_encoding(raw))  # Windows saves UTF-16, or UTF-8 with a mark.
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise DriftlineError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise DriftlineError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = '; use straight quotes (")' if "“" in text else ""
        raise DriftlineError(f"{path} is not valid TOML: {error}{hint}") from None


def _apply_environment(table: dict[str, Any], environment: Mapping[str, str]) -> None:
    for variable, text in environment.items():
        keys = variable.removeprefix(PREFIX).lower().split("__")
        # Other DRIFTLINE_ variables, such as the tests', are not settings.
        is_setting = len(keys) > 1 or keys[0] in Settings.model_fields
        if variable.startswith(PREFIX) and is_setting and text:
            _assign(table, keys, _list_or_text(text) if keys[0] == "streams" else text)


def _list_or_text(text: str) -> Any:
    try:
        return json.loads(text) if text.startswith(("[", "{")) else text
    except ValueError:
        return text


def _assign(table: dict[str, Any], keys: list[str], value: Any) -> None:
    first, *rest = keys
    # A variable's name can spell neither the case nor the '-' and '.' of a stream's.
    spelled = {key.lower().replace("-", "_").replace(".", "_"): key for key in table}
    first = spelled.get(first, first)
    if not rest:
        table[first] = value
    elif isinstance(inner := table.setdefault(first, {}), dict):
        _assign(inner, rest, value)


def _explain(problem: ErrorDetails) -> str:
    keys = [str(key) for key in problem["loc"] if key != "[key]"]
    place = ".".join(keys)
    if problem["type"] == "extra_forbidden":
        return f"unknown key `{place}`{_suggestion(keys)}"
    if problem["type"] == "missing":
        return f"`{place}` is missing"
    if problem["type"] in ("model_type", "dict_type"):
        return f"`{place}` must be a table, as in [streams.NAME] or [kafka]"
    if problem["type"] == "tuple_type":
        return f"`{place}` must be a list, in square brackets"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return f"{place}: {message}" if place else message


def _suggestion(keys: list[str]) -> str:
    tables: dict[str, type[BaseModel]] = {
        "at the top of the file": Settings,
        "under [kafka]": Connection,
        "under [streams.NAME]": StreamSettings,
        "under [schema_registry]": RegistrySettings,
        "under [http]": HttpSettings,
    }
    for place, model in tables.items():
        if keys[-1] in model.model_fields:
            return f"; it belongs {place}"
    by_depth = StreamSettings if len(keys) > 2 else Settings
    valid = tables.get(f"under [{'.'.join(keys[:-1])}]", by_depth).model_fields
    nearest = difflib.get_close_matches(keys[-1].lower(), valid, n=1, cutoff=0.5)
    return f"; did you mean `{nearest[0]}`?" if nearest else f"; valid keys: {', '.join(valid)}"
