"""The commands: parse, call, print. Only the module of the command that was asked for is imported."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import typer

from rayjobs.cli.defaults import apply_defaults
from rayjobs.cli.examples import add_examples

COMMANDS = {
    "demo": ("setup", "Fetch sample clips, extract their poses and draw them."),
    "extract": ("extract", "Turn the videos of a manifest into whole-body poses."),
    "tune": ("tune", "Try settings on your videos, and recommend flags."),
    "map": ("mapping", "Run your own class on the videos of a manifest."),
    "status": ("status", "Show a dataset's progress and failures."),
    "verify": ("corpus", "Check every result in a dataset."),
    "report": ("corpus", "Write a page about a dataset's progress and quality."),
    "stats": ("training", "Print a row of figures for each result."),
    "clips": ("clips", "Find clips of one person in one shot, and print their table."),
    "export": ("training", "Convert a dataset for training or for other tools."),
    "render": ("render", "Draw skeletons over videos, or draw conditioning videos."),
    "models": ("setup", "List models, or fetch one into the cache."),
    "cluster": ("cluster", "Start, list and end Ray clusters on Slurm."),
    "dashboard": ("cluster", "Show how to open a cluster's dashboard."),
    "jobs": ("jobs", "List, follow and stop a cluster's jobs."),
    "doctor": ("setup", "Check Slurm, shared folders, models and CUDA."),
    "ssim": ("ssim", "Run a GPU test suite, or compare two videos."),
    "submit": ("submit", "Launch one run on Slurm, on Ray or here."),
    "queue": ("queue", "Run a folder of configs."),
}
"""Each one's module and summary."""
ALL_COMMANDS = COMMANDS | {
    "array-task": ("extract", ""),
    "map-call": ("mapping", ""),
    "extract-call": ("mapping", ""),
}

_apps: dict[str, typer.Typer] = {}


def group(name: str, summary: str | None = None) -> typer.Typer:
    """Declare a command that has subcommands."""
    _apps[name] = typer.Typer(help=summary, add_completion=False, no_args_is_help=True, rich_markup_mode=None)
    return _apps[name]


def command(name: str = "", **settings: Any) -> Callable[[Callable[..., None]], object]:
    """Declare a function as a command."""
    return lambda function: group(name or function.__name__).command(**settings)(function)


def parser_of(name: str) -> Any:
    """Import a command's module, and return the command as Typer parses it."""
    import_module(f"rayjobs.cli.{ALL_COMMANDS[name][0]}")
    return typer.main.get_command(_apps[name])


def run_command(name: str, words: list[str], caller: object = None) -> None:
    """The command finds `caller` as its context's object."""
    parser = parser_of(name)
    add_examples(f"rayjobs {name}", parser)
    defaults = apply_defaults(name, parser, COMMANDS)
    parser.main(
        words, f"rayjobs {name}", default_map=defaults, obj=caller, help_option_names=["-h", "--help"]
    )
