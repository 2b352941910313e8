"""What slurm/extract_array.slurm runs: `rayjobs extract`, with its options from the old variables."""

import os
import sys

import typer

from rayjobs.cli import new_app, run_command
from rayjobs.extract.array_task import ArrayTask, extract_options, retired_variables

app = new_app()


@app.command(context_settings={"allow_extra_args": True, "allow_interspersed_args": False})
def array_task(context: typer.Context, first_line: int, last_line: int, manifest: str) -> None:
    if retired := retired_variables(os.environ):
        print(f"note: no longer needed, and ignored: {', '.join(retired)}", file=sys.stderr)
    task = ArrayTask(range(first_line, last_line + 1), os.environ)
    run_command("extract", [*extract_options(os.environ), *context.args, "--", manifest], task)
