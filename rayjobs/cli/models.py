"""`rayjobs models`: see and fill the cache, so that compute nodes need no network."""

from typing import Annotated

import typer

from rayjobs.cli import new_app
from rayjobs.cli.cluster_options import print_table
from rayjobs.errors import UsageError
from rayjobs.models import catalogue
from rayjobs.settings import suggestion

app = new_app("List models, or fetch one into the cache. RAYJOBS_CACHE moves the cache.")


@app.command("list")
def list_models() -> None:
    """Show each model, and whether it is in the cache."""
    rows = []
    for name, source in catalogue.CATALOGUE.items():
        state = f"cached in {catalogue.folder_of(name)}" if catalogue.is_cached(name) else "not fetched"
        rows.append((name, f"{source.download_mb} MB", source.summary, state))
    print_table(("NAME", "DOWNLOAD", "MODEL", "STATE"), rows, if_empty="There is no model.")


@app.command()
def pull(names: Annotated[list[str], typer.Argument(metavar="NAME...", help="dwpose or holistic.")]) -> None:
    """Fetch a model into the cache, check it, and print its folder."""
    for name in names:
        if name not in catalogue.CATALOGUE:
            raise UsageError(f"unknown model '{name}'{suggestion(name, catalogue.CATALOGUE)}")
    for name in names:
        catalogue.resolve(name)
        print(catalogue.folder_of(name))
