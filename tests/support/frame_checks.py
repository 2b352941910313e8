"""What a GPU's working images must be, with either decoder: the host's, to the bit."""

import av
import numpy as np
import pytest

from rayjobs import VideoError
from rayjobs.pose.frames import FrameReader
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.runtime.runtime import starting
from rayjobs.video.reader import Video
from tests.support.videos import cut_short, make_numbered_video, make_video

EVERY_FRAME = range(1, 1000)


class Reader:
    """Working images of `size`, downloaded, with their numbers."""

    def __init__(self, provider, size, decoder="host", **options):
        with starting(provider, batch_size=8, threads=1) as self.runtime:
            options = PoseOptions(detect_resolution=max(64, min(size)), **options)
            self.frames = FrameReader(self.runtime, lambda _: size, options, decoder)

    def __call__(self, path, numbers=EVERY_FRAME):
        numbers, prepared = zip(*self.frames.read(Video(path), numbers), strict=True)
        self.runtime.device.join_uploads()
        return dict(zip(numbers, self.runtime.device.download(*(one.image for one in prepared)), strict=True))


def assert_same_as_host(reader, path, size, numbers=EVERY_FRAME):
    found, expected = reader(path, numbers), Reader("cpu", size)(path, numbers)
    assert list(found) == list(expected)
    np.testing.assert_array_equal(list(found.values()), list(expected.values()))
    assert reader.runtime.warnings == []


def noise_video(path, size, layout="yuv420p", matrix=2, colour_range=0):
    """Two frames without loss, in which Y, U and V take any values."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, {"qp": "0", "preset": "ultrafast"})
        codec = stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = size, layout
        codec.colorspace, codec.color_range = matrix, colour_range
        for planes in np.random.default_rng(0).integers(0, 256, (2, size[1] * 3 // 2, size[0]), np.uint8):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, layout)))
        container.mux(stream.encode())
    return path


def ordinary_video(path, count=30, fps=24, **options):
    options = {"pix_fmt": "yuv420p", "options": {"preset": "fast", "crf": "20"}, **options}
    return make_numbered_video(path, count, fps, width=320, height=180, **options)


class SameImagesAsTheHost:
    """For a real GPU or a simulated one."""

    @pytest.mark.parametrize("matrix", [1, 2, 5, 6, 7, 8, 9, 10])
    @pytest.mark.parametrize("colour_range", [1, 2])
    def test_colours(self, tmp_path, matrix, colour_range):
        path = noise_video(tmp_path / "a.mp4", (250, 130), matrix=matrix, colour_range=colour_range)
        assert_same_as_host(Reader("cuda", (250, 130)), path, (250, 130))

    @pytest.mark.parametrize(
        ("source", "size"),
        [
            ((1920, 1080), (896, 512)),
            ((540, 720), (512, 704)),
            ((544, 512), (512, 512)),
            ((256, 128), (128, 64)),
            ((384, 192), (128, 64)),
            ((256, 192), (128, 64)),
            ((640, 360), (896, 512)),
            ((226, 126), (192, 128)),
            ((174, 130), (192, 128)),
        ],
    )
    def test_filters(self, tmp_path, source, size):
        assert_same_as_host(Reader("cuda", size), noise_video(tmp_path / "a.mp4", source), size)

    @pytest.mark.parametrize("mirrored", [False, True])
    @pytest.mark.parametrize("rotation", [0, 90, 180, -90])
    def test_turns(self, tmp_path, rotation, mirrored):
        path = ordinary_video(tmp_path / "a.mp4", 2, rotation=rotation, mirrored=mirrored)
        assert_same_as_host(Reader("cuda", (128, 64)), path, (128, 64))

    @pytest.mark.parametrize(
        "form",
        [
            {"pix_fmt": "yuv444p"},
            {"pix_fmt": "yuv420p10le"},
            {"pix_fmt": "gray"},
            {"pix_fmt": "yuv420p", "options": {"x264-params": "interlaced=1"}},
            {"pix_fmt": "yuv420p", "codec": "libvpx-vp9", "width": 161, "height": 97},
        ],
        ids=str,
    )
    @pytest.mark.parametrize("decoder", ["host", "nvdec"])
    def test_other_pixel_formats(self, tmp_path, form, decoder):
        path = make_numbered_video(tmp_path / "a.mkv", 14, **form)
        assert_same_as_host(Reader("cuda", (128, 64), decoder), path, (128, 64))

    @pytest.mark.parametrize("decoder", ["host", "nvdec"])
    def test_a_change_of_size(self, tmp_path, decoder):
        noise = np.random.default_rng(0).integers(0, 256, (20, 180, 320, 3), np.uint8)
        parts = (make_video(tmp_path / "a.ts", noise[:, :height], pix_fmt="yuv420p") for height in (180, 144))
        (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
        assert_same_as_host(Reader("cuda", (128, 64), decoder), tmp_path / "joined.ts", (128, 64))

    @pytest.mark.parametrize(
        ("name", "form"),
        [
            ("a.mp4", {}),
            ("full.mp4", {"pix_fmt": "yuvj420p", "rotation": 90}),
            ("hevc.mp4", {"codec": "libx265", "options": {}}),
            ("vp9.webm", {"options": {}}),
        ],
    )
    def test_nvdec(self, tmp_path, name, form):
        path, reader = ordinary_video(tmp_path / name, 60, 15, **form), Reader("cuda", (128, 64), "nvdec")
        for numbers in (EVERY_FRAME, range(41, 70, 2)):
            assert_same_as_host(reader, path, (128, 64), numbers)
        assert reader.runtime.notes == []

    def test_nvdec_leaves_the_verdict_on_a_cut_file_to_the_host(self, tmp_path):
        path = cut_short(ordinary_video(tmp_path / "a.mkv", 90, container_options={"live": "1"}), keep=0.9)
        reader = Reader("cuda", (128, 64), "nvdec")
        with pytest.raises(VideoError, match="cut short"):
            reader(path)
        assert reader.runtime.notes == []
