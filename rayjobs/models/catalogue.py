"""The models that `--model` can name, and where their files come from."""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from rayjobs.errors import RayjobsError, UsageError
from rayjobs.models.cache import fill_once, holds, sha256_of
from rayjobs.models.traits import Traits, read_traits
from rayjobs.settings import cache_dir, suggestion
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import atomic_writer


@dataclass(frozen=True)
class Model:
    name: str
    family: Literal["dwpose", "holistic"]
    files: dict[str, Path]  # by role, such as "detector"
    hashes: dict[str, str]  # each file's sha256, by role
    traits: Traits = field(default_factory=Traits)

    def check_channels(self, detector_channels: str | None) -> None:
        if self.family == "holistic" and detector_channels == "bgr":
            raise UsageError("the holistic model's detector takes only the channels rgb")


@dataclass(frozen=True)
class HubPair:
    """A detector and a pose network that the hub serves as they are used."""

    summary: str
    download_mb: int
    folder_name: str
    repository: str
    hashes: dict[str, str]  # by file name

    def is_in(self, folder: Path) -> bool:
        return holds(folder, self.hashes)

    def fetch(self, folder: Path) -> None:
        from rayjobs.models.hub import HubError, download

        try:
            for name, sha256 in self.hashes.items():
                if not holds(folder, {name: sha256}):
                    download(self.repository, folder / name, sha256)
        except HubError as error:
            raise RayjobsError(
                f"cannot fetch the dwpose model: {error}.\n"
                "Do one of these:\n"
                "  - run `rayjobs models pull dwpose` where the hub can be reached and the cache is shared\n"
                f"  - give `--model DIR`, a folder that holds {' and '.join(self.hashes)}\n"
                "  - give `--model holistic`, a smaller model that comes through pip"
            ) from None

    def model(self, name: str, folder: Path) -> Model:
        files = {role: folder / names[0] for role, names in PAIR_FILE_NAMES.items()}
        return Model(name, "dwpose", files, {role: self.hashes[path.name] for role, path in files.items()})


@dataclass(frozen=True)
class _Hashes:
    sha256: dict[str, str]  # by role


@dataclass(frozen=True)
class ConvertedNetworks:
    """MediaPipe's networks, which are converted to ONNX on their way into the cache."""

    summary: str
    download_mb: int
    folder_name: str  # its number rises whenever the conversion changes
    roles: tuple[str, ...]

    def is_in(self, folder: Path) -> bool:
        files = {f"{role}.onnx": sha256 for role, sha256 in self._recorded_hashes(folder).items()}
        return bool(files) and holds(folder, files)

    def fetch(self, folder: Path) -> None:
        from rayjobs.models.mediapipe import fetch_networks

        for role, network in fetch_networks().items():
            with atomic_writer(folder / f"{role}.onnx") as file:
                file.write(network.SerializeToString())
        hashes = {role: sha256_of(folder / f"{role}.onnx") for role in self.roles}
        write_record(folder / "hashes.json", {"sha256": hashes}, indent=1)

    def model(self, name: str, folder: Path) -> Model:
        files = {role: folder / f"{role}.onnx" for role in self.roles}
        return Model(name, "holistic", files, self._recorded_hashes(folder), Traits(detector_channels="rgb"))

    def _recorded_hashes(self, folder: Path) -> dict[str, str]:
        record = read_record(folder / "hashes.json", _Hashes, "the model is fetched anew")
        if record is None or not record.sha256.keys() >= set(self.roles):
            return {}
        return {role: record.sha256[role] for role in self.roles}


PAIR_FILE_NAMES = {
    "detector": ("yolox_l.onnx", "detector.onnx"),
    "pose": ("dw-ll_ucoco_384.onnx", "pose.onnx"),
}
_RTMLIB_NAMES = {"detector": "yolox*.onnx", "pose": "rtm[wp]*.onnx"}

CATALOGUE: dict[str, HubPair | ConvertedNetworks] = {
    "dwpose": HubPair(
        summary="YOLOX-l and DWPose-l 384, for GPUs (the default)",
        download_mb=351,
        folder_name="dwpose",
        repository="yzd-v/DWPose",
        hashes={
            "yolox_l.onnx": "7860ae79de6c89a3c1eb72ae9a2756c0ccfbe04b7791bb5880afabd97855a411",
            "dw-ll_ucoco_384.onnx": "724f4ff2439ed61afb86fb8a1951ec39c6220682803b4a8bd4f598cd913b1843",
        },
    ),
    "holistic": ConvertedNetworks(
        summary="MediaPipe's body, hand and face networks, quick on CPUs",
        download_mb=36,
        folder_name="holistic-1",
        roles=("detector", "body", "hand_crop", "hand", "face"),
    ),
}


def folder_of(name: str) -> Path:
    return cache_dir() / "models" / CATALOGUE[name].folder_name


def is_cached(name: str) -> bool:
    return CATALOGUE[name].is_in(folder_of(name))


def copy_models(cache: Path) -> None:
    """Give another cache the models that ours has."""
    for name, source in CATALOGUE.items():
        copy = cache / folder_of(name).relative_to(cache_dir())
        if is_cached(name):
            fill_once(copy, partial(source.is_in, copy), partial(_copy_files, folder_of(name), copy))


def _copy_files(folder: Path, copy: Path) -> None:
    for path in folder.glob("[!.]*"):
        with path.open("rb") as original, atomic_writer(copy / path.name) as file:
            shutil.copyfileobj(original, file)


def resolve(name_or_folder: str | Path) -> Model:
    """A model of the catalogue, fetched if need be, or the pair of networks in a folder."""
    name = str(name_or_folder)
    if name not in CATALOGUE or (isinstance(name_or_folder, Path) and name_or_folder.is_dir()):
        return _pair_in(name)
    source, folder = CATALOGUE[name], folder_of(name)
    fill_once(folder, lambda: source.is_in(folder), lambda: source.fetch(folder))
    return source.model(name, folder)


def _pair_in(typed: str) -> Model:
    folder = Path(os.path.expanduser(typed)).absolute()  # noqa: PTH111 (Path's raises on an unknown user)
    refresh_from_root(folder)
    try:
        if folder.is_file():
            raise UsageError(f"{typed}: --model takes the folder that holds both networks, not a file")
        if not typed or not folder.is_dir():
            hint = "" if os.sep in typed else suggestion(typed, CATALOGUE)
            raise UsageError(f"'{typed}' is neither a model's name nor a folder{hint}")
        files = {role: _network_in(folder, role) for role in PAIR_FILE_NAMES}
        traits = read_traits(folder, files["pose"])
        hashes = {role: sha256_of(path) for role, path in files.items()}
        return Model(str(folder), "dwpose", files, hashes | traits.hashes, traits)
    except OSError as error:
        raise UsageError(f"{error.filename}: {error.strerror}") from None


def _network_in(folder: Path, role: str) -> Path:
    names = PAIR_FILE_NAMES[role]
    named = [folder / name for name in names if (folder / name).is_file()]
    found = named[:1] or sorted(folder.glob(_RTMLIB_NAMES[role]))
    if not found:
        raise UsageError(f"{folder}: no {role} network; expected {' or '.join(names)}")
    if len(found) > 1:
        raise UsageError(f"{found[0]} and {found[1].name} could each be the {role} network; keep one here")
    (path,) = found
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise UsageError(f"{path}: the file is empty")
    if start.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path}: a Git LFS pointer, not the network; run `git lfs pull` in {folder}")
    return path
