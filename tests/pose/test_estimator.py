import shutil
from dataclasses import asdict
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import onnx
import pytest

from rayjobs import Estimator, read_frames
from rayjobs.errors import UsageError
from rayjobs.people import People
from rayjobs.pose.options import FAST, PoseOptions
from tests.support.marker_networks import Graph
from tests.support.markers import (
    Figure,
    assert_same_people,
    draw_people,
    walking_frames,
    walking_people,
    worst_error,
    write_marker_model,
)

pytestmark = pytest.mark.usefixtures("private_cache")


@pytest.fixture(scope="module")
def estimator(marker_model):
    return Estimator(marker_model, provider="cpu")


@pytest.mark.parametrize("size", [(320, 240), (854, 480), (1280, 720), (405, 721), (512, 512)])
@pytest.mark.parametrize("count", [1, 3])
def test_markers_come_back_within_a_pixel(estimator, size, count):
    figures = [
        Figure(figure.x, figure.y, 0.12 * min(size), 0.2 * min(size))
        for figure in walking_people(5, count, size)
    ]
    people = estimator(draw_people(figures, size))
    assert worst_error(people, figures) < 1
    boxes = people.boxes[np.argsort(people.boxes[:, 0])]
    half_a_detector_pixel = max(size) / 512
    np.testing.assert_allclose(boxes, [figure.box for figure in figures], atol=half_a_detector_pixel)
    assert (np.diff(people.box_scores) <= 0).all()


def test_a_crop_may_hang_over_the_frame(estimator):
    figure = Figure(31, 192, 60, 94)
    assert worst_error(estimator(draw_people([figure])), [figure]) < 1


@pytest.mark.parametrize("shape", [(240, 320), (1, 1), (2, 5000), (5000, 2)])
def test_an_empty_frame_has_nobody(estimator, shape):
    assert_same_people([estimator(np.zeros((*shape, 3), np.uint8))], [People.nobody()])


def test_a_point_that_the_model_does_not_give_scores_zero(estimator):
    frame = walking_frames(1)[0]
    frame[..., 1] = 0
    scores = estimator(frame).scores
    assert (scores[:, 0::2] > 0.5).all()
    assert (scores[:, 1::2] == 0).all()


def test_frames_come_in_any_collection_and_any_mix_of_sizes(estimator):
    frames = walking_frames(3)
    expected = [estimator(frame) for frame in frames]
    buffer = np.empty_like(frames[0])
    refilled = (np.copyto(buffer, frame) or buffer for frame in frames)
    for collection in (np.stack(frames), refilled, [np.asfortranarray(frame) for frame in frames]):
        assert_same_people(estimator(collection), expected)
    tall = walking_frames(1, size=(200, 400))[0]
    assert_same_people(estimator([frames[0], tall]), [expected[0], estimator(tall)])
    assert estimator([]) == []


@pytest.mark.parametrize(
    "frame",
    [
        np.zeros((3, 8, 8), np.uint8),
        np.zeros((8, 8, 3), np.int64),
        np.zeros((8, 8, 3)),
        np.zeros((0, 8, 3), np.uint8),
        None,
        b"PNG",
    ],
)
def test_what_is_not_a_frame_is_refused(estimator, frame):
    with pytest.raises(UsageError, match="a picture must be"):
        estimator(frame)


@pytest.mark.parametrize(
    "setting",
    [
        {"provider": "gpu"},
        {"batch_size": 0},
        {"threads": 0},
        {"precision": "int8"},
        {"detect_every": 0},
        {"detect_resolution": 1.5},
    ],
)
def test_a_wrong_setting_is_named(marker_model, setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        Estimator(marker_model, **setting)


@pytest.mark.parametrize(
    ("source", "working"), [((1280, 720), (896, 512)), ((540, 720), (512, 704)), ((544, 512), (512, 512))]
)
def test_the_decoder_is_asked_for_the_working_size_only_by_option(marker_model, estimator, source, working):
    assert Estimator(marker_model, provider="cpu", decoder_scaling=True).decode_size(*source) == working
    assert estimator.decode_size(*source) is None


@pytest.mark.parametrize("options", [PoseOptions(), FAST], ids=["default", "fast"])
def test_batch_size_and_threads_change_no_bit(marker_model, options):
    frames = [*walking_frames(11, 2), draw_people([]), *walking_frames(9, 3)]
    expected, *others = (
        Estimator(marker_model, provider="cpu", batch_size=batch, threads=threads, **asdict(options))(frames)
        for batch, threads in ((1, 1), (8, 1), (3, 2), (1, 3))
    )
    assert [len(people) for people in expected] == [2] * 11 + [0] + [3] * 9
    for found in others:
        assert_same_people(found, expected)


@pytest.mark.parametrize("size", [(640, 360), (300, 500)])
def test_fast_still_finds_the_markers(marker_model, size):
    fast = Estimator(marker_model, provider="cpu", **asdict(FAST))
    for number, people in enumerate(fast(walking_frames(20, 2, size)), start=1):
        assert worst_error(people, walking_people(number, 2, size)) < 1
    assert fast.warnings == []


def test_half_precision_on_a_cpu_says_that_it_is_not_used(marker_model, estimator):
    halved = Estimator(marker_model, provider="cpu", precision="fp16-all")
    assert halved.warnings == ["fp16 is for GPUs; using fp32 on the CPU"]
    assert_same_people(halved(walking_frames(1)), estimator(walking_frames(1)))


def test_names_sizes_and_order_are_read_from_the_files(tmp_path):
    folder = write_marker_model(tmp_path / "pair", detector_size=(320, 192), pose_size=(192, 256))
    for name in ("detector.onnx", "pose.onnx"):
        model = onnx.load(folder / name)
        is_renamed = name == "detector.onnx"  # A pose network's outputs are told apart by name.
        model = onnx.compose.add_prefix(model, "other_", rename_edges=is_renamed, rename_outputs=is_renamed)
        model.graph.output.reverse()
        for axis in model.graph.output[0].type.tensor_type.shape.dim:
            axis.dim_param = "unknown"
        onnx.save(model, folder / name)
    figures = walking_people(1, 2)
    assert worst_error(Estimator(folder, provider="cpu")(draw_people(figures)), figures) < 1


def test_a_pose_network_with_a_fixed_batch_is_padded(marker_model, estimator, tmp_path):
    folder = shutil.copytree(marker_model, tmp_path / "pair")
    model = onnx.load(folder / "pose.onnx")
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = 2
    onnx.save(model, folder / "pose.onnx")
    frames = walking_frames(1, 3)
    assert_same_people(Estimator(folder, provider="cpu")(frames), estimator(frames))


def passing_through(shape):
    graph = Graph()
    graph.Relu("x", name="y")
    return graph.model({"x": shape}, {"y": shape}).SerializeToString()


@pytest.mark.parametrize("tight", [False, True])
@pytest.mark.parametrize("name", ["detector.onnx", "pose.onnx"])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda own, other: own[: len(own) // 2], "not a usable ONNX model"),
        (lambda own, other: b"<html>403 Forbidden</html>", "not a usable ONNX model"),
        (lambda own, other: other, "expected a (YOLOX detector|whole-body pose network)"),
        (lambda own, other: passing_through([1, 3, 32, 32]), "but this network gives y 3x32x32"),
        (lambda own, other: passing_through([1, 32, 32, 3]), "but this network takes x 1x32x32x3"),
        (lambda own, other: passing_through([1, 10]), "but this network takes x 1x10"),
    ],
)
def test_a_wrong_model_file_is_named(marker_model, tmp_path, name, spoil, cause, tight):
    folder = shutil.copytree(marker_model, tmp_path / "pair")
    (other,) = (path for path in folder.glob("*.onnx") if path.name != name)
    (folder / name).write_bytes(spoil((folder / name).read_bytes(), other.read_bytes()))
    with pytest.raises(UsageError, match=cause) as raised:
        Estimator(folder, provider="cpu", tight_detector=tight)
    assert str(raised.value).startswith(str(folder / name))


@pytest.mark.parametrize("video", ["signer", "three_people"])
@pytest.mark.slow
def test_the_stand_in_pair_agrees_with_signverse(reference_data, tmp_path, video):
    spec = spec_from_file_location("compare_poses", reference_data.parent / "tools/compare_poses.py")
    spec.loader.exec_module(compare_poses := module_from_spec(spec))
    estimator = Estimator(reference_data / "standin", provider="cpu", detector_channels="rgb")
    found = estimator(frame for _, frame in read_frames(reference_data / f"real/{video}.mp4"))
    everyone = People.concatenate(found)
    np.savez(
        tmp_path / "poses.npz",
        frame_index=np.arange(len(found)) + 1,
        person_offsets=np.cumsum([0, *map(len, found)]),
        keypoints=everyone.keypoints,
        boxes=everyone.boxes,
    )
    reference = reference_data / f"signverse/{video}/npz/poses.npz"
    assert min(compare_poses.agreement(tmp_path / "poses.npz", reference)) >= 0.97


def test_trained_networks_give_the_same_bits_on_any_threads(reference_data):
    frames = [frame for _, frame in read_frames(reference_data / "real/three_people.mp4", stop=3)]
    expected, *others = (
        Estimator(reference_data / "standin", provider="cpu", batch_size=batch, threads=threads)(frames)
        for batch, threads in ((1, 1), (8, 4), (1, 4))
    )
    assert len(expected[0]) == 3
    for found in others:
        assert_same_people(found, expected)
