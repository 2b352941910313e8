"""From a name in a manifest to the files that it means."""

import json
import re
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from rayjobs.archives.index import Indexer
from rayjobs.archives.listing import Listing
from rayjobs.archives.members import archive_of
from rayjobs.console import printable, say
from rayjobs.dataset.layout import RESULT_FOLDER
from rayjobs.errors import UsageError
from rayjobs.files import is_archive_name, is_source_name, is_video_name, split_suffix
from rayjobs.inputs.folders import Folder, Folders, absolute
from rayjobs.inputs.matching import Found, Names, TwoCandidates, Videos, as_id, download_id, place_of
from rayjobs.inputs.walking import Walk, listings_of, member_of, refuse_compressed_tar
from rayjobs.process.supervised import module_command
from rayjobs.storage.reading import exists, is_folder

_FRAMES_PATTERN = re.compile(r"(.+)/\*\.\w+")
_MEASURING_S = 120


class Finder(Videos):
    """Names are looked up in each --video-dir, then beside the manifest, then in the working folder."""

    goes_by_ids = False

    def __init__(
        self,
        manifest: Path,
        video_dirs: Sequence[Path],
        recursive: bool,
        image_folders: bool,
        indexer: Indexer,
    ) -> None:
        self.has_image_folders = image_folders
        self._manifest = manifest
        self._video_dirs = video_dirs
        self._recursive = recursive
        self._indexer = indexer
        self._listings: dict[Path, Listing] = {}
        self._roots = [*filter(is_folder, video_dirs), manifest.parent, Path()]
        self._folders = Folders(self._roots, listed=False)

    def list_folders(self) -> None:
        """From now on, each once, instead of asking for each name."""
        self._folders = Folders(self._roots, listed=True)

    def videos_at(self, path: Path) -> list[Found] | None:
        """Those of a folder or an archive, or one video. None for a list or a table."""
        if is_folder(path) or (is_archive_name(path.name) and exists(path)):
            walk = self._walk(path)
            walk.tell_left_out(path)
            return [*(found for _, found in walk.videos), *walk.faults]
        file = f"{absolute(path.parent, '').rstrip('/')}/{path.name}"
        if is_source_name(path.name) and exists(path):
            return [Found(split_suffix(path.name)[0], file)]
        return self._member(file) or None

    def look_up(self, name: str, or_folder: bool = True) -> list[Found]:
        if self.has_image_folders and (pattern := _FRAMES_PATTERN.fullmatch(name)):
            # PHOENIX-2014T's tables say NAME/1/*.png, and its frames are in NAME.
            return self.look_up(pattern[1]) or self.look_up(pattern[1].removesuffix("/1"))
        parent, slash, own = name.rpartition("/")
        if not slash and own in ("", ".", ".."):
            return []
        folders = self._folders.under(parent + slash)
        found = self._spelt_so(folders, own, or_folder) or self._similar(folders, own)
        if found and self._recursive and slash and not name.startswith(("/", "~", "..")):
            found = [self._with_folders(one, folders, parent) for one in found]
        return found or self._in_archive(name) or self._deeper(name)

    def missing(self, name: str) -> Found:
        refuse_compressed_tar(Path(name))
        if _FRAMES_PATTERN.fullmatch(name) and not self.has_image_folders:
            raise UsageError(f"{self._manifest}: {name} is a folder of frames; add --image-folders and --fps")
        if "/" not in name and not is_source_name(name):
            return Found(name, None)
        path = absolute(self._manifest.parent, name)
        is_nested = self._recursive and not name.startswith(("/", "~", ".."))
        return Found(as_id(place_of(name)) if is_nested else split_suffix(Path(path).name)[0], path)

    def lengths_s(self, paths: Sequence[str]) -> list[float | None]:
        """In a process of its own, so that no video can crash this one."""
        command = module_command("rayjobs.video.lengths")
        try:
            done = subprocess.run(
                command, input=json.dumps(paths), capture_output=True, text=True, timeout=_MEASURING_S
            )
            lengths = list(map(json.loads, done.stdout.splitlines()))
        except subprocess.TimeoutExpired:
            lengths = []
        return [*lengths, *[None] * (len(paths) - len(lengths))]

    def _spelt_so(self, folders: list[Folder], name: str, or_folder: bool) -> list[Found]:
        for folder in folders if is_video_name(name) else ():
            if spelt := folder.find(name):
                return [_file(folder, spelt)]
        for folder in folders if name else ():
            if names := folder.videos_with_id(name):
                return [_file(folder, one) for one in names]
        for folder in folders:
            spelt = folder.find(name) if name else ""
            if spelt is None or not (spelt or is_folder(folder.prefix)):
                continue
            path = Path(folder.prefix, spelt)
            if or_folder:
                refuse_compressed_tar(path)
            if not (is_folder(path) or is_archive_name(spelt)):
                return [_file(folder, spelt)]
            # The output folder of an id whose source has been deleted may hold a rendered video.
            is_wanted = (or_folder or self.has_image_folders) and not exists(path / RESULT_FOLDER)
            if is_wanted and (videos := self.videos_at(path)):
                return videos
        return []

    def _similar(self, folders: list[Folder], name: str) -> list[Found]:
        for folder in folders if name else ():
            if spelt := folder.similar(name):
                found = _file(folder, spelt)
                return [found._replace(id=name) if download_id(found.id) == name else found]
        return []

    def _with_folders(self, found: Found, folders: list[Folder], parent: str) -> Found:
        """Under --recursive, a/take.mp4 has the id that it gets in a folder."""
        folder = str(found.path).rpartition("/")[0] + "/"
        depth = len(place_of(parent + "/").split("/")) if place_of(parent + "/") else 0
        if not depth or folder not in [one.prefix for one in folders]:
            return found
        return found._replace(id=as_id("/".join([*folder.split("/")[-1 - depth : -1], found.id])))

    def _in_archive(self, name: str) -> list[Found]:
        """For a path that leads through one."""
        if not any(map(is_archive_name, name.split("/")[:-1])):
            return []
        return next(filter(None, (self._member(absolute(root, name)) for root in self._roots)), [])

    def _member(self, path: str) -> list[Found]:
        archive = archive_of(path)
        if archive is None:
            return []
        if Path(archive) not in self._listings:
            self._listings |= listings_of([Path(archive)], self._indexer)
        listing = self._listings[Path(archive)]
        name = path[len(archive) + 1 :]
        return [member_of(Path(archive), listing, name)] if name in listing.members else []

    def _deeper(self, name: str) -> list[Found]:
        """In the archives of each --video-dir and, under --recursive, in its subfolders."""
        for names in () if name.startswith(("/", "~")) else self._deep_names:
            candidates = names.named(place_of(name)) or names.in_subfolders(place_of(name))
            if is_source_name(name):
                candidates = [
                    one for one in candidates if str(one.path).lower().endswith(split_suffix(name)[1].lower())
                ]
            if candidates[1:]:
                raise TwoCandidates(name, [str(one.path) for one in candidates])
            if candidates:
                return candidates
        return []

    @cached_property
    def _deep_names(self) -> list[Names[Found]]:
        found = []
        for root in self._video_dirs or [self._manifest.parent] * self._recursive:
            if self._recursive or not is_folder(root) or self._folders.at(absolute(root, "")).has_archives():
                walk = self._walk(root)
                found.append(Names(walk.videos))
                for fault in walk.faults:
                    say(printable(f"{fault.path}: {fault.fault}"))
        return found

    def _walk(self, path: Path) -> Walk:
        return Walk(self._recursive, self.has_image_folders, self._indexer).over(path)


def _file(folder: Folder, name: str) -> Found:
    return Found(split_suffix(name)[0], folder.prefix + name)
