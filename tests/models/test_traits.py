"""Pairs that differ from DWPose's: the order of channels, rtmlib's exports, and model.toml."""

from importlib.util import find_spec

import numpy as np
import pytest

from rayjobs import Estimator
from rayjobs.errors import UsageError
from rayjobs.models.catalogue import resolve
from tests.support.marker_networks import nms_detector, pose_network
from tests.support.markers import assert_finds_markers, assert_same_people, walking_frames, write_marker_model
from tests.support.simulated_gpu import SimulatedGpu

DETECTOR, POSE = "yolox_m_8xb8-300e_humanart-c2c7a14a.onnx", "rtmw-dw-x-l_simcc-cocktail14_270e-256x192.onnx"


@pytest.fixture
def exports(tmp_path):
    """Under the names that rtmlib gives them."""
    (tmp_path / DETECTOR).write_bytes(nms_detector((256, 256)).SerializeToString())
    (tmp_path / POSE).write_bytes(pose_network((192, 256), peak_scale=10).SerializeToString())
    return tmp_path


def test_the_detector_gets_bgr_unless_told_otherwise(tmp_path, marker_model):
    folder = write_marker_model(tmp_path, is_bgr=True)
    frames = walking_frames(2, 2)
    assert_same_people(Estimator(folder)(frames), Estimator(marker_model)(frames))
    assert len(Estimator(folder, detector_channels="rgb")(frames[0])) != 2
    with pytest.raises(UsageError, match="detector_channels must be one of rgb, bgr"):
        Estimator(folder, detector_channels="grey")


def test_holistic_takes_only_rgb(holistic_model):
    with pytest.raises(UsageError, match="takes only the channels rgb"):
        Estimator("holistic", detector_channels="bgr")


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "options", [{}, {"detect_every": 8, "tight_detector": True}], ids=["default", "fast"]
)
def test_rtmlibs_exports_find_people_with_bounded_scores(exports, monkeypatch, provider, options):
    if provider == "cuda":
        SimulatedGpu(monkeypatch)
    estimator = Estimator(exports, provider=provider, **options)
    assert_finds_markers(estimator, frame_count=10, count=3)
    assert 0.8 < estimator(walking_frames(1)[0]).scores.min() < 1
    assert len(estimator(np.zeros((240, 320, 3), np.uint8))) == 0 and estimator.warnings == []


def test_rtmlibs_exports_run_under_openvino(exports):
    pytest.importorskip("openvino")
    assert_finds_markers(Estimator(exports, provider="openvino"))


def test_the_boxes_of_other_classes_are_left_out(exports):
    (exports / DETECTOR).write_bytes(nms_detector((256, 256), label=2).SerializeToString())
    assert len(Estimator(exports)(walking_frames(1)[0])) == 0


@pytest.mark.skipif(not find_spec("rtmlib"), reason="rtmlib is not installed")
def test_rtmlib_gives_the_same_on_the_same_networks(exports):
    from rtmlib import YOLOX, RTMPose

    (image,) = walking_frames(1, 3, (704, 512))  # the working image's own size
    boxes = YOLOX(str(exports / DETECTOR), model_input_size=(256, 256))(image[..., ::-1].copy())
    keypoints, peaks = RTMPose(str(exports / POSE), model_input_size=(192, 256))(image, boxes)

    people = Estimator(exports)(image)

    assert len(people) == 3
    np.testing.assert_allclose(people.boxes, boxes, atol=0.01)
    np.testing.assert_allclose(people.keypoints, keypoints, atol=0.5)
    np.testing.assert_allclose(people.scores, peaks / 10, atol=0.02)  # It takes the mean of x's and y's.


def test_peaks_of_another_scale_are_refused_until_it_is_stated(exports):
    (exports / POSE).rename(exports / "pose.onnx")
    before = resolve(exports).hashes
    with pytest.raises(UsageError, match=r"pose.onnx: its peaks reach .*model.toml, write `peak_scale = 10`"):
        Estimator(exports)
    (exports / "model.toml").write_text("peak_scale = 1")
    assert Estimator(exports)(walking_frames(1)[0]).scores.min() > 8 and resolve(exports).hashes == before
    (exports / "model.toml").write_text("peak_scale = 10")
    assert Estimator(exports)(walking_frames(1)[0]).scores.max() < 1 and resolve(exports).hashes != before


def test_an_rtmw_whose_peaks_are_bounded_already_is_refused(exports):
    (exports / POSE).write_bytes(pose_network((192, 256)).SerializeToString())
    with pytest.raises(UsageError, match=r"its peaks reach 0\.\d+ on a drawn person, and not about 10"):
        Estimator(exports)


def test_the_pose_network_may_take_bgr_and_have_no_size_of_its_own(exports):
    network = pose_network((96, 128), peak_scale=10, is_bgr=True)
    for axis in network.graph.input[0].type.tensor_type.shape.dim[2:]:
        axis.dim_param = f"side{axis.dim_value}"
    (exports / POSE).write_bytes(network.SerializeToString())
    (exports / "model.toml").write_text('pose_channels = "bgr"\npose_size = [96, 128]\npeak_scale = 10')
    assert_finds_markers(Estimator(exports))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("peak_scal = 10", "unknown key 'peak_scal'.*peak_scale"),
        ("peak_scale = 0", "peak_scale"),
        ('pose_channels = "BGR "', "pose_channels"),
        ("pose_size = 288", "pose_size"),
        ("peak_scale: 10", "line 1"),
    ],
)
def test_a_mistake_in_model_toml_is_named(exports, text, cause):
    (exports / "model.toml").write_text(text)
    with pytest.raises(UsageError, match=f"model.toml: .*{cause}"):
        resolve(exports)


def test_two_networks_for_one_role_are_refused(exports):
    (exports / "yolox_tiny.onnx").write_bytes(b"x")
    with pytest.raises(UsageError, match=r"yolox_m.* and yolox_tiny.onnx could each be the detector"):
        resolve(exports)
