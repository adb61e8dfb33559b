"""What the demo needs of a running processor, with or without Kafka around it."""

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from processor.board import OpenReader
from processor.settings import Settings, parse_settings
from producers.messages import Message


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    send: Callable[[str, Message], None]  # To the stream of this name.
    open_reader: OpenReader
    check: Callable[[], None] = lambda: None  # Raises whatever has stopped the processor.


def demo_settings(topic_prefix: str = "", **overrides: Any) -> Settings:
    table = tomllib.loads(files(__package__).joinpath("settings.toml").read_text("utf-8"))
    for name, stream in table["streams"].items():
        stream["topic"] = topic_prefix + name
    return parse_settings(table | overrides)
