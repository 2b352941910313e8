"""A copy of a project's code, which later edits cannot reach."""

import os
import shutil
import stat
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from pathspec import GitIgnoreSpec

from rayjobs.errors import UsageError
from rayjobs.storage.reading import status_of
from rayjobs.storage.writing import new_file

MAX_FILES = 100_000
# A link to a larger file, or to a folder, is taken to be data and stays a link.
MAX_LINKED_CODE_BYTES = 2**20

_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]  # each with the folder that it speaks for, nearest first


@dataclass(frozen=True)
class Snapshot:
    root: Path
    destination: Path
    paths: frozenset[Path]  # files, links and empty folders

    def place_of(self, path: Path) -> Path:
        return self.destination / path.relative_to(self.root)

    def holds(self, path: Path) -> bool:
        linked_or_copied = not self.paths.isdisjoint([path, *path.parents])
        return linked_or_copied or any(kept.is_relative_to(path) for kept in self.paths)

    def copy(self) -> None:
        self.destination.mkdir(mode=0o777 if self._is_public() else 0o700)
        for path in self.paths:
            copy = self.place_of(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):  # such as an editor's swap file, gone since the listing
                if path.is_symlink():
                    self._copy_link(path, copy)
                elif path.is_dir():
                    copy.mkdir(exist_ok=True)
                else:
                    shutil.copy2(path, copy)

    def _is_public(self) -> bool:
        """Whether everyone can read the original. If not, the copy is its owner's alone, wherever it lies."""
        files = {Path(os.path.realpath(path)) if path.is_symlink() else path for path in self.paths}
        folders = {self.root, *self.root.parents, *(folder for path in files for folder in path.parents)}
        needs = [(path, stat.S_IROTH) for path in files] + [(path, stat.S_IXOTH) for path in folders]
        try:
            return all(status.st_mode & bit for path, bit in needs if (status := status_of(path)))
        except PermissionError:
            return False

    def _copy_link(self, link: Path, copy: Path) -> None:
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self.root) and self.holds(target):
            copy.symlink_to(os.path.relpath(self.place_of(target), copy.parent))
        elif target.is_file() and target.stat().st_size <= MAX_LINKED_CODE_BYTES:
            shutil.copy2(target, copy)
        else:
            copy.symlink_to(target)


def plan_snapshot(
    root: Path, destination: Path, *, runs_dir: Path, script: Path | None, limit_mib: float
) -> Snapshot:
    """List what to copy, giving up as soon as it is too much. The script is copied even if it is ignored."""
    # git keeps a file that was added by force, whatever .gitignore says.
    tracked = (path for path in tracked_files(root) if not _is_output(path, root, runs_dir))
    untracked = _walk(root, _read_rules(root, private_ignore_files(root)), runs_dir)
    needed = [script] if script and script.is_relative_to(root) else []
    paths: set[Path] = set()
    sizes: Counter[str] = Counter()
    total_bytes = 0
    for path in chain(untracked, tracked, needed):
        if path in paths or (size := _size(path)) is None:
            continue
        paths.add(path)
        sizes[path.relative_to(root).parts[0]] += size
        total_bytes += size
        if total_bytes > limit_mib * 2**20:
            raise _too_large(root, f"{limit_mib:g} MiB (--snapshot-limit)", sizes)
        if len(paths) > MAX_FILES:
            raise _too_large(root, f"{MAX_FILES:,} files", sizes)
    return Snapshot(root, destination, frozenset(paths))


def _too_large(root: Path, limit: str, sizes: Counter[str]) -> UsageError:
    largest = ", ".join(f"{name} ({size / 2**20:.1f} MiB)" for name, size in sizes.most_common(3))
    return UsageError(
        f"{root}: the snapshot is larger than the limit of {limit}. The largest so far: {largest}. "
        "Put data in .gitignore, or pass --no-snapshot."
    )


def _size(path: Path) -> int | None:
    """None for what cannot be copied: a deleted file, a socket or a pipe."""
    try:
        status = path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISREG(status.st_mode):
        return status.st_size
    return 0 if stat.S_ISLNK(status.st_mode) or stat.S_ISDIR(status.st_mode) else None


def _walk(folder: Path, outer_rules: _Rules, runs_dir: Path) -> Iterator[Path]:
    rules = _read_rules(folder, [folder / ".gitignore"]) + outer_rules
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        if path.name == ".git" or _is_output(path, folder, runs_dir) or _is_ignored(path, is_folder, rules):
            continue
        if not is_folder or not any(path.iterdir()):
            yield path
        elif not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists():
            yield from _walk(path, rules, runs_dir)


def _is_output(path: Path, within: Path, runs_dir: Path) -> bool:
    in_runs = path.is_relative_to(runs_dir) and not within.is_relative_to(runs_dir)
    return in_runs or path.name.endswith(".out")


def _is_ignored(path: Path, is_folder: bool, rules: _Rules) -> bool:
    for base, spec in rules:
        is_ignored = spec.check_file(f"{path.relative_to(base)}{'/' if is_folder else ''}").include
        if is_ignored is not None:
            return is_ignored
    return False


def _read_rules(base: Path, files: Iterable[Path]) -> _Rules:
    texts = (file.read_bytes().decode("utf-8-sig", "surrogateescape") for file in files if file.is_file())
    lines = [line for text in texts for line in text.splitlines() if _is_pattern(line)]
    return ((base, GitIgnoreSpec.from_lines(lines)),) if lines else ()


def _is_pattern(line: str) -> bool:
    """git skips a line that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def project_root(folder: Path) -> Path:
    """The top of the repository that `folder` is part of, else `folder` itself."""
    top = _git(folder, "rev-parse", "--show-toplevel")
    if not top or _git(folder, "check-ignore", str(folder)):
        return folder
    return Path(os.fsdecode(top.removesuffix(b"\n")))


def tracked_files(root: Path) -> list[Path]:
    names = _git(root, "ls-files", "-z", "--recurse-submodules") or b""
    return [root / os.fsdecode(name) for name in names.split(b"\0") if name]


def private_ignore_files(root: Path) -> list[Path]:
    """The user's and the clone's own lists of what to ignore, where `root` is a repository's top."""
    if not (root / ".git").exists():
        return []
    own = _git(root, "config", "--path", "core.excludesFile")
    clone = _git(root, "rev-parse", "--git-path", "info/exclude")
    return [root / os.fsdecode(name.removesuffix(b"\n")) for name in (own, clone) if name]


def record_commit(roots: Iterable[Path], run_folder: Path) -> None:
    """Of the first of `roots` that has a commit."""
    for root in roots:
        if commit := _git(root, "rev-parse", "--verify", "HEAD"):
            diff = _git(
                root, "diff", "--binary", "--no-color", "--no-ext-diff", "--no-textconv", "HEAD", "--"
            )
            (run_folder / "git_commit.txt").write_bytes(commit)
            # It holds the lines of files that others may not read, and of deleted ones.
            with new_file(run_folder / "git_diff.patch", mode=0o600) as file:
                file.write(diff or b"")
            return


def _git(folder: Path, *arguments: str) -> bytes | None:
    """None without git, or without a repository."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout
