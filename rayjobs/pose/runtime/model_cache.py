"""What is made from a model for a GPU and kept: its fp16 form, and TensorRT's engines."""

import filecmp
import hashlib
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rayjobs.settings import cache_dir
from rayjobs.storage.writing import atomic_writer

LAYOUT_VERSION = 2


def half_precision(path: Path) -> Path:
    """The network with its backbone in fp16, and the same float32 inputs and outputs."""
    halved = _folder(path, "fp16") / path.name
    if not halved.exists():
        import onnx

        from rayjobs.pose.runtime.half_precision import with_half_backbone

        model = with_half_backbone(onnx.load(path))
        halved.parent.mkdir(parents=True, exist_ok=True)
        with atomic_writer(halved) as file:
            file.write(model.SerializeToString())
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
            shutil.copyfile(engine, private / engine.name)
        yield private
        with suppress(OSError):  # A cache that is full or read-only only costs the next actor a build.
            _publish(private, shared)


def _publish(private: Path, shared: Path) -> None:
    shared.mkdir(parents=True, exist_ok=True)
    for built in private.iterdir():
        published = shared / built.name
        if not published.exists() or not filecmp.cmp(built, published, shallow=False):
            with built.open("rb") as source, atomic_writer(published) as target:
                shutil.copyfileobj(source, target)


def _folder(path: Path, variant: object) -> Path:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(repr(variant).encode())
    return cache_dir() / f"gpu-v{LAYOUT_VERSION}" / digest.hexdigest()[:32]
