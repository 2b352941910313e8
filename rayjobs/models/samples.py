"""The demo's clips: real people, from the Pose2Sim wheel (BSD-3-Clause)."""

from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.models.cache import fill_once, holds
from rayjobs.models.wheels import Wheel, read_members
from rayjobs.settings import cache_dir
from rayjobs.storage.reading import exists
from rayjobs.storage.writing import atomic_writer, make_folder

CREDIT = "Clips from Pose2Sim (BSD-3-Clause)"
WHEEL = Wheel("pose2sim==0.10.49", "403e0dc4065898ba6a595e72a8970950310979253d60e24c2e00b16b36bf21e1")

# By the name in the cache: the wheel's member, and its sha256.
_FILES = {
    "three_people.mp4": (
        "Pose2Sim/Demo_MultiPerson/videos/cam01.mp4",
        "543cee6a4c2c2b52dc9eac9137ee63d14f1f84e706a9a7264769edcb11e5ea53",
    ),
    "two_people.mp4": (
        "Pose2Sim/Demo_MultiPerson/videos/cam04.mp4",
        "1490149dc40e7301fa5ceae23862b044ba5c398a8b2a40df21ed894702728c09",
    ),
    "one_person.mp4": (
        "Pose2Sim/Demo_SinglePerson/videos/cam03.mp4",
        "b8b329f832f178f27ecb78d024d5026b96c6adb36c387bfe2c0af85eab8a11ca",
    ),
    "LICENSE": (
        "pose2sim-0.10.49.dist-info/licenses/LICENSE",
        "7f8a9ede713463b96d261a39c3ec404748c8e4f528c795e5f8cb18898ed944cf",
    ),
}


def sample_clips() -> list[Path]:
    """Fetched into the cache on first use."""
    folder = cache_dir() / "samples"
    hashes = {name: sha256 for name, (_, sha256) in _FILES.items()}
    fill_once(folder, lambda: holds(folder, hashes), lambda: _fetch(folder))
    return [folder / name for name in _FILES if name.endswith(".mp4")]


def copy_samples(folder: Path) -> list[Path]:
    """Copy the clips into `folder`, and return the copies. No other file is ever replaced."""
    copies = {clip: folder / clip.name for clip in sample_clips()}
    for copy in copies.values():
        _, sha256 = _FILES[copy.name]
        if exists(copy) and not holds(folder, {copy.name: sha256}):
            raise UsageError(f"{copy}: another file has this name; choose another folder")
    make_folder(folder)
    for clip, copy in copies.items():
        if not exists(copy):
            with atomic_writer(copy) as file:
                file.write(clip.read_bytes())
    return sorted(copies.values())


def _fetch(folder: Path) -> None:
    members = read_members(WHEEL, (member for member, _ in _FILES.values()))
    for name, (member, _) in _FILES.items():
        with atomic_writer(folder / name) as file:
            file.write(members[member])
