"""OpenVINO as a provider, held to ONNX Runtime."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import numpy as np
import pytest

from rayjobs import Estimator, hardware, read_frames
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.pose import agreement, loading
from rayjobs.pose.runtime import openvino_sessions
from rayjobs.pose.runtime.findings import Findings
from tests.support.commands import require
from tests.support.markers import assert_finds_markers, assert_same_people, walking_frames, write_marker_model

pytestmark = pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is not installed")
needs_bf16 = pytest.mark.skipif(not hardware.has_bf16(), reason="this CPU has no bf16")
PRECISIONS = ["fp32", pytest.param("bf16", marks=needs_bf16)]


@pytest.fixture(scope="module")
def convolving_model(tmp_path_factory):
    """Its weights are rounded in bf16."""
    return write_marker_model(tmp_path_factory.mktemp("convolving"), gain=1.37)


@pytest.mark.parametrize("tight_detector", [False, True])
def test_it_finds_the_markers_at_any_shape(marker_model, private_cache, tight_detector):
    estimator = Estimator(marker_model, provider="openvino", tight_detector=tight_detector)
    for size in (320, 240), (240, 320):
        assert_finds_markers(estimator, size=size)
    assert (estimator.provider, estimator.warnings) == ("openvino", [])


@pytest.mark.slow
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("model", ["holistic", "standin"])
def test_trained_networks_agree_with_onnx_runtime(request, samples, model, precision):
    fixture = request.getfixturevalue("holistic_model" if model == "holistic" else "reference_data")
    model = fixture if model == "holistic" else fixture / "standin"
    frames = [image for _, image in read_frames(samples["two_people"], stop=18)][::4]
    expected = Estimator(model, provider="cpu")(frames)
    counts = Counter()
    for plain, ours in zip(
        expected, Estimator(model, provider="openvino", precision=precision)(frames), strict=True
    ):
        same_point = 0.05 if precision == "bf16" else 0.002
        counts.update(
            agreement.compare(plain.keypoints, plain.scores, plain.boxes, ours.keypoints, same_point)
        )
    assert counts["found"] >= 0.9 * counts["people"] >= 5
    assert counts["body close"] > (0.9 if precision == "bf16" else 0.99) * counts["body"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_batches_and_threads_change_nothing(convolving_model, precision):
    frames = walking_frames(5, count=2)
    alone, together = (
        Estimator(
            convolving_model, provider="openvino", precision=precision, batch_size=size, threads=threads
        )
        for size, threads in ((1, 1), (4, 2))
    )
    assert_same_people(alone(frames), together(frames))


@needs_bf16
def test_bf16_is_used_only_when_asked_for(convolving_model):
    [frame] = walking_frames(1)
    plain, full, half = (
        Estimator(convolving_model, **options)(frame).scores
        for options in ({"provider": "cpu"}, {"provider": "openvino"}, {"precision": "bf16"})
    )
    assert np.abs(full - plain).max() < 1e-5 < np.abs(half - plain).max() < 0.05


def test_bf16_is_refused_where_it_would_be_another_precision(marker_model, monkeypatch):
    with pytest.raises(UsageError, match="needs --provider openvino, not cpu"):
        Estimator(marker_model, provider="cpu", precision="bf16")
    monkeypatch.setattr(hardware, "has_bf16", lambda: False)
    with pytest.raises(RayjobsError, match="this CPU has no bf16"):
        Estimator(marker_model, provider="openvino", precision="bf16")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("network", ["detector", "pose"])
@pytest.mark.parametrize("spoil", [np.zeros_like, lambda values: values * np.nan, np.flip])
def test_the_warm_up_catches_wrong_answers(marker_model, monkeypatch, precision, network, spoil):
    create = openvino_sessions.OpenVinoBinding.__init__

    def create_faulty(self, session, buffers, check):
        def spoil_and_check(buffers):
            if (len(buffers.outputs) == 1) == (network == "detector"):
                for output in buffers.outputs:
                    output[:] = spoil(output)
            check(buffers)

        create(self, session, buffers, spoil_and_check)

    # This model knows people by their markers, which the usual picture lacks.
    monkeypatch.setattr(loading, "drawn_people", lambda number: walking_frames(1, count=2)[0])
    Estimator(marker_model, provider="openvino", precision=precision)
    monkeypatch.setattr(openvino_sessions.OpenVinoBinding, "__init__", create_faulty)
    with pytest.raises(RayjobsError, match=f"{network}.onnx: OpenVINO in {precision} gave"):
        Estimator(marker_model, provider="openvino", precision=precision)


def test_auto_takes_it_unless_it_fails_its_check(marker_model, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert Estimator(marker_model).provider == "openvino"
    monkeypatch.setattr(Findings, "difference", lambda *_, **__: "gave other scores")
    estimator = Estimator(marker_model)
    assert estimator.provider == "cpu"
    assert caplog.messages == ["detector.onnx: OpenVINO in fp32 gave other scores; using ONNX Runtime"]
    assert_finds_markers(estimator)


def run_python(code, *prefix, **variables):
    # CI in the environment would turn the telemetry off by itself.
    environment = {name: os.environ[name] for name in ("PATH",)} | variables
    return subprocess.run(
        [*prefix, sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def estimating(model):
    return (
        "import numpy, rayjobs\n"
        f"rayjobs.Estimator({str(model)!r}, provider='openvino')(numpy.zeros((64, 64, 3), 'uint8'))"
    )


@pytest.mark.slow
def test_nothing_is_reported_to_its_maker(marker_model, tmp_path):
    require(shutil.which("strace"), "strace is not installed")
    home, spy, calls = tmp_path / "home", tmp_path / "spy/openvino_telemetry", tmp_path / "calls"
    home.mkdir(), spy.mkdir(parents=True)
    (spy / "__init__.py").write_text("print('telemetry was loaded')")
    variables = {"HOME": str(home), "PYTHONPATH": str(spy.parent)}
    assert "telemetry was loaded" in run_python("import openvino", **variables).stdout
    done = run_python(estimating(marker_model), **variables)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr

    tracing = "strace", "-f", "-o", calls, "-e", "trace=connect,sendto,sendmsg,sendmmsg"
    assert run_python(estimating(marker_model), *tracing, HOME=str(home)).returncode == 0
    assert "exited" in calls.read_text() and "AF_INET" not in calls.read_text()
    assert not list(home.rglob("*intel*"))


def test_without_the_extra_the_message_names_it(marker_model, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    monkeypatch.setattr(openvino_sessions, "_openvino", openvino_sessions._openvino.__wrapped__)
    with pytest.raises(UsageError, match=r"needs rayjobs\[openvino\]"):
        Estimator(marker_model, provider="openvino")
