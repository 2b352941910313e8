"""The dataset card of a Parquet export, from which Hugging Face `datasets` takes its splits and columns."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from rayjobs.console import say
from rayjobs.corpus.samples.shard_file import options_of, tracks_of
from rayjobs.corpus.samples.shard_format import SCHEMA, SHARD_VERSION, described, dtype_name
from rayjobs.corpus.samples.shards import TABLES_TRACKS
from rayjobs.corpus.samples.sources import Preparation, points_of
from rayjobs.dataset.layout import SHARD_FOLDER
from rayjobs.dataset.splits import shards_by_split
from rayjobs.storage.reading import exists
from rayjobs.storage.writing import write_text_atomically

CARD = "README.md"
_MARK = "exported by rayjobs"


class _Config(NamedTuple):
    """What `datasets` calls a configuration."""

    name: str
    splits: list[str]
    point_count: int | None  # None if the splits differ in it


def write_card(out: Path, split: str) -> None:
    """Describe all of the splits, of which `split` is new, unless the user has taken the card over."""
    card = out / CARD
    made_with = {name: _options(shards) for name, shards in shards_by_split(out / SHARD_FOLDER).items()}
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
    configs = _configs({name: len(points_of(options["parts"])) for name, options in made_with.items()})
    template = files(__package__).joinpath("card.md").read_text()
    text = template.format(
        split=next(iter(made_with)),
        configs="\n".join(map(_data_files, configs)),
        features="\n".join(map(_features, configs)),
        options="\n".join(rows),
        config=f', "{configs[1].name}"' if configs[1:] else "",
    )
    write_text_atomically(card, text)


def _options(shards: list[Path]) -> dict[str, Any]:
    options = options_of(shards[0])
    return options | {"person": TABLES_TRACKS} if any(map(tracks_of, shards)) else options


def _configs(point_counts: dict[str, int]) -> list[_Config]:
    """A configuration has one shape for all of its splits, so each number of points gets its own."""
    counts = list(dict.fromkeys(point_counts.values()))
    if len(counts) == 1:
        return [_Config("default", list(point_counts), counts[0])]
    configs = [_Config("default", list(point_counts), None)]
    for count in counts:
        splits = [split for split, own in point_counts.items() if own == count]
        configs.append(_Config(f"{count}_points", splits, count))
    return configs


def _data_files(config: _Config) -> str:
    lines = [f'- config_name: "{config.name}"', "  data_files:"]
    for split in config.splits:
        lines += [f'  - split: "{split}"', f"    path: {SHARD_FOLDER}/{split}-*.parquet"]
    return "\n".join(lines)


def _features(config: _Config) -> str:
    """Otherwise `datasets` takes the first split's columns, which may be an earlier version's, for all."""
    features = {field.name: _feature(field.type) for field in SCHEMA}
    if config.point_count:  # `datasets` copies an array at once, but nested lists a point at a time.
        features["pose"] = {
            "dtype": {"array3_d": {"shape": [None, config.point_count, 3], "dtype": "float32"}}
        }
    lines = [f"  - {json.dumps({'name': name, **feature})}" for name, feature in features.items()]
    return "\n".join([f'- config_name: "{config.name}"', "  features:", *lines])


def _feature(kind: Any) -> dict[str, Any]:
    if pa.types.is_list(kind):
        return {"sequence": _feature(kind.value_type)}
    return {"dtype": dtype_name(kind)}
