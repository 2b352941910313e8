"""The product and its peers, each started in a process of its own on one video."""

import json
import sys
import tempfile
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import packages_distributions, version
from pathlib import Path

from benchmarks.support.clips import FPS
from benchmarks.support.environments import peer_python
from benchmarks.support.harness import RAYJOBS, cores, run, seconds
from benchmarks.support.networks import Pair
from rayjobs.pose.options import FAST
from rayjobs.video.reader import probe

EASY_DWPOSE, RTMLIB, RTMLIB_TRACKER, BARE = "easy-dwpose", "rtmlib", "rtmlib tracker", "bare networks"
RAYJOBS_DEFAULT, RAYJOBS_FAST, RAYJOBS_FASTEST = "rayjobs", "rayjobs --fast", "rayjobs --fastest"
ON_OPENVINO = ", OpenVINO"
"""After a contender's name, in place of the trial's provider."""


@dataclass(frozen=True)
class Trial:
    """What every contender is given."""

    pair: Pair
    video: Path
    frames: int
    provider: str
    threads: int = cores()
    warm_up_frames: int = 1
    may_use_bf16: bool = True

    def first(self, frames: int) -> "Trial":
        return replace(self, frames=min(frames or self.frames, self.frames))

    def rate(self, contender: str, out: Path | None = None) -> float:
        """Frames a second once warm, from opening the video to the saved result, which `out` keeps."""
        info = probe(self.video)
        provider = "openvino" if contender.endswith(ON_OPENVINO) else self.provider
        contender = contender.removesuffix(ON_OPENVINO)
        with tempfile.TemporaryDirectory() as folder:
            job = {
                "contender": contender,
                "model": self.pair.folder,
                "detector": self.pair.detector,
                "pose": self.pair.pose,
                "provider": provider,
                "may_use_bf16": self.may_use_bf16,
                "threads": self.threads,
                "video": self.video,
                "size": (info.width, info.height),
                "fps": FPS,
                "frames": self.frames,
                "warm_up_frames": self.warm_up_frames,
                "detect_every": FAST.detect_every if contender == RTMLIB_TRACKER else 1,
                "out": out or Path(folder, "poses.npz"),
            }
            is_ours = contender.startswith(RAYJOBS_DEFAULT)
            python, module = (
                (sys.executable, "product") if is_ours else (peers_python(self.provider), "peers")
            )
            command = python, "-m", f"benchmarks.support.{module}", json.dumps(job, default=str)
            return float(run(*command, env={"ORT_DISABLE_TELEMETRY": "1"}).split()[-1])


def extract(videos: Path, dataset: Path, pair: Pair, provider: str, *flags: str) -> None:
    run(
        *RAYJOBS,
        "extract",
        videos,
        "--out",
        dataset,
        "--model",
        pair.folder,
        "--provider",
        provider,
        "--local",
        *flags,
    )


def extract_seconds(videos: Path, pair: Pair, provider: str, *flags: str) -> float:
    """The whole of `rayjobs extract`, from the shell's side."""
    with tempfile.TemporaryDirectory() as folder:
        return seconds(lambda: extract(videos, Path(folder), pair, provider, *flags))


@cache
def peers_python(provider: str) -> Path:
    """The peers get our versions of the libraries that do the work: their own pins are years older."""
    runtime = packages_distributions()["onnxruntime"][0].replace("_", "-")
    extras = "" if provider == "cpu" else "[cuda,cudnn]"
    shared = [f"{name}=={version(name)}" for name in ("opencv-python-headless", "numpy", "openvino")]
    return peer_python(
        "dwpose-peers",
        [
            f"{runtime}{extras}=={version(runtime)}",
            *shared,
            "torch==2.13.0",
            "huggingface_hub",
            "matplotlib",
            "tqdm",
        ],
        without_deps=["easy-dwpose==1.0.2", "rtmlib==0.0.16"],
    )
