"""`rayjobs status`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.dataset.state import read_state
from rayjobs.extract.status import as_json, as_text

app = new_app()


@app.command()
def status(
    dataset: Annotated[Path, typer.Argument(help="The folder that `rayjobs extract` writes to.")],
    in_json: Annotated[bool, typer.Option("--json", help="For programs, and with every failure.")] = False,
) -> None:
    """Show a dataset's progress, failures, speed and ETA. Needs no cluster."""
    state = read_state(dataset)
    print(json.dumps(as_json(state), indent=1) if in_json else as_text(dataset, state))
