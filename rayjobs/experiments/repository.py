"""What git knows about the code of a run."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path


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
            (run_folder / "git_diff.patch").write_bytes(diff or b"")
            return


def _git(folder: Path, *arguments: str) -> bytes | None:
    """None without git, or without a repository."""
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return None
    return None if done.returncode else done.stdout
