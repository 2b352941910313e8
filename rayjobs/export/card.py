"""The dataset card of a Parquet export, from which Hugging Face `datasets` takes its splits and columns."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import pyarrow as pa

from rayjobs.console import say
from rayjobs.corpus.samples.shard_file import options_of
from rayjobs.corpus.samples.shard_format import SCHEMA, SHARD_VERSION, described, dtype_name
from rayjobs.corpus.samples.sources import Preparation
from rayjobs.dataset.layout import SHARD_FOLDER
from rayjobs.dataset.splits import shards_by_split
from rayjobs.storage.reading import exists
from rayjobs.storage.writing import write_text_atomically

CARD = "README.md"
_MARK = "exported by rayjobs"


def write_card(out: Path, split: str) -> None:
    """Describe all of the splits, of which `split` is new, unless the user has taken the card over."""
    card = out / CARD
    made_with = {name: options_of(shards[0]) for name, shards in shards_by_split(out / SHARD_FOLDER).items()}
    if exists(card) and _MARK not in (text := card.read_text(errors="replace")):
        if f"{SHARD_FOLDER}/{split}-" not in text:
            say(f"note: {card} is yours now, so add the split '{split}' to its data_files")
        for name, options in made_with.items():
            if options["version"] < SHARD_VERSION and "dataset_info" not in text:
                say(f"note: export '{name}' again too, or `datasets` may refuse its older columns")
        return
    rows = [f"| Option | {' | '.join(made_with)} |", "|---" * (len(made_with) + 1) + "|"]
    for option in described(Preparation()):
        values = [f"`{json.dumps(options[option])}`" for options in made_with.values()]
        rows.append(f"| {option} | {' | '.join(values)} |")
    data_files = [f'  - split: "{name}"\n    path: {SHARD_FOLDER}/{name}-*.parquet' for name in made_with]
    # Otherwise `datasets` takes the first split's columns, which may be an earlier version's, for them all.
    features = [f"  - {json.dumps({'name': field.name, **_feature(field.type)})}" for field in SCHEMA]
    template = files(__package__).joinpath("card.md").read_text()
    text = template.format(
        split=next(iter(made_with)),
        data_files="\n".join(data_files),
        features="\n".join(features),
        options="\n".join(rows),
    )
    write_text_atomically(card, text)


def _feature(kind: Any) -> dict[str, Any]:
    if pa.types.is_list(kind):
        return {"sequence": _feature(kind.value_type)}
    return {"dtype": dtype_name(kind)}
