import os
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from rayjobs.errors import UsageError
from rayjobs.experiments.snapshot import plan_snapshot, record_commit


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def take(root, script=None, limit_mib=10):
    copy = root.with_name("copy")
    plan_snapshot(root, copy, runs_dir=root / "runs", script=script, limit_mib=limit_mib).copy()
    return copy


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("in_repository", [True, False])
def test_it_leaves_out_what_is_ignored_and_what_runs_write(tmp_path, in_repository):
    root = tmp_path / "project"
    kept = {
        ".gitignore": "/data/\r\n*.ckpt\n!\n",
        "train.py": "",
        "a b/data/loader.py": "",
        "lib/.gitignore": "!small.ckpt\nlocal.py\n",
        "lib/small.ckpt": "",
        "lib/runs/plan.py": "",
    }
    left = [
        "data/x.mp4",
        "big.ckpt",
        "lib/local.py",
        "slurm-1.out",
        "lib/a.out",
        "runs/a/b",
        "env/pyvenv.cfg",
    ]
    write(root, kept | dict.fromkeys(left, ""))
    os.mkfifo(root / "pipe")
    if in_repository:
        subprocess.run(["git", "init", "-q", root], check=True)
    assert files_in(take(root)) == set(kept)


def test_the_script_and_tracked_files_are_kept_though_ignored(tmp_path):
    root = tmp_path / "project"
    write(root, {".gitignore": "*.py", "forced.py": "", "script.py": "", "other.py": "", "mine.txt": ""})
    subprocess.run("git init -q && git add -f forced.py", shell=True, cwd=root, check=True)
    write(root, {".git/info/exclude": "mine.txt"})
    assert files_in(take(root, root / "script.py")) == {".gitignore", "forced.py", "script.py"}


def test_links_lead_to_copied_code_and_to_the_original_data(tmp_path):
    root = tmp_path / "project"
    write(tmp_path, {"project/base.py": "old", "shared.py": "old", "videos/a.mp4": "frames"})
    (root / "alias.py").symlink_to(root / "base.py")
    (root / "shared.py").symlink_to("../shared.py")
    (root / "data").symlink_to("../videos")
    copy = take(root)
    write(tmp_path, {"project/base.py": "new", "shared.py": "new"})
    assert (copy / "alias.py").read_text() == (copy / "shared.py").read_text() == "old"
    assert (copy / "data").readlink() == tmp_path / "videos"


def test_too_much_is_refused_with_the_culprit(tmp_path):
    write(tmp_path / "project", {"weights/a.bin": "x" * 2**21})
    with pytest.raises(UsageError, match=r"limit of 1 MiB.*weights \(2.0 MiB\).*--no-snapshot"):
        take(tmp_path / "project", limit_mib=1)


@pytest.mark.parametrize("private", [None, "keys/wandb.txt", "keys", ".", ".."])
def test_a_copy_of_anything_private_is_private(private):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        root = Path(folder, "project")
        write(root, {"train.py": "", "keys/wandb.txt": "secret"})
        for path in (root.parent, root, *root.rglob("*")):
            path.chmod(0o755)
        if private:
            (root / private).chmod(0o700)

        assert bool(take(root).stat().st_mode & stat.S_IXOTH) == (private is None)


def test_only_its_owner_can_read_the_patch(tmp_path):
    write(tmp_path, {"key.txt": "old"})
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], check=True)
    write(tmp_path, {"key.txt": "secret"})

    record_commit([tmp_path], tmp_path)

    patch = tmp_path / "git_diff.patch"
    assert "+secret" in patch.read_text() and stat.S_IMODE(patch.stat().st_mode) == 0o600
