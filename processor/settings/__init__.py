"""The settings file: what it may hold, and how it is read."""

from processor.settings.application import Settings, load_settings, parse_settings
from processor.settings.stream import StreamSettings

__all__ = ["Settings", "StreamSettings", "load_settings", "parse_settings"]
