"""The `rayjobs` command: it picks a subcommand, and tells its errors without a traceback."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from rayjobs.cli import ALL_COMMANDS, COMMANDS, run_command
from rayjobs.cli.examples import add_examples
from rayjobs.errors import RayjobsError


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        if words and words[0] in ALL_COMMANDS:
            run_command(words[0], words[1:])
        else:
            _overview().main(words, prog_name="rayjobs")
    except RayjobsError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        from rayjobs.storage.mounts import sharing_hint

        _fail(f"{error.filename}: {error.strerror}{sharing_hint(error)}" if error.filename else str(error), 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    print(f"rayjobs: {message}", file=sys.stderr)
    sys.exit(status)


def _overview() -> Any:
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

    for name, (_, summary) in COMMANDS.items():
        app.command(name, help=summary)(lambda: None)
    parser = typer.main.get_command(app)
    add_examples("rayjobs", parser)
    return parser
