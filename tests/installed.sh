#!/usr/bin/env bash
# Test the built wheel outside the checkout, in a new environment.
# usage: tests/installed.sh PYTHON highest|lowest-direct [PYTEST_ARGUMENT...]
# NOTEBOOK_COPY, an absolute path, gets the example notebook with its outputs.
set -euo pipefail
python=$1 resolution=$2
shift 2
root=$(cd "$(dirname "$0")/.." && pwd)
uv=("$root/.venv/bin/uv" --quiet --no-python-downloads)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

(cd "$root" && .venv/bin/hatchling build --target wheel --directory "$work")
"${uv[@]}" venv --python "$python" "$work/env"
install=("${uv[@]}" pip install --python "$work/env")
# A wheel's own dependencies don't count as direct, so they are named too.
"${install[@]}" --resolution "$resolution" --requirements "$root/pyproject.toml" "$work"/*.whl
"${install[@]}" pytest pytest-timeout hypothesis nvidia-cuda-nvrtc-cu12 'cuda-bindings>=12,<13'

cp -r "$root/tests" "$root/pyproject.toml" "$work"
cd "$work"
env/bin/python -c '
import sys, av, rayjobs
assert rayjobs.__file__.startswith(sys.prefix), rayjobs.__file__
print(f"Python {sys.version.split()[0]}, PyAV {av.__version__}")'

# The reader alone, on a result that the full install wrote.
"${uv[@]}" venv --python "$python" reader
"${uv[@]}" pip install --python reader --resolution "$resolution" --requirements "$root/reader/pyproject.toml" "$root/reader"
env/bin/python -c 'import pathlib, tests.support.poses as made; made.store(pathlib.Path("dataset"), "clip")'
env/bin/rayjobs export dataset --to parquet --out shards --local
reader/bin/python -c '
import importlib.util, rayjobs
assert not any(map(importlib.util.find_spec, ("ray", "onnxruntime", "cupy", "av", "cv2")))
for path in ("dataset", "shards"):
    corpus = rayjobs.Corpus(path, person="largest", where="frames > 1", fill_gaps=2, normalize="shoulders")
    assert rayjobs.collate(list(corpus))["pose"].shape == (1, 6, 133, 3)
poses = rayjobs.load("dataset/clip")
assert all(repr(one) and one._repr_png_() is None for one in (poses, poses.frame(1), corpus))'

# With one of the two Pythons only, to save time.
if [[ $resolution == highest ]]; then
  "${install[@]}" nbclient ipykernel
  env/bin/python tests/run_notebook.py "$root/examples/first_poses.ipynb" ${NOTEBOOK_COPY:+"$NOTEBOOK_COPY"}
fi

(($#)) || set -- tests/{video,inputs,dataset,pose,models,cli} tests/archives/test_members.py tests/api/test_pictures.py \
  tests/extract/test_extract.py::test_known_positions_come_back_within_a_pixel
# These take long and depend on the libraries alone, of which the checkout's own tests have the newest.
[[ $resolution == highest ]] && set -- "$@" --ignore tests/video/test_kinds.py \
  --ignore tests/pose/test_gpu_frames.py --ignore tests/pose/test_stepping_down.py --ignore tests/pose/test_holistic.py
env/bin/python -m pytest -q "$@"
