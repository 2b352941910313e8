"""The formats of `export --to`. Each is a module here, named as users type it, with a `WRITER`."""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rayjobs.export.writer import Writer

PARQUET = "parquet"
WEBDATASET = "webdataset"
FOLDER = "folder"
SHARDED = (PARQUET, WEBDATASET, FOLDER)
"""Their shards hold many videos each, so `sharding` writes them."""


def names() -> list[str]:
    return sorted([*SHARDED, *(module.name for module in pkgutil.iter_modules(__path__))])


def writer_of(name: str) -> "Writer":
    writer: Writer = import_module(f"{__name__}.{name}").WRITER
    return writer
