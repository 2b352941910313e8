"""Each awkward kind of video, in each codec and container that can have it, whole and in segments."""

import runpy
from fractions import Fraction
from itertools import groupby

import av
import pytest

from rayjobs import read_frames
from rayjobs.video.reader import Video, probe
from rayjobs.video.timeline import Timeline
from tests.support.videos import number_of, numbered_frames, read_in_segments, segments

COUNT = 60
RATE = 25
GROUP = 12
X265 = f"log-level=none:pools=none:keyint={GROUP}:min-keyint={GROUP}:scenecut=0:bframes=3:b-adapt=0"
X264 = "bframes=3:b-adapt=0:scenecut=0"
MPEG = {"b": "2M", "bf": "2", "sc_threshold": "1000000000"}
ENCODERS = {
    "h264": ("libx264", {"preset": "fast", "x264-params": X264}),
    "h264-open": ("libx264", {"preset": "fast", "x264-params": f"{X264}:open-gop=1"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": f"{X265}:open-gop=0"}),
    "hevc-open": ("libx265", {"preset": "ultrafast", "x265-params": X265}),
    "mpeg2": ("mpeg2video", MPEG),
    "mpeg4": ("mpeg4", MPEG),
    "vp9": ("libvpx-vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "0"}),
    "av1": ("libsvtav1", {"preset": "10", "crf": "20", "svtav1-params": "lp=1"}),
}
CONTAINERS = {
    "h264": "mp4 mkv ts avi mpg flv",
    "hevc": "mp4 mkv ts",
    "mpeg2": "mp4 mkv ts avi mpg",
    "mpeg4": "mp4 mkv ts avi",
    "vp9": "mp4 mkv webm avi",
    "av1": "mp4 mkv webm",
}
PAIRS = [(codec, kind) for codec in ENCODERS for kind in CONTAINERS[codec.partition("-")[0]].split()]
each_pair = pytest.mark.parametrize(("codec", "container"), PAIRS)


@pytest.fixture(autouse=True)
def _quiet_av1(monkeypatch):
    monkeypatch.setenv("SVT_LOG", "1")


def write(path, codec, times=lambda index, pts, dts: (pts, dts), skip=0):
    """`times` gives each packet's new pts and dts, in frames. Returns the pictures that are keyframes."""
    encoder, options = ENCODERS[codec]
    with av.open(path, "w") as container:
        stream = container.add_stream(encoder, RATE, options, width=160, height=96)
        stream.codec_context.gop_size = GROUP
        stream.codec_context.thread_count = 1
        container.start_encoding()
        packets = []
        for index, image in enumerate(numbered_frames(COUNT)):
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, RATE)
            packets += stream.encode(frame)
        packets += stream.encode()
        keyframes = [packet.pts for packet in packets[skip:] if packet.is_keyframe]
        for index, packet in list(enumerate(packets))[skip:]:
            packet.pts, packet.dts = times(index, packet.pts, packet.dts)
            container.mux(packet)
    return keyframes


def pictures(path):
    """The picture of each frame at the video's own rate, once all ways to read it have agreed."""
    whole = [number_of(image) for _, image in read_frames(path, RATE)]
    length = 5 if len(whole) < 2 * COUNT else 23
    parts = read_in_segments(path, length, len(whole), fps=RATE)
    assert [number_of(image) for _, image in parts] == whole, "in segments"
    video = Video(path, Timeline(RATE), index=probe(path, for_seeking=True).index)
    parts = [video.read(one["start"], one["stop"] or 10**6) for one in segments(length + 2, len(whole))]
    assert [number_of(image) for part in parts for _, image in part] == whole, "as an actor seeks"
    own = [number_of(image) for _, image in read_in_segments(path, 13, COUNT, fps="source")]
    assert own == without_repeats(whole), "at the source's rate"
    return whole


def without_repeats(numbers):
    return [number for number, _ in groupby(numbers)]


@each_pair
def test_a_plain_video(tmp_path, codec, container):
    write(path := tmp_path / f"a.{container}", codec)
    assert pictures(path) == list(range(COUNT))


@each_pair
def test_times_in_the_order_of_decoding(tmp_path, codec, container):
    write(path := tmp_path / f"a.{container}", codec, lambda index, pts, dts: (index, index))
    shown = pictures(path)
    # FFmpeg guesses most times of a program stream, which can repeat a picture.
    assert (without_repeats(shown) if container == "mpg" else shown) == list(range(COUNT))


@each_pair
def test_a_start_inside_a_group_of_pictures(tmp_path, codec, container):
    keyframes = write(path := tmp_path / f"a.{container}", codec, skip=4)
    assert without_repeats(pictures(path)) == list(range(keyframes[0], COUNT))


@each_pair
@pytest.mark.parametrize("at", [24, 30], ids=["at a keyframe", "inside a group"])
def test_a_jump_in_the_clock(tmp_path, codec, container, at):
    def times(index, *own):
        return [number + 9 + 400 * (number >= at) for number in own]

    write(path := tmp_path / f"a.{container}", codec, times)
    shown = pictures(path)
    # In a stream, a jump is a join. Other files mean a pause by it.
    assert (shown if container in ("ts", "mpg") else without_repeats(shown)) == list(range(COUNT))


def test_the_reported_files(reference_data):
    index_of = runpy.run_path(str(reference_data / "../tools/frame_index.py"))["frame_index"]
    for path in sorted(reference_data.glob("reported-2/other_codecs/*")):
        whole = [index_of(image) for _, image in read_frames(path)]
        own = [index_of(image) for _, image in read_frames(path, "source")]
        assert own == list(range(own[0], own[0] + len(own))) and whole == sorted(whole), path.name
        assert [index_of(image) for _, image in read_in_segments(path, 7, len(whole))] == whole, path.name
        assert len(set(whole)) >= 0.95 * len(own) > 60, path.name
