"""One thin module a command: parse, call, print."""

import typer


def new_app(summary: str | None = None) -> typer.Typer:
    """The `app` of a command's module. Give a summary if it has subcommands."""
    return typer.Typer(help=summary, add_completion=False, no_args_is_help=True, rich_markup_mode=None)
