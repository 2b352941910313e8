"""Giving a detector with NMS in its graph an output of one size, which can be bound to a buffer."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from rayjobs.errors import UsageError
from rayjobs.models.cache import fill_once
from rayjobs.settings import cache_folder
from rayjobs.storage.reading import exists
from rayjobs.storage.writing import atomic_writer

if TYPE_CHECKING:
    import onnx

REWRITE_VERSION = 1
_COLUMNS = 5  # a box's corners and its score


def has_nms(path: Path) -> bool:
    """An ONNX file holds its operators' names as plain text, and searching it is quicker than parsing it."""
    return b"NonMaxSuppression" in path.read_bytes()


def with_fixed_output(path: Path, sha256: str, rows: int) -> Path:
    """Return a cached rewrite, whose one output is (1, rows, 5): the best people, and then zeros."""
    folder = cache_folder(f"nms-detectors-v{REWRITE_VERSION}/{sha256}-{rows}", may_be_read_only=True)
    fixed = folder / "detector.onnx"

    def make() -> None:
        import onnx

        try:
            model = onnx.load(path)
        except OSError:
            raise
        except Exception as error:  # protobuf's
            raise UsageError(f"{path}: not a usable ONNX model: {error}") from None
        _fix_output(path, model.graph, rows)
        with atomic_writer(fixed) as file:
            file.write(model.SerializeToString())

    fill_once(folder, lambda: exists(fixed), make)
    return fixed


def _fix_output(path: Path, graph: "onnx.GraphProto", rows: int) -> None:
    """It uses only operators that are written alike in every opset from 11, which is mmdeploy's."""
    from onnx import TensorProto, helper, numpy_helper

    def add(operator: str, *inputs: str | np.ndarray, outputs: int = 1, **attributes: Any) -> list[str]:
        prefix = f"rayjobs_{len(graph.node)}"
        names = [one if isinstance(one, str) else f"{prefix}_in{place}" for place, one in enumerate(inputs)]
        for name, one in zip(names, inputs, strict=True):
            graph.initializer.extend([] if isinstance(one, str) else [numpy_helper.from_array(one, name)])
        made = [f"{prefix}_out{place}" for place in range(outputs)]
        graph.node.append(helper.make_node(operator, names, made, **attributes))
        return made

    boxes, *labels = graph.output
    axes = boxes.type.tensor_type.shape.dim
    if len(axes) != 3 or axes[2].dim_value not in (0, _COLUMNS) or len(labels) > 1:
        found = ", ".join(one.name for one in graph.output)
        raise UsageError(f"{path}: expected 1 x n x 5 boxes with scores, and then labels; it gives {found}")
    people = boxes.name
    if labels:  # Class 0 is a person.
        (label,) = add("Cast", labels[0].name, to=TensorProto.INT64)
        (label,) = add("Reshape", label, np.array([1, -1, 1]))
        (is_person,) = add("Equal", label, np.array(0))
        (people,) = add("Where", is_person, people, np.array(0, np.float32))
    (padded,) = add("Concat", people, np.zeros((1, rows, _COLUMNS), np.float32), axis=1)
    (scores,) = add("Gather", padded, np.array(_COLUMNS - 1), axis=2)
    _, best = add("TopK", scores, np.array([rows]), outputs=2)
    (best,) = add("Reshape", best, np.array([rows]))
    (chosen,) = add("Gather", padded, best, axis=1)
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info(chosen, TensorProto.FLOAT, [1, rows, _COLUMNS]))
