"""Each command with its options, as `--help` has them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import typer

from processor.cli import app


def lists() -> dict[str, str]:
    commands = dict(_commands("driftline", typer.main.get_command(app)))
    uses = Counter(_entry(each) for command in commands.values() for each in command.params)
    common = [entry for entry, count in uses.items() if count > len(commands) / 2]
    described = dict.fromkeys(common, "")
    sections = (part for each in commands.items() for part in _section(*each, described))
    return {"common options": "\n".join(common), "commands": "\n\n".join(sections)}


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield name, command
        return
    for word, inner in command.commands.items():
        yield from _commands(f"{name} {word}", inner)


def _section(name: str, command: Any, described: dict[str, str]) -> Iterator[str]:
    """`described` has the first command to take each option. Later ones refer to that."""
    title = name.removeprefix("driftline ")
    arguments = [each for each in command.params if _is_argument(each)]
    usage = (_name(each) if each.required else f"[{_name(each)}]" for each in arguments)
    yield f"## {title}"
    yield f"`{' '.join([name, *usage])}`: {_plain(command.help)}"

    panels, repeated = defaultdict(list), defaultdict(list)
    for each in command.params:
        first = described.setdefault(_entry(each), title)
        if first == title:
            panels[each.rich_help_panel].append(_entry(each))
        elif first and not _is_argument(each):
            repeated[first].append(f"`{each.opts[0]}`")
    if len(panels) > 2:
        yield "\n".join(panels.pop(None))
        yield from (f"### {panel}\n\n" + "\n".join(entries) for panel, entries in panels.items())
    elif panels:
        yield "\n".join(entry for entries in panels.values() for entry in entries)
    if repeated:
        yield " ".join(f"From {_link(at)}: {', '.join(flags)}." for at, flags in repeated.items())


def _is_argument(parameter: Any) -> bool:
    return parameter.param_type_name == "argument"


def _name(argument: Any) -> str:
    return (argument.metavar or argument.name.upper()).strip("[]")


def _entry(parameter: Any) -> str:
    if _is_argument(parameter):
        return f"- **`{_name(parameter)}`**: {_plain(parameter.help)}"
    flags = ", ".join([*parameter.opts, *parameter.secondary_opts])
    value = f" {parameter.metavar}" if parameter.metavar else ""
    has_default = not parameter.is_flag and parameter.default is not None
    default = f" (`{parameter.default}`)" * has_default
    return f"- **`{flags}{value}`**{default}: {_plain(parameter.help)}"


def _plain(text: str) -> str:
    return " ".join(text.split()).replace("<", "&lt;")


def _link(title: str) -> str:
    return f"[{title}](#{title.replace(' ', '-')})"
