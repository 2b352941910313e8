"""The examples of `--help`."""

import shlex
from itertools import takewhile

import pytest

from rayjobs.cli import COMMANDS, parser_of
from rayjobs.cli.examples import EXAMPLES
from tests.support.commands import run_in_process


def every_command():
    yield "rayjobs"
    for name in COMMANDS:
        yield f"rayjobs {name}"
        for word, subcommand in getattr(parser_of(name), "commands", {}).items():
            if not subcommand.hidden:
                yield f"rayjobs {name} {word}"


def parse(line):
    """Raises for a line that the command would refuse. Runs nothing."""
    words = list(takewhile(lambda word: word != ">", shlex.split(line)))
    name, *arguments = words[words.index("rayjobs") + 1 :]
    parser = parser_of(name)
    if hasattr(parser, "commands"):
        parser = parser.commands[arguments.pop(0)]
    parser.no_args_is_help = False
    return parser.make_context(name, arguments).params


def test_every_help_page_shows_examples_of_its_own_command(capsys):
    assert set(EXAMPLES) == set(every_command())
    for name, examples in EXAMPLES.items():
        assert run_in_process([*name.split()[1:], "--help"]) == 0
        shown = capsys.readouterr().out.partition("  Examples:\n")[2].partition("\n\n")[0]
        assert shown.splitlines() == [f"    {example}" for example in examples]
        assert examples and all(name in example for example in examples)


@pytest.mark.parametrize("line", sorted({line for lines in EXAMPLES.values() for line in lines}))
def test_an_example_parses(line):
    if line.endswith("--help"):
        assert run_in_process(line.split()[1:]) == 0
        return
    values = parse(line)
    if line.startswith("rayjobs cluster up") and values["command"]:
        parse(shlex.join(["rayjobs", *values["command"]]))


@pytest.mark.parametrize("line", ["rayjobs extract", "rayjobs extract a --fats", "rayjobs export a --to gif"])
def test_a_wrong_example_would_be_noticed(line):
    with pytest.raises(Exception, match=r"(?i)missing|no such option|gif"):
        parse(line)
