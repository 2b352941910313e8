"""All the videos of a folder or of an archive, with the ids that they get there."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.archives.index import Indexer, cached_listing
from rayjobs.archives.listing import COMPRESSED_TAR, Listing, Sidecar
from rayjobs.console import counted, printable, say
from rayjobs.dataset.layout import RESULT_FOLDER, STATE_FOLDER
from rayjobs.errors import UsageError
from rayjobs.files import is_archive_name, is_compressed_tar_name, is_image_name, is_video_name, split_suffix
from rayjobs.inputs.folders import Folder, absolute, preferred
from rayjobs.inputs.matching import Found, as_id
from rayjobs.inputs.rendered import rendered_among
from rayjobs.inputs.tables.columns import USUAL_NAMES
from rayjobs.storage.reading import exists, is_folder, real_path, status_of


class Placed(NamedTuple):
    place: str  # its folders below the top, and its stem
    found: Found


def refuse_compressed_tar(path: Path) -> None:
    if is_compressed_tar_name(path.name):
        raise UsageError(f"{path}: {COMPRESSED_TAR}")


@dataclass
class Walk:
    """One pass over a folder or an archive. An archive counts as a folder that is named by its stem."""

    recursive: bool
    image_folders: bool
    indexer: Indexer
    videos: list[Placed] = field(default_factory=list)
    faults: list[Found] = field(default_factory=list)  # of archives that have lost members
    _archives: list[tuple[Path, str]] = field(default_factory=list)  # each with its place
    _left_out: list[str] = field(default_factory=list)

    def over(self, path: Path) -> "Walk":
        top = absolute(path, "")
        if is_folder(path):
            self._add_folder(
                Folder(top, listed=False), "", frozenset([real_path(path)] if self.recursive else [])
            )
        else:
            self._archives.append((Path(top), ""))
        self._add_archives()
        return self

    def tell_left_out(self, path: Path) -> None:
        packed = list(filter(is_compressed_tar_name, self._left_out))
        if packed and not (self.videos or self.faults):
            refuse_compressed_tar(Path(packed[0]))
        if self.videos and self._left_out:
            kinds = Counter(
                split_suffix(Path(name).name)[1].lower() or Path(name).name for name in self._left_out
            )
            commonest = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(3))
            say(
                printable(
                    f"{path}: left out {counted(kinds.total(), 'file')} not named as video ({commonest})"
                )
            )
        if packed:
            say(printable(f"{packed[0]}: {COMPRESSED_TAR}"))

    def _add_folder(self, folder: Folder, place: str, above: frozenset[Path]) -> None:
        videos, subfolders, others = folder.contents()
        if place and (RESULT_FOLDER in subfolders or exists(folder.prefix + STATE_FOLDER)):
            return  # Results, and what was rendered of them.
        if videos or (self.image_folders and others):
            # Conditioning videos may be meant where their own folder is named. Overlays never are.
            rendered = rendered_among(Path(folder.prefix), {*videos, *others}, only_overlays=not place)
            if rendered:  # Listed again, since clip.mp4 hides a clip.avi.
                videos, subfolders, others = folder.contents(without=rendered)
            if rendered and not place:
                say(
                    printable(
                        f"{folder.prefix}: left out {counted(len(rendered), 'file')} that `render` wrote"
                    )
                )
        before = len(self.videos)
        is_searched = self.recursive or not place
        if is_searched:
            for name in videos:
                self._add(place + split_suffix(name)[0], folder.prefix + name)
            for name in sorted(filter(is_archive_name, others)):
                self._archives.append((Path(folder.prefix, name), f"{place}{split_suffix(name)[0]}/"))
        for name in subfolders if self.recursive or (self.image_folders and is_searched) else ():
            real = real_path(Path(folder.prefix, name))
            if real not in above:  # A link may lead back up.
                self._add_folder(
                    Folder(folder.prefix + name, listed=False), f"{place}{name}/", above | {real}
                )
        if (
            self.image_folders
            and not videos
            and len(self.videos) == before
            and any(map(is_image_name, others))
        ):
            own = folder.prefix.rstrip("/")
            self._add(place.removesuffix("/") or Path(own).name, own)
        elif is_searched:
            self._left_out += [folder.prefix + name for name in others if not is_archive_name(name)]

    def _add(self, place: str, path: str) -> None:
        self.videos.append(Placed(place, Found(as_id(place), path)))

    def _add_archives(self) -> None:
        if not self._archives:
            return
        loose = defaultdict(list)
        for _, found in self.videos:
            loose[str(found.path).rpartition("/")[2]].append(str(found.path))
        listings = listings_of([archive for archive, _ in self._archives], self.indexer)
        for archive, place in self._archives:
            listing = listings[archive]
            for name in _video_names(listing):
                twins = filter(None, map(status_of, loose.get(name.rpartition("/")[2], ())))
                if any(twin.st_size == listing.members[name].size for twin in twins):
                    continue  # It has been unpacked beside its archive.
                own = place + split_suffix(name)[0]
                self.videos.append(
                    Placed(own, member_of(archive, listing, name, as_id(own) if self.recursive else ""))
                )
            if listing.fault:
                self.faults.append(
                    Found(
                        as_id(place[:-1] or archive.stem) + archive.suffix, str(archive), fault=listing.fault
                    )
                )


def listings_of(archives: list[Path], indexer: Indexer) -> dict[Path, Listing]:
    cached = {archive: cached_listing(archive) for archive in archives}
    new = [archive for archive, listing in cached.items() if listing is None]
    return {archive: listing for archive, listing in cached.items() if listing} | (
        indexer(new) if new else {}
    )


def member_of(archive: Path, listing: Listing, name: str, video_id: str = "") -> Found:
    text, row, fault = listing.sidecars.get(name) or Sidecar()
    video_id = video_id or split_suffix(name.rpartition("/")[2])[0]
    return Found(video_id, f"{archive}/{name}", text or _text_in(row or {}), row, fault)


def _text_in(row: dict[str, Any]) -> str:
    texts = (row[name] for name in USUAL_NAMES["text"] if isinstance(row.get(name), str | int))
    return str(next(texts, ""))


def _video_names(listing: Listing) -> Iterator[str]:
    by_stem = defaultdict(list)
    for name in filter(is_video_name, listing.members):
        by_stem[split_suffix(name)[0]].append(name)
    return (name for names in by_stem.values() for name in preferred(names))
