"""Environments for the peers, apart from ours: their NumPy, OpenCV and ONNX Runtime clash with it."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from rayjobs.models.cache import fill_once
from rayjobs.settings import cache_dir


def peer_python(name: str, requirements: Sequence[str], *, without_deps: Sequence[str] = ()) -> Path:
    """The Python of an environment with those packages, made under the cache on first use."""
    recipe = json.dumps([sys.version_info[:2], list(requirements), list(without_deps)])
    folder = cache_dir() / "peers" / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    python, ready = folder / "bin" / "python", folder / "ready"

    def install() -> None:
        print(f"Installing {name} into {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
        for options, packages in (([], requirements), (["--no-deps"], without_deps)):
            if packages:
                subprocess.run([*pip, *options, *packages], check=True, stdout=sys.stderr)
        ready.write_text(recipe)

    fill_once(folder, ready.exists, install)
    return python


def mediapipe_python() -> Path:
    # Its declared dependencies bring JAX and an OpenCV that needs a display; Holistic uses neither.
    needed = ["numpy<2", "protobuf>=4.25.3,<5", "opencv-python-headless<4.12", "av", "absl-py", "attrs"]
    return peer_python(
        "mediapipe", [*needed, "flatbuffers", "matplotlib"], without_deps=["mediapipe==0.10.21"]
    )
