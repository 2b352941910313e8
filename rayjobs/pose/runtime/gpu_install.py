"""Installs that pip accepts and that can't drive a GPU, each with its remedy."""

import platform
import re
from collections.abc import Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path
from typing import NamedTuple

_VOLTA = 70


class Problem(NamedTuple):
    cause: str
    remedy: str
    stops_us: bool = True
    """Otherwise it is another package that suffers."""


def install_problems(capability: int | None = None) -> list[Problem]:
    """From the packages' records alone. `capability` is the GPU's, such as 70 for a V100, if it is known."""
    installed: dict[str, Distribution] = {}
    for package in distributions():
        installed.setdefault(re.sub(r"[-_.]+", "-", package.name or "").lower(), package)
    runtime = installed.get("onnxruntime-gpu")
    if runtime is None:
        return [_no_cuda_build()]
    cuda = 13 if _version(runtime) >= (1, 27) else 12
    found = [*_overwritten(installed, cuda), *_mismatched(installed, cuda)]
    return found + list(_too_new(installed, cuda)) if capability and capability <= _VOLTA + 2 else found


def _no_cuda_build() -> Problem:
    if platform.machine() == "aarch64":
        return Problem(
            "on Arm, the plain install has no GPU support",
            "Install rayjobs[gpu], which needs glibc 2.34 and a driver for CUDA 13, and then run "
            "`pip install --force-reinstall --no-deps onnxruntime-gpu`.",
        )
    return Problem("onnxruntime-gpu is not installed", "On Linux, install rayjobs[gpu].")


def _overwritten(installed: dict[str, Distribution], cuda: int) -> Iterator[Problem]:
    """Pairs of packages that write to one folder, where the later one wins."""
    other = 25 - cuda
    for ours, rival in (
        ("onnxruntime-gpu", "onnxruntime"),
        (f"cupy-cuda{cuda}x", f"cupy-cuda{other}x"),
        (f"nvidia-cudnn-cu{cuda}", f"nvidia-cudnn-cu{other}"),
    ):
        if ours not in installed or rival not in installed:
            continue
        restore = f"`pip install --force-reinstall --no-deps {ours}=={installed[ours].version}`"
        advice = _pytorch_advice(cuda) if "cudnn" in ours else f"Run `pip uninstall {rival}`."
        if not _is_intact(installed[ours]):
            yield Problem(f"{rival} has overwritten {ours}", f"{advice} Then run {restore}.")
        elif "cudnn" in ours:
            yield Problem(f"{ours} has overwritten {rival}, which PyTorch may need", advice, stops_us=False)


def _mismatched(installed: dict[str, Distribution], cuda: int) -> Iterator[Problem]:
    other = 25 - cuda
    built = f"this ONNX Runtime is built for CUDA {cuda}"
    if f"cupy-cuda{other}x" in installed and f"cupy-cuda{cuda}x" not in installed:
        yield Problem(
            f"{built}, and CuPy for {other}", f"Uninstall cupy-cuda{other}x, and install rayjobs[gpu]."
        )
    if f"nvidia-cudnn-cu{other}" in installed and f"nvidia-cudnn-cu{cuda}" not in installed:
        yield Problem(f"{built}, and the installed cuDNN for {other}", _pytorch_advice(cuda))


def _too_new(installed: dict[str, Distribution], cuda: int) -> Iterator[Problem]:
    if cuda > 12:
        yield Problem(
            "CUDA 13 has no code for a V100 or older", "Install rayjobs[gpu], which is for CUDA 12."
        )
    for name, first_without in (("nvidia-cudnn-cu12", (9, 11)), ("tensorrt-cu12", (10, 5))):
        if name in installed and _version(installed[name]) >= first_without:
            bound = ".".join(map(str, first_without))
            yield Problem(
                f"{name} {installed[name].version} has no code for a V100 or older",
                f"Run `pip install '{name}<{bound}'`.",
            )


def _pytorch_advice(cuda: int) -> str:
    return f"Give rayjobs[gpu] an environment of its own, or install a PyTorch that is built for CUDA {cuda}."


def _is_intact(package: Distribution) -> bool:
    """Whether its libraries have the sizes that it recorded."""
    libraries = (file for file in package.files or () if ".so" in file.suffixes and file.size)
    return all(
        Path(file.locate()).is_file() and Path(file.locate()).stat().st_size == file.size
        for file in libraries
    )


def _version(package: Distribution) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", package.version)[:2]))
