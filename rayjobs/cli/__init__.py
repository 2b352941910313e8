"""One thin module a command: parse, call, print."""

from importlib import import_module

import typer

from rayjobs.cli.defaults import apply_defaults

COMMANDS = {
    "demo": "Fetch sample clips, extract their poses and draw them.",
    "extract": "Turn the videos of a manifest into whole-body poses.",
    "status": "Show a dataset's progress and failures.",
    "verify": "Check every result in a dataset.",
    "report": "Write a page about a dataset's progress and quality.",
    "export": "Convert a dataset for other tools.",
    "render": "Draw a video's skeletons.",
    "models": "List models, or fetch one into the cache.",
    "cluster": "Start, list and end Ray clusters on Slurm.",
    "dashboard": "Show how to open a cluster's dashboard.",
    "jobs": "List, follow and stop a cluster's jobs.",
    "doctor": "Check Slurm, shared folders, models and CUDA.",
    "ssim": "Run a GPU test suite, or compare two videos.",
    "submit": "Launch one run on Slurm, on Ray or here.",
    "queue": "Run a folder of configs.",
}
INTERNAL_COMMANDS = ("array-task",)


def new_app(summary: str | None = None) -> typer.Typer:
    """The `app` of a command's module. Give a summary if it has subcommands."""
    return typer.Typer(help=summary, add_completion=False, no_args_is_help=True, rich_markup_mode=None)


def run_command(name: str, words: list[str], caller: object = None) -> None:
    """Import only that command's module, and run it. It finds `caller` as its context's object."""
    command = typer.main.get_command(import_module(f"rayjobs.cli.{name.replace('-', '_')}").app)
    defaults = apply_defaults(name, command, COMMANDS)
    command.main(
        words, f"rayjobs {name}", default_map=defaults, obj=caller, help_option_names=["-h", "--help"]
    )
