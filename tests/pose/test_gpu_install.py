"""Environments that pip accepts, as their packages' records show them."""

import platform
from functools import partial
from importlib.metadata import distributions

import pytest

from rayjobs import Estimator
from rayjobs.device import DeviceError
from rayjobs.pose.runtime import gpu_install
from rayjobs.pose.runtime.gpu_install import install_problems
from tests.support.packages import install

SOUND = ["onnxruntime-gpu==1.26.0", "cupy-cuda12x==14.3.0", "nvidia-cudnn-cu12==9.10.2.21"]
ARM = ["onnxruntime-gpu==1.30.0", "cupy-cuda13x==14.3.0", "nvidia-cudnn-cu13==9.29.0.40"]
PYTORCH_CUDNN = "nvidia-cudnn-cu13==9.24.0.43"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_install, "distributions", partial(distributions, path=[str(tmp_path)]))
    return tmp_path


@pytest.mark.parametrize(
    ("packages", "capability"), [(SOUND, 70), (SOUND[:2], 90), (ARM, 90), (["onnxruntime==1.30.0", *ARM], 90)]
)
def test_a_sound_install_has_no_problem(site, packages, capability):
    install(site, *packages)
    assert install_problems(capability) == []


@pytest.mark.parametrize(
    ("packages", "capability", "cause", "remedy"),
    [
        ([*SOUND, PYTORCH_CUDNN], None, "cu13 has overwritten nvidia-cudnn-cu12", "cudnn-cu12==9.10.2.21`"),
        ([*SOUND[:2], PYTORCH_CUDNN], None, "for CUDA 12, and the installed cuDNN for 13", "PyTorch"),
        ([*SOUND, "cupy-cuda13x==14.3.0"], None, "cupy-cuda13x has overwritten", "uninstall cupy-cuda13x"),
        (
            [*ARM, "onnxruntime==1.30.0"],
            None,
            "onnxruntime has overwritten",
            "--no-deps onnxruntime-gpu==1.30.0",
        ),
        ([ARM[0], SOUND[1]], None, "for CUDA 13, and CuPy for 12", "Uninstall cupy-cuda12x"),
        ([*SOUND[:2], "nvidia-cudnn-cu12==9.29.0.40"], 70, "no code for a V100", "nvidia-cudnn-cu12<9.11"),
        ([*SOUND, "tensorrt_cu12==10.13.3"], 70, "no code for a V100", "tensorrt-cu12<10.5"),
        (ARM, 70, "CUDA 13 has no code for a V100", "rayjobs[gpu]"),
    ],
)
def test_a_problem_is_named_with_its_remedy(site, packages, capability, cause, remedy):
    install(site, *packages)
    (problem,) = install_problems(capability)
    assert problem.stops_us and cause in problem.cause and remedy in problem.remedy
    assert capability is None or install_problems(75) == []


def test_our_cudnn_over_pytorchs_stops_only_pytorch(site):
    install(site, PYTORCH_CUDNN, *SOUND)
    (problem,) = install_problems()
    assert not problem.stops_us and "which PyTorch may need" in problem.cause


def test_the_plain_install_on_arm_is_told_of_the_extra(site, monkeypatch):
    install(site, "onnxruntime==1.30.0")
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    (problem,) = install_problems()
    assert "on Arm" in problem.cause and "rayjobs[gpu]" in problem.remedy


def test_the_start_up_error_names_the_likely_cause(site, gpu, marker_model):
    def fail(session):
        raise RuntimeError("CUDNN_FE failure 11: CUDNN_BACKEND_API_FAILED")

    install(site, *SOUND[:2], "nvidia-cudnn-cu12==9.29.0.40")
    gpu.properties["major"], gpu.before_run = 7, fail
    with pytest.raises(DeviceError, match=r"did not start: .*API_FAILED.*no code for a V100.*cu12<9\.11"):
        Estimator(marker_model, provider="cuda")
