"""From a name in a manifest to the files that it means."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from rayjobs.console import counted, printable_lines, say
from rayjobs.dataset.layout import RESULT_FOLDER, STATE_FOLDER
from rayjobs.errors import UsageError
from rayjobs.files import is_image_name
from rayjobs.inputs.folders import (
    Folder,
    Folders,
    absolute,
    is_source_name,
    is_video_name,
    split_suffix,
)
from rayjobs.inputs.rows import readings, splits
from rayjobs.storage.reading import exists, is_folder, real_path

_FRAMES_PATTERN = re.compile(r"(.+)/\*\.\w+")
_NUMBERS = re.compile(r"[0-9\s]+")

Found = tuple[str, str | None]
"""A video's id and path."""


class Finder:
    def __init__(
        self, manifest: Path, video_dirs: Sequence[Path], recursive: bool, image_folders: bool
    ) -> None:
        self._manifest, self._recursive, self._image_folders = manifest, recursive, image_folders
        self._roots = [*video_dirs, manifest.parent, Path()]
        self._folders = Folders(self._roots, listed=False)

    def list_folders(self) -> None:
        """From now on, each once, instead of asking for each name."""
        self._folders = Folders(self._roots, listed=True)

    def resolve(self, name: str, may_be_title: bool) -> tuple[list[Found], str]:
        """What a line names, be it missing, and the label after that."""
        texts = readings(name)
        if len(texts) == 1 and name.startswith("/") and is_source_name(name) and "*" not in name:
            parent, _, name = name.rpartition("/")  # There is nothing to search for.
            return [found_file(self._folders.under(parent + "/")[0], name)], ""
        for text in texts:
            if found := self.look_up(text):
                return found, ""
        text = texts[-1]
        if not is_source_name(text):
            for first, label in splits(text):
                if is_source_name(readings(first)[-1]):
                    return self.resolve(first, False)[0], label
                # mmaction2 lists a folder of frames with their number and a label.
                is_frames = self._image_folders and _NUMBERS.fullmatch(label)
                if (is_frames or may_be_title) and (found := self.look_up(first)):
                    if is_frames:
                        return found, " ".join(label.split()[1:])
                    if text[len(first)] != " " and not is_folder(found[0][1] or "."):  # A row above a header.
                        return found, ""
            if may_be_title:
                return [], ""
            if "/" not in text:
                return [(text, None)], ""
        if _FRAMES_PATTERN.fullmatch(text) and not self._image_folders:
            raise UsageError(f"{self._manifest}: {text} is a folder of frames; add --image-folders and --fps")
        path = absolute(self._manifest.parent, text)
        return [(split_suffix(Path(path).name)[0], path)], ""

    def look_up(self, text: str) -> list[Found]:
        if self._image_folders and (pattern := _FRAMES_PATTERN.fullmatch(text)):
            # PHOENIX-2014T's tables say NAME/1/*.png, and its frames are in NAME.
            return self.look_up(pattern[1]) or self.look_up(pattern[1].removesuffix("/1"))
        parent, slash, name = text.rpartition("/")
        if not slash and name in ("", ".", ".."):
            return []
        candidates = self._folders.under(parent + slash)
        if is_video_name(name):
            for folder in candidates:
                if spelt := folder.find(name):
                    return [found_file(folder, spelt)]
        for folder in candidates:
            if name and (names := folder.videos_with_id(name)):
                return [found_file(folder, spelt) for spelt in names]
        for folder in candidates:
            spelt = folder.find(name) if name else ""
            if spelt is None:
                continue
            if spelt and not is_folder(folder.prefix + spelt):
                return [found_file(folder, spelt)]
            path = Path(folder.prefix, spelt)
            # The output folder of an id whose source has been deleted may hold a rendered video.
            if is_folder(path) and not exists(path / RESULT_FOLDER) and (videos := self.videos_in(path)):
                return videos
        for folder in candidates:
            if spelt := folder.download_of(name):
                return [(name, folder.prefix + spelt)]
        return []

    def videos_in(self, path: Path) -> list[Found]:
        found: list[Found] = []
        left_out: Counter[str] = Counter()

        def add(folder: Folder, id_prefix: str, above: frozenset[Path]) -> None:
            videos, subfolders, others = folder.contents()
            if id_prefix and (RESULT_FOLDER in subfolders or exists(folder.prefix + STATE_FOLDER)):
                return  # Results, and what was rendered of them.
            before, is_searched = len(found), self._recursive or not id_prefix
            if is_searched:
                found.extend((id_prefix + split_suffix(name)[0], folder.prefix + name) for name in videos)
            for name in subfolders if self._recursive or (self._image_folders and is_searched) else ():
                if (real := real_path(Path(folder.prefix, name))) not in above:  # A link may lead back up.
                    add(Folder(folder.prefix + name, listed=False), f"{id_prefix}{name}__", above | {real})
            if (
                self._image_folders
                and not videos
                and len(found) == before
                and any(map(is_image_name, others))
            ):
                own = folder.prefix.rstrip("/")
                found.append((id_prefix.removesuffix("__") or Path(own).name, own))
            elif is_searched:
                left_out.update(split_suffix(name)[1].lower() or name for name in others)

        add(
            Folder(absolute(path, ""), listed=False),
            "",
            frozenset([real_path(path)] if self._recursive else []),
        )
        if found and left_out:
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in left_out.most_common(3))
            count = counted(left_out.total(), "file")
            say(printable_lines(f"{path}: left out {count} not named as video ({kinds})"))
        return found


def found_file(folder: Folder, name: str) -> Found:
    return split_suffix(name)[0], folder.prefix + name
