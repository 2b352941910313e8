import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from rayjobs import Estimator
from rayjobs.models.detector_shape import FixedShape, free_shape
from tests.support.marker_networks import Graph
from tests.support.markers import assert_same_people, walking_frames


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def with_constant_nodes(model):
    """As newer exporters write it."""
    nodes = [
        onnx.helper.make_node("Constant", [], [tensor.name], value=tensor)
        for tensor in model.graph.initializer
    ]
    nodes += model.graph.node
    graph = onnx.helper.make_graph(nodes, "constants", model.graph.input, model.graph.output)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


@pytest.mark.parametrize(
    "export", [lambda model: model, with_constant_nodes, onnx.shape_inference.infer_shapes]
)
def test_the_rewrite_takes_batches_of_rectangles(marker_model, tmp_path, export):
    onnx.save(export(onnx.load(marker_model / "detector.onnx")), tmp_path / "detector.onnx")
    freed, size = free_shape(tmp_path / "detector.onnx", "hash", (640, 640))
    session = onnxruntime.InferenceSession(freed, providers=["CPUExecutionProvider"])
    (cells,) = session.run(None, {"images": np.zeros((3, 3, 32, 128), np.float32)})
    assert (size, cells.shape) == ((256, 256), (3, 64 + 16 + 4, 85))


def test_the_rewrite_is_made_once_and_again_if_it_is_lost(marker_model):
    original = marker_model / "detector.onnx"
    freed, _ = free_shape(original, "hash", (640, 640))
    first = freed.stat()
    assert free_shape(original, "hash", (640, 640))[0].stat().st_ino == first.st_ino
    freed.unlink()
    assert free_shape(original, "hash", (640, 640))[0].stat().st_size == first.st_size


def test_a_rewrite_that_mixes_a_batch_is_refused(tmp_path):
    graph = Graph()
    centred = graph.Sub("images", graph.ReduceMean("images", axes=[0]))
    heads = [
        graph.MaxPool(centred, kernel_shape=[stride] * 2, strides=[stride] * 2) for stride in (8, 16, 32)
    ]
    graph.Transpose(
        graph.Concat(*(graph.Reshape(head, [1, 3, -1]) for head in heads), axis=2),
        perm=[0, 2, 1],
        name="output",
    )
    onnx.save(graph.model({"images": [1, 3, 64, 64]}, {"output": [1, 84, 3]}), tmp_path / "detector.onnx")
    for _ in ("found", "remembered"):
        with pytest.raises(FixedShape, match="does not follow the shape"):
            free_shape(tmp_path / "detector.onnx", "hash", (640, 640))


def test_a_detector_that_cannot_be_freed_is_kept_with_a_warning(marker_model, tmp_path):
    folder = shutil.copytree(marker_model, tmp_path / "pair")
    model = onnx.load(folder / "detector.onnx")
    model.graph.node[-1].output[0] = "rows"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([1, 1344, 85]), "fixed"))
    model.graph.node.append(onnx.helper.make_node("Reshape", ["rows", "fixed"], ["output"]))
    onnx.save(model, folder / "detector.onnx")
    tight = Estimator(folder, provider="cpu", tight_detector=True)
    (warning,) = tight.warnings
    assert warning.endswith("the detector keeps its own input shape")
    assert_same_people(tight(walking_frames(2)), Estimator(folder, provider="cpu")(walking_frames(2)))
