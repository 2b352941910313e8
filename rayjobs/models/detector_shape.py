"""Freeing a YOLOX export from its one input shape, so that it takes batches of rectangles."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rayjobs.models.cache import fill_once
from rayjobs.settings import cache_folder
from rayjobs.storage.reading import exists
from rayjobs.storage.records import read_record, write_record
from rayjobs.storage.writing import atomic_writer

if TYPE_CHECKING:
    import onnx

REWRITE_VERSION = 1
_STRIDES = (8, 16, 32)
_SMALL_WIDTH, _SMALL_HEIGHT = 96, 64


class FixedShape(Exception):
    """The detector works only as it was exported. The message says how that showed."""


@dataclass(frozen=True)
class _Verdict:
    problem: str = ""
    width: int = 0
    height: int = 0


def free_shape(path: Path, sha256: str, usual_size: tuple[int, int]) -> tuple[Path, tuple[int, int]]:
    """The cached rewrite of a detector, and the width and height that the original takes.

    `usual_size` stands in where the original names no size. The result is cached too, whichever it is.
    """
    folder = cache_folder(f"free-detectors-v{REWRITE_VERSION}/{sha256}", may_be_read_only=True)
    freed = folder / path.name
    verdict_file = folder / "verdict.json"

    def is_made() -> bool:
        verdict = _read_verdict(verdict_file)
        return bool(verdict.problem or (verdict.width and verdict.height and exists(freed)))

    def make() -> None:
        write_record(verdict_file, asdict(_rewrite(path, freed, usual_size)))

    fill_once(folder, is_made, make)
    verdict = _read_verdict(verdict_file)
    if verdict.problem:
        raise FixedShape(verdict.problem)
    return freed, (verdict.width, verdict.height)


def _read_verdict(path: Path) -> _Verdict:
    try:
        return read_record(path, _Verdict, "it is made anew") or _Verdict()
    except OSError:
        return _Verdict()


def _rewrite(path: Path, freed: Path, usual_size: tuple[int, int]) -> _Verdict:
    import onnx

    try:
        model = onnx.load(path)
        axes = model.graph.input[0].type.tensor_type.shape.dim
        width, height = axes[3].dim_value or usual_size[0], axes[2].dim_value or usual_size[1]
        _free_axes(model.graph)
        rewritten = model.SerializeToString()
        del model, axes
        problem = _difference(path, rewritten, width, height)
    except Exception as error:  # Neither protobuf's errors nor ONNX Runtime's share a base class.
        # Not cached: it may have been a lack of memory.
        raise FixedShape(f"it cannot be rewritten ({' '.join(str(error).split())})") from error
    if problem:
        return _Verdict(problem)
    with atomic_writer(freed) as file:
        file.write(rewritten)
    return _Verdict("", width, height)


def _free_axes(graph: "onnx.GraphProto") -> None:
    """Only the declared shapes and the heads' Reshape to [1, columns, -1] hold the export to its shape."""
    from onnx import numpy_helper

    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[1] in constants:
            tensor = constants[node.input[1]]
            target = numpy_helper.to_array(tensor).tolist()
            if len(target) == 3 and target[0] == 1 and target[2] == -1:
                tensor.CopyFrom(numpy_helper.from_array(np.array([0, *target[1:]], np.int64), tensor.name))
    names = {0: "batch", 2: "height", 3: "width"}, {0: "batch", 1: "cells"}
    for value, axes in zip((graph.input[0], graph.output[0]), names, strict=True):
        for axis, name in axes.items():
            value.type.tensor_type.shape.dim[axis].dim_param = name
    del graph.value_info[:]


def _difference(original: Path, rewritten: bytes, width: int, height: int) -> str | None:
    random = np.random.default_rng(0)
    square = random.uniform(0, 255, (1, 3, height, width)).astype(np.float32)
    pair = random.uniform(0, 255, (2, 3, _SMALL_HEIGHT, _SMALL_WIDTH)).astype(np.float32)
    (expected,) = _answers(str(original), square)
    found, together, first, second = _answers(rewritten, square, pair, pair[:1], pair[1:])
    cells = sum((_SMALL_WIDTH // stride) * (_SMALL_HEIGHT // stride) for stride in _STRIDES)
    if not _same(found, expected):
        return "its rewrite gives other answers"
    if together.shape[:2] != (2, cells) or not _same(together, np.concatenate([first, second])):
        return "its rewrite does not follow the shape of its input"
    return None


def _answers(model: str | bytes, *batches: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return [session.run(None, {session.get_inputs()[0].name: batch})[0] for batch in batches]


def _same(found: NDArray[np.float32], expected: NDArray[np.float32]) -> bool:
    return found.shape == expected.shape and np.allclose(found, expected, rtol=1e-3, atol=1e-3)
