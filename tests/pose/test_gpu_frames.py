"""Working images on the simulated GPU, from the host's decoder and from NVDEC."""

import json

import numpy as np
import pytest

from rayjobs.hardware import visible_gpus
from rayjobs.pose.nvdec import CHECKED_FRAMES
from tests.support.frame_checks import Reader, SameImagesAsTheHost, assert_same_as_host, ordinary_video
from tests.support.videos import make_video

pytestmark = pytest.mark.slow

SIZE = (128, 64)
H264 = "h264 High yuv420p"


@pytest.mark.usefixtures("gpu")
class TestSimulated(SameImagesAsTheHost):
    pass


def test_the_awkward_files_give_the_hosts_images(gpu, reference_data):
    cases = map(json.loads, (reference_data / "awkward/expected.jsonl").read_text().splitlines())
    readers = [Reader("cuda", (64, 64), decoder) for decoder in ("host", "nvdec")]
    for case in (case for case in cases if case["good"]):
        for reader in readers:
            assert_same_as_host(reader, reference_data / "awkward" / case["file"], (64, 64))
    assert gpu.nvdec_frames > 500


@pytest.mark.parametrize("decoder_scaling", [False, True])
def test_the_host_only_uploads_the_planes_of_frames_that_are_kept(gpu, tmp_path, decoder_scaling):
    path, reader = (
        ordinary_video(tmp_path / "a.mp4", 30, 60),
        Reader("cuda", SIZE, decoder_scaling=decoder_scaling),
    )
    assert_same_as_host(reader, path, SIZE)
    gpu.uploads.clear()
    assert len(reader(path)) == 12
    assert [1.5 <= size / (320 * 180) < 2 for (size,), _ in gpu.uploads] == [True] * 12


@pytest.mark.parametrize("fault", [("term(v, red_v)", "term(u, red_v)"), ("1 << 21", "1 << 24")])
def test_wrong_kernels_leave_the_work_to_the_host(gpu, tmp_path, fault):
    gpu.edit_source = lambda source: source.replace(*fault)
    reader = Reader("cuda", SIZE, "nvdec")
    assert reader.runtime.warnings.pop().startswith("the GPU's working images differ from the host's")
    assert_same_as_host(reader, ordinary_video(tmp_path / "a.mp4"), SIZE)


def test_nvdecs_frames_never_cross_the_bus_once_it_is_trusted(gpu, tmp_path):
    first, second = (ordinary_video(tmp_path / name) for name in ("a.mp4", "b.mp4"))
    reader = Reader("cuda", SIZE, "nvdec")
    reader(first)
    gpu.uploads.clear()
    gpu.lags, gpu.nvdec_frames = True, 0
    assert_same_as_host(reader, second, SIZE)
    assert (list(gpu.uploads), gpu.nvdec_frames) == ([], 30)


def test_a_codec_that_the_gpu_lacks_goes_to_the_host_with_one_note(gpu, tmp_path):
    reader = Reader("cuda", SIZE, "nvdec")
    for name in ("a.mp4", "b.mp4"):
        assert_same_as_host(reader, ordinary_video(tmp_path / name, pix_fmt="yuv420p10le"), SIZE)
    assert reader.runtime.notes == [
        "NVDEC can't decode some video of h264 High 10 yuv420p10le here, so the host decodes it"
    ]
    assert_same_as_host(reader, ordinary_video(tmp_path / "c.mp4"), SIZE)
    assert gpu.nvdec_frames >= 30


def test_nvdec_is_not_trusted_if_a_predicted_frame_differs(gpu, tmp_path):
    def smear(frame, nv12):
        nv12[:4] += not frame.key_frame
        return True

    gpu.on_nvdec, reader = smear, Reader("cuda", SIZE, "nvdec")
    assert_same_as_host(reader, ordinary_video(tmp_path / "a.mp4"), SIZE)
    assert reader.runtime.notes == [
        f"NVDEC gives other pixels than the host for {H264}, so the host decodes it"
    ]


def test_black_frames_do_not_earn_nvdec_trust(gpu, tmp_path):
    def flip(frame, nv12):
        nv12[:180] = nv12[179::-1].copy()
        return True

    black = np.zeros((CHECKED_FRAMES + 3, 180, 320, 3), np.uint8)
    gpu.on_nvdec, reader = flip, Reader("cuda", SIZE, "nvdec")
    options = {"pix_fmt": "yuv420p", "options": {"preset": "fast"}}
    for path in (make_video(tmp_path / "black.mp4", black, **options), ordinary_video(tmp_path / "a.mp4")):
        assert_same_as_host(reader, path, SIZE)
    assert "other pixels" in reader.runtime.notes[0]


@pytest.mark.parametrize("fps", [10, 60])
def test_the_host_carries_on_where_nvdec_fails(gpu, tmp_path, fps):
    def run_out_of_surfaces(frame, nv12):
        if frame.time > 1.7:
            raise MemoryError
        return True

    gpu.on_nvdec, reader = run_out_of_surfaces, Reader("cuda", SIZE, "nvdec")
    assert_same_as_host(reader, ordinary_video(tmp_path / "a.mp4", 3 * fps, fps), SIZE, range(1, 99, 2))
    assert reader.runtime.notes == [
        f"NVDEC stopped inside some video of {H264}, so the host decoded the rest"
    ]


@pytest.mark.skipif(bool(visible_gpus()), reason="this machine has a GPU")
def test_pyavs_own_nvdec_without_a_driver_leaves_the_video_to_the_host(gpu, tmp_path):
    gpu.use_real_nvdec()
    reader = Reader("cuda", SIZE, "nvdec")
    assert_same_as_host(reader, ordinary_video(tmp_path / "a.mp4"), SIZE)
    assert reader.runtime.notes == [f"NVDEC can't decode some video of {H264} here, so the host decodes it"]


def test_nvdec_without_a_gpu_says_so():
    assert Reader("cpu", SIZE, "nvdec").runtime.notes == ["NVDEC needs a GPU, so the host decodes"]
