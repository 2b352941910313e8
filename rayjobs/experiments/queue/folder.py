"""The queue on disk. One rename takes a config to the next folder, so just one runner can move it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path

from rayjobs.console import printable
from rayjobs.storage.caches import refresh
from rayjobs.storage.leases import Leases, claimed_keys
from rayjobs.storage.reading import entries_in, exists_now, open_to_read
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import write_text_atomically

RUNNING, FINISHED, FAILED = "running", "finished", "failed"
_CONFIG_SUFFIXES = (".yaml", ".yml")
_MAX_STEM_BYTES = 235  # leaves room for a number and a suffix


@dataclass(frozen=True)
class History:
    """What follows a config back into the queue."""

    name: str  # its file's name when it was dropped in, without the suffix
    deaths: int = 0

    def __post_init__(self) -> None:
        if not self.name or "/" in self.name or "\0" in self.name:
            raise ValueError("not a file's name")


def state_folder(root: Path) -> Path:
    return root / ".rayjobs"


def configs_in(folder: Path) -> list[Path]:
    """Hidden files are the drafts of editors and of rsync."""
    try:
        entries = entries_in(folder)
    except FileNotFoundError:
        return []
    names = [entry.name for entry in entries if not entry.name.startswith(".") and not entry.is_dir()]
    return [folder / name for name in sorted(names) if name.lower().endswith(_CONFIG_SUFFIXES)]


class QueueFolder:
    """A runner holds a lease on the stem of each config that it has in running/, from before it is there."""

    def __init__(self, root: Path, leases: Leases) -> None:
        self.root = root
        self._leases = leases
        self._histories = state_folder(root) / "histories"
        for folder in (root / RUNNING, root / FINISHED, root / FAILED, self._histories):
            folder.mkdir(exist_ok=True)

    def claim(self, queued: Path) -> Path | None:
        """Move a config to running/, under a stem that no other has. None if another runner was quicker."""
        self._refresh()
        if _is_same_file(queued, self.root / RUNNING / queued.name):
            return None  # still on its way back
        # Whoever has reserved this stem is after the same file, which another stem would rename for nothing.
        stem = next(stem for stem in _stems(queued) if not self._is_used(stem))
        if not self._reserve(stem):
            return None
        config = self.root / RUNNING / f"{stem}{queued.suffix}"
        with suppress(FileNotFoundError):  # NFS may report this for a rename that worked
            queued.rename(config)
        if not os.path.lexists(config):
            self._leases.release(stem)
            return None
        if config.is_symlink() and not config.readlink().is_absolute():
            self._repoint(config)
        if stem != queued.stem and not self._history_file(config).exists():
            self._save(config, History(queued.stem))
        with suppress(FileNotFoundError):
            self._history_file(config).with_suffix(".log").rename(config.with_suffix(".log"))
        return config

    def holds(self, config: Path) -> bool:
        return self._leases.holds(config.stem) and exists_now(config, follow_links=False)

    def abandoned(self) -> Iterator[Path]:
        """Take over the configs of dead runners."""
        for config in configs_in(self.root / RUNNING):
            if not self._leases.holds(config.stem) and self._leases.acquire(config.stem):
                self._refresh()
                if os.path.lexists(config):
                    yield config
                else:
                    self._leases.release(config.stem)

    def history(self, config: Path) -> History:
        saved = read_record(self._history_file(config), History, "the config's tries are counted anew")
        return saved or History(config.stem)

    def count_death(self, config: Path) -> int:
        history = self.history(config)
        self._save(config, replace(history, deaths=history.deaths + 1))
        return history.deaths + 1

    def finish(self, config: Path, failure: str | None) -> Path:
        """The config moves last, so whoever sees it there finds its log and reason too."""
        self._refresh()
        destination = _free_place(self.root / (FAILED if failure else FINISHED), config)
        if failure:
            write_text_atomically(destination.with_suffix(".txt"), f"{failure}\n")
        config.with_suffix(".log").touch()
        config.with_suffix(".log").rename(destination.with_suffix(".log"))
        history = self._history_file(config)
        config.rename(destination)
        history.unlink(missing_ok=True)
        self.let_go(config)
        return destination

    def put_back(self, config: Path) -> None:
        """It keeps its time, and so its place in the queue. Its log continues at the next try."""
        self._refresh()
        history = self.history(config)
        self._save(config, history)
        with suppress(FileNotFoundError):
            config.with_suffix(".log").rename(self._history_file(config).with_suffix(".log"))
        for stem in _stems(config.with_name(history.name + config.suffix)):
            if _move_unless_taken(config, self.root / f"{stem}{config.suffix}"):
                break
        self.let_go(config)

    def let_go(self, config: Path) -> None:
        self._leases.release(config.stem)

    def _refresh(self) -> None:
        """Other hosts move configs between these folders, and write their logs."""
        for folder in (self.root / RUNNING, self.root / FINISHED, self.root / FAILED, self._histories):
            refresh(folder)  # And with them the root.

    def _reserve(self, stem: str) -> bool:
        if self._leases.holds(stem) or not self._leases.acquire(stem):
            return False
        self._refresh()
        if self._is_used(stem):
            self._leases.release(stem)
            return False
        return True

    def _is_used(self, stem: str) -> bool:
        suffixes = (*_CONFIG_SUFFIXES, *map(str.upper, _CONFIG_SUFFIXES), ".log", ".txt")
        folders = (RUNNING, FINISHED, FAILED)
        return any(os.path.lexists(self.root / name / f"{stem}{end}") for name in folders for end in suffixes)

    def _repoint(self, link: Path) -> None:
        """A relative link would lead elsewhere from another folder."""
        absolute = link.with_name(f".{link.stem}")
        absolute.unlink(missing_ok=True)
        absolute.symlink_to(self.root / link.readlink())
        absolute.replace(link)

    def _history_file(self, config: Path) -> Path:
        # Known by what a rename keeps, since a new config may take its name at any time.
        status = config.lstat()
        return self._histories / f"{status.st_ino}-{status.st_mtime_ns}.json"

    def _save(self, config: Path, history: History) -> None:
        write_record(self._history_file(config), asdict(history))


def _stems(config: Path) -> Iterator[str]:
    yield config.stem
    short = os.fsdecode(os.fsencode(config.stem)[:_MAX_STEM_BYTES])
    yield from (f"{short}-{number}" for number in count(2))


def _free_place(folder: Path, config: Path) -> Path:
    for stem in _stems(config):
        if not any(os.path.lexists(folder / f"{stem}{suffix}") for suffix in (config.suffix, ".log", ".txt")):
            break
    return folder / f"{stem}{config.suffix}"


def _move_unless_taken(source: Path, destination: Path) -> bool:
    """By a link, since a rename would replace a file that was dropped in just after any check."""
    try:
        os.link(source, destination, follow_symlinks=False)
    except FileExistsError:
        if not _is_same_file(source, destination):  # else a runner died half way through this move
            return False
    except OSError:  # another user's file, or a file system without links
        if os.path.lexists(destination):
            return False
        source.rename(destination)
    source.unlink(missing_ok=True)
    return True


def _is_same_file(one: Path, other: Path) -> bool:
    try:
        return os.path.samestat(one.lstat(), other.lstat())
    except FileNotFoundError:
        return False


_MAX_LISTED = 20


def read_status(root: Path) -> dict[str, dict[str, str]]:
    """For each stage, its configs from the oldest, each with a remark that may be empty."""
    alive = claimed_keys(state_folder(root))
    return {
        "queued": {path.name: "" for path in _oldest_first(root)},
        RUNNING: {
            path.name: "" if path.stem in alive else "its runner is gone; the next one will queue it again"
            for path in _oldest_first(root / RUNNING)
        },
        FINISHED: {path.name: "" for path in _oldest_first(root / FINISHED)},
        FAILED: {path.name: _reason(path) for path in _oldest_first(root / FAILED)},
    }


def describe(status: dict[str, dict[str, str]]) -> str:
    lines = []
    for stage, configs in status.items():
        lines.append(f"{stage}: {len(configs)}")
        for name, remark in list(configs.items())[:_MAX_LISTED]:
            lines.append(f"  {printable(name)}  {printable(remark)}".rstrip())
        if len(configs) > _MAX_LISTED:
            lines.append(f"  and {len(configs) - _MAX_LISTED} more")
    return "\n".join(lines)


def _oldest_first(folder: Path) -> list[Path]:
    times = {}
    for path in configs_in(folder):
        with suppress(FileNotFoundError):
            times[path] = path.lstat().st_mtime_ns
    return sorted(times, key=times.__getitem__)


def _reason(config: Path) -> str:
    try:
        with open_to_read(config.with_suffix(".txt")) as file:
            return file.readline().decode(errors="replace").rstrip("\n")
    except FileNotFoundError:
        return ""
