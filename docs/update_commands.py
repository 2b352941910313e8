"""Write docs/commands.md from the command line's own help. Run it after changing a command."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer

from rayjobs.cli import COMMANDS, parser_of
from rayjobs.cli.examples import EXAMPLES

PAGE = Path(__file__).with_name("commands.md")
INTRODUCTION = """\
# Commands

<!-- Written by docs/update_commands.py. Change the command's help, and run that script. -->

This page holds what `rayjobs COMMAND --help` prints. An option that several commands share is described
under the first of them. Any option can also come from
[a variable or from `rayjobs.toml`](extraction.md#settings).
"""


def commands(name: str, parser: Any) -> Iterator[tuple[str, Any]]:
    """The command itself, or the subcommands of a group."""
    if not hasattr(parser, "commands"):
        yield name, parser
        return
    for word, subcommand in parser.commands.items():
        if not subcommand.hidden:
            yield f"{name} {word}", subcommand


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace(' ', '-')})"


def as_markdown(text: str) -> str:
    """Options become code, and nothing else is taken for markup."""
    pieces = re.split(r"(`[^`]*`|(?<![\w-])--[a-z][\w=-]*)", " ".join(text.split()))
    plain = [re.sub(r"([<*_])", r"\\\1", piece) for piece in pieces[::2]]
    code = [f"`{piece.strip('`')}`" for piece in pieces[1::2]]
    return "".join(words + option for words, option in zip(plain, [*code, ""], strict=True))


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def section(name: str, parser: Any, described: dict[tuple[str, str], str]) -> list[str]:
    """`described` holds the command under which each option has been described so far."""
    context = typer.Context(parser)
    rows = []
    shared: dict[str, list[str]] = {}
    for parameter in parser.params:
        parameter.show_envvar = False
        record = parameter.get_help_record(context)
        if record is None:
            continue
        is_option = parameter.param_type_name == "option"
        first = described.setdefault(record, name) if is_option else name
        if first == name:
            label = record[0] if is_option else re.sub(r" <[^<>|]+>$", "", record[0])
            rows.append(row(f"`{label}`", as_markdown(record[1])))
        else:
            shared.setdefault(first, []).append(f"`{parameter.opts[0]}`")

    blocks = [f"## `{name}`"]
    blocks += map(as_markdown, inspect.cleandoc(parser.help).split("\n\n"))
    blocks.append("\n".join(["```sh", *EXAMPLES[f"rayjobs {name}"], "```"]))
    if rows:
        blocks.append("\n".join([row("Argument or option", "Meaning"), "|---|---|", *rows]))
    if shared:
        blocks.append(" ".join(f"As for {link(other)}: {', '.join(own)}." for other, own in shared.items()))
    return blocks


def page() -> str:
    contents = [row("Command", "What it does"), "|---|---|"]
    sections = []
    described: dict[tuple[str, str], str] = {}
    for word, (_, summary) in COMMANDS.items():
        parsers = dict(commands(word, parser_of(word)))
        contents.append(row(", ".join(map(link, parsers)), summary))
        for name, parser in parsers.items():
            sections += section(name, parser, described)
    return "\n\n".join([INTRODUCTION.strip(), "\n".join(contents), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
