"""What `rayjobs doctor` checks. Whatever is not fine comes with its remedy."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from rayjobs import hardware
from rayjobs.cluster.registry import Cluster, find_clusters
from rayjobs.errors import RayjobsError
from rayjobs.models import catalogue
from rayjobs.pose.runtime.gpu_install import install_problems
from rayjobs.process.supervised import module_command
from rayjobs.settings import cache_dir, home_dir
from rayjobs.slurm import queries
from rayjobs.slurm.network import answers
from rayjobs.slurm.site_notes import site_notes
from rayjobs.storage.mounts import missing_features
from rayjobs.storage.retries import StorageError

_SLURM_PROGRAMS = ("sbatch", "srun", "squeue", "scontrol", "scancel")
_LOCAL_FILE_SYSTEMS = ("btrfs", "ext3", "ext4", "overlay", "tmpfs", "xfs")
_LITTLE_ROOM_BYTES = 2**30
_GPU_TIMEOUT_S = 600  # TensorRT builds an engine first.


@dataclass(frozen=True)
class Check:
    status: Literal["ok", "note", "FAIL"]
    subject: str
    text: str
    remedy: str = ""


def check_everything(provider: str) -> Iterator[Check]:
    controller = _check_slurm()
    yield controller
    on_slurm = controller.status == "ok"
    cluster = next((cluster for cluster in find_clusters() if cluster.address), None) if on_slurm else None
    if on_slurm:
        yield from (Check("note", *note) for note in site_notes())
    if cluster and cluster.address and not answers(cluster.address.dashboard):
        remedy = "Jobs go through the shared folder, and `rayjobs dashboard --relay` through Slurm."
        yield Check("note", "firewall", f"cluster {cluster.id}'s ports can't be reached from here", remedy)
    folders = (
        ("working folder", Path.cwd(), "Work in"),
        ("cluster folder", home_dir(), "Set RAYJOBS_HOME to"),
        ("model cache", cache_dir(), "Set RAYJOBS_CACHE to"),
    )
    for subject, folder, advice in folders:
        remedy = f"{advice} a folder that you can write and every node shares, with room and symbolic links."
        status, text = _check_folder(folder, on_slurm, cluster)
        yield Check(status, subject, f"{folder} {text}", "" if status == "ok" else remedy)
    yield from map(_check_model, catalogue.CATALOGUE)
    yield from _check_install()
    yield from _check_gpus(provider, on_slurm)


def _check_slurm() -> Check:
    if not queries.is_set_up():
        remedy = (
            "Commands run on this machine. For a cluster, use a login node (some need `module load slurm`)."
        )
        return Check("note", "Slurm", "is not set up here", remedy)
    if missing := [program for program in _SLURM_PROGRAMS if not shutil.which(program)]:
        return Check("FAIL", "Slurm", f"{', '.join(missing)} not on PATH", "Add Slurm's bin folder to PATH.")
    if not queries.controller_answers():
        remedy = "See what `scontrol ping` says, check SLURM_CONF, or ask your administrators."
        return Check("FAIL", "Slurm", "the controller does not answer", remedy)
    return Check(
        "ok", "Slurm", f"{queries.ask('sbatch', '--version').strip()} answers as {queries.site_name()}"
    )


def _check_folder(
    folder: Path, on_slurm: bool, cluster: Cluster | None
) -> tuple[Literal["ok", "note", "FAIL"], str]:
    try:
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        with tempfile.NamedTemporaryFile(dir=existing, prefix=".rayjobs-doctor-", buffering=0) as probe:
            probe.write(b"probe")
            os.fsync(probe.fileno())
            blind = _nodes_that_miss(probe.name, cluster) if cluster else None
        missing = missing_features(existing)
    except OSError as error:
        return "FAIL", f"can't be written: {error.strerror}"
    except StorageError as error:
        return "FAIL", f"can't be written: {error.cause}"
    if missing:
        return "FAIL", f"is on a file system that does not support {' or '.join(missing)}"
    if blind:
        return "FAIL", f"is not shared with {', '.join(blind)}"
    free_bytes = shutil.disk_usage(existing).free
    if free_bytes < _LITTLE_ROOM_BYTES:
        return "note", f"has only {free_bytes / 2**20:.0f} MiB free"
    if blind is None and on_slurm and (kind := _file_system(existing)) in _LOCAL_FILE_SYSTEMS:
        return "note", f"is on {kind}, which other nodes may not see (a running cluster would be asked)"
    seen = f", and cluster {cluster.id} sees it" if cluster and blind is not None else ""
    return "ok", f"is writable, with {free_bytes / 2**30:.0f} GiB free{seen}"


def _nodes_that_miss(path: str, cluster: Cluster) -> list[str] | None:
    """None if they could not be asked."""
    on_each_node = [f"--jobid={cluster.id}", f"--nodes={cluster.job.node_count}", "--ntasks-per-node=1"]
    beside_ray = "--overlap", "--mem=0", "--gres=none"  # Slurm 20.11 lets no two steps share a GPU.
    # Listing the folders on the way gets past what NFS remembers of them.
    script = 'ls -f "$@" >/dev/null 2>&1; test -e "$0" || echo "$SLURMD_NODENAME"'
    look = ["sh", "-c", script, path, *map(str, Path(path).parents[1::-1])]
    with suppress(queries.SlurmError):
        return sorted(queries.ask("srun", *on_each_node, *beside_ray, "--chdir=/", *look).split())
    return None


def _file_system(folder: Path) -> str:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    return max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype if mounts else ""


def _check_model(name: str) -> Check:
    subject, pull = f"model {name}", f"`rayjobs models pull {name}` on a machine with a network"
    if not catalogue.is_cached(name):
        return Check("note", subject, "is not in the cache, or not whole", f"Run {pull}.")
    return Check("ok", subject, f"is in {catalogue.folder_of(name)}")


def _check_install() -> Iterator[Check]:
    """It needs no GPU, so a login node can tell. Without one in sight, nothing is known to be broken."""
    for problem in install_problems():
        fails = problem.stops_us and hardware.visible_gpus()
        yield Check("FAIL" if fails else "note", "GPU libraries", problem.cause, problem.remedy)


def _check_gpus(provider: str, on_slurm: bool) -> Iterator[Check]:
    gpus = hardware.visible_gpus()
    if not gpus:
        remedy = (
            "Check a GPU node with `srun --gres=gpu:1 rayjobs doctor`."
            if on_slurm
            else "Extraction runs on the CPU. If there is a GPU, check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
        yield Check("note", "CUDA", "no GPU is visible here, so no session or kernel was run", remedy)
    for gpu in gpus:
        yield _check_gpu(gpu, provider)


def _check_gpu(gpu: str, provider: str) -> Check:
    """In a process of its own, because a broken GPU can hang or abort."""
    subject = f"GPU {gpu}"
    try:
        done = subprocess.run(
            module_command("rayjobs.doctor", provider),
            env={**os.environ, hardware.VISIBLE_GPUS: gpu},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_GPU_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        return Check("FAIL", subject, "hangs", "Leave this node out (--exclude), and report it.")
    if done.returncode == 0:
        name, _, warnings = done.stdout.strip().partition("\n")
        text = f"{name} ran a {provider} session and our kernels"
        return Check("note" if warnings else "ok", subject, text, warnings.replace("\n", " "))
    cause = done.stderr.strip().rpartition("\n")[2] or f"the check died with status {done.returncode}"
    extra = "tensorrt" if provider == "tensorrt" else "gpu"
    remedy = f"`nvidia-smi` must show CUDA 12 or later. Installing rayjobs[{extra}] adds the libraries."
    return Check("FAIL", subject, cause, remedy)


def _probe_first_gpu(provider: str) -> None:
    from rayjobs.pose.runtime.gpu_probe import probe_gpu

    try:
        name, warnings = probe_gpu(provider)
    except RayjobsError as error:
        sys.exit(" ".join(str(error).split()))
    print(name, *warnings, sep="\n")


if __name__ == "__main__":
    _probe_first_gpu(sys.argv[1])
