"""The `rayjobs` command. Only the module of the command that was asked for is imported."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from rayjobs.cli.defaults import apply_defaults
from rayjobs.errors import RayjobsError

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


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if words and words[0] in COMMANDS:
            _run(words[0], words[1:])
        else:
            _overview()(words, prog_name="rayjobs")
    except RayjobsError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _run(name: str, words: list[str]) -> None:
    command = typer.main.get_command(import_module(f"rayjobs.cli.{name}").app)
    defaults = apply_defaults(name, command, COMMANDS)
    command.main(words, prog_name=f"rayjobs {name}", default_map=defaults, help_option_names=["-h", "--help"])


def _fail(message: str, status: int) -> NoReturn:
    print(f"rayjobs: {message}", file=sys.stderr)
    sys.exit(status)


def _overview() -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )

    @app.callback(invoke_without_command=True)
    def rayjobs(show: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
        """Whole-body poses, GPU test lanes and training runs, on Ray inside Slurm."""
        if show:
            from importlib.metadata import version

            print(f"rayjobs {version('rayjobs')}")

    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    return app
