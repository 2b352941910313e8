"""What is made from a model for a GPU and kept: its fp16 form, and TensorRT's engines."""

import filecmp
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from rayjobs.models.cache import fill_once
from rayjobs.settings import cache_folder
from rayjobs.storage.reading import exists
from rayjobs.storage.retries import retry
from rayjobs.storage.writing import atomic_writer

LAYOUT_VERSION = 2


def half_precision(path: Path) -> Path:
    """The network with its backbone in fp16, and the same float32 inputs and outputs."""
    halved = _folder(path, "fp16") / path.name

    def convert() -> None:
        import onnx

        from rayjobs.pose.runtime.half_precision import with_half_backbone

        model = with_half_backbone(onnx.load(path))
        with atomic_writer(halved) as file:
            file.write(model.SerializeToString())

    fill_once(halved.parent, lambda: exists(halved), convert)
    return halved


@contextmanager
def engine_folder(path: Path, built_for: object) -> Iterator[Path]:
    """A private copy of the engines that actors share. What is built in it is published on success.

    ONNX Runtime writes engines in place, so an actor that shared its folder could read half of one.
    """
    shared = _folder(path, built_for)
    with tempfile.TemporaryDirectory(prefix="rayjobs-engines-") as name:
        private = Path(name)
        for engine in shared.glob("[!.]*"):
            retry(partial(shutil.copyfile, engine, private / engine.name))  # It may be replaced meanwhile.
        yield private
        with suppress(OSError):  # A cache that is full or read-only only costs the next actor a build.
            _publish(private, shared)


def _publish(private: Path, shared: Path) -> None:
    for built in private.iterdir():
        published = shared / built.name
        if not exists(published) or not filecmp.cmp(built, published, shallow=False):
            with built.open("rb") as source, atomic_writer(published) as target:
                shutil.copyfileobj(source, target)


def _folder(path: Path, variant: object) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(variant).encode())
    return cache_folder(f"gpu-v{LAYOUT_VERSION}/{digest.hexdigest()[:32]}", may_be_read_only=True)
