"""The manual says what the code does."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from docs.generator import REFERENCE, pages
from processor.cli import app
from processor.messages.schemas import MESSAGES
from processor.refusals import Reason
from processor.settings import Settings, StreamSettings, parse_settings
from processor.settings.application import HttpSettings, RegistrySettings
from producers import Connection

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def entries(name):
    return set(re.findall(r"^- \*\*`([^`]+)`", (REFERENCE / name).read_text(), re.MULTILINE))


def test_the_reference_is_what_the_code_says():
    for page, text in pages().items():
        assert page.read_text() == text, f"{page.name} is out of date: run `make docs`"


def test_every_setting_and_every_reason_has_its_entry():
    keys = {*Settings.model_fields, *Connection.model_fields, *StreamSettings.model_fields}
    keys |= {*RegistrySettings.model_fields, *HttpSettings.model_fields}
    tables = {"kafka", "http", "schema_registry", "streams"}
    assert entries("settings.md") == keys - tables
    assert entries("messages.md") >= set(Reason)


def test_every_settings_example_loads():
    examples = [block for page in PAGES for block in blocks(page, "toml")]
    assert examples
    for example in examples:
        table = tomllib.loads(example)
        if "sasl_username" in table.get("kafka", {}):
            table["kafka"]["sasl_password"] = "from the environment"
        parse_settings(table)


def test_every_example_message_fits_its_schema():
    text = "".join(blocks(REFERENCE / "messages.md", "json"))
    messages = [json.loads(message) for message in re.split(r"\n(?=\S)", text)]
    kinds = [each.get("type", "input") if isinstance(each, dict) else "input" for each in messages]
    for kind, message in zip(kinds, messages, strict=True):
        MESSAGES[kind].validate_python(message, extra="forbid")
    assert set(kinds) == set(MESSAGES)


@pytest.mark.parametrize("name", ["guides/python.md", "architecture.md"])
def test_the_python_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = blocks(ROOT / "docs" / name, "python")
    assert code
    exec(compile("\n".join(code), name, "exec"), {"__name__": __name__})


@every_page
def test_every_command_and_flag_exists(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^|`|\| |bin/)driftline ([a-z][^`\n|#>&]*)", text, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(re.sub(r"[][\\]", "", line))
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, line
            command = command.commands[words.pop(0)]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known | {"--help"}, line
