"""Each awkward kind of video, in each codec and container that can have it, whole and in segments."""

import runpy
from fractions import Fraction
from itertools import groupby

import av
import pytest

from rayjobs import read_frames
from rayjobs.video.reader import Video, probe
from rayjobs.video.timeline import Timeline
from tests.support.videos import (
    make_numbered_video,
    number_of,
    numbered_frames,
    read_in_segments,
    repack,
    segments,
)

COUNT = 60
RATE = 25
GROUP = 12
X265 = f"log-level=none:pools=none:keyint={GROUP}:min-keyint={GROUP}:scenecut=0:bframes=3:b-adapt=0"
# With its macroblock tree, x264 does not write the same bytes in every run, even on one thread.
X264 = "bframes=3:b-adapt=0:scenecut=0:mbtree=0"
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
    assert pictures(path) == list(range(COUNT))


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


def across_first_bytes(starts):
    """Cuts 1 to 10 bytes into every fifth picture, into two keyframes' headers, and into three in a row."""
    cuts = [start + 1 + turn % 10 for turn, start in enumerate(starts[3::5])]
    return [*cuts, starts[10] + 16, starts[22] + 16, *(start + 2 for start in starts[44:47])]


@pytest.mark.parametrize("codec", ["h264-open", "hevc-open", "mpeg2", "mpeg4"])
@pytest.mark.parametrize("container", ["mpg", "ts"])
def test_pes_packets_that_begin_inside_a_picture(tmp_path, codec, container):
    write(whole := tmp_path / "whole.ts", codec)
    path = repack(whole, tmp_path / f"a.{container}", across_first_bytes)
    assert pictures(path) == list(range(COUNT))


@pytest.mark.parametrize("codec", ["h264", "mpeg2"])
def test_a_varying_rate_is_kept_where_pes_packets_begin_inside_pictures(tmp_path, codec):
    def cuts(starts):
        """Each picture is still the first to begin in its PES packet, and so has a stated time."""
        return [*starts[::3], *(start + offset for start in starts[1::3] for offset in (-3, 2))]

    write(whole := tmp_path / "whole.ts", codec, lambda index, *own: [n + 9 + n // 4 for n in own])
    path = repack(whole, tmp_path / "a.mpg", cuts)
    assert pictures(path) == [n for n in range(COUNT) for _ in range(1 + (n % 4 == 3))][:-1]


def test_a_gap_is_kept_among_pictures_that_have_no_stated_time(tmp_path):
    write(whole := tmp_path / "whole.ts", "h264", lambda index, *own: [n + 9 + 3 * (n >= 24) for n in own])
    path = repack(whole, tmp_path / "a.mpg", lambda starts: starts[::GROUP])
    assert pictures(path) == [*range(24), 23, 23, 23, *range(24, COUNT)]


def test_a_jump_is_closed_though_no_later_time_tells_its_size(tmp_path):
    write(whole := tmp_path / "whole.ts", "h264", lambda index, *own: [n + 9 + 400 * (n >= 51) for n in own])
    path = repack(whole, tmp_path / "a.mpg", lambda starts: [starts[24], starts[49]])
    assert pictures(path) == list(range(COUNT))


def test_a_last_keyframe_with_a_time_in_the_order_of_decoding_is_no_place_to_seek_to(tmp_path):
    form = {"codec": "mpeg4", "pix_fmt": "yuv420p", "options": MPEG}
    good = make_numbered_video(tmp_path / "good.mkv", GROUP + 1, RATE, **form)
    with av.open(good) as reading, av.open(path := tmp_path / "a.mkv", "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        for index, packet in enumerate(packet for packet in reading.demux() if packet.size):
            packet.pts = packet.dts = round(Fraction(index, RATE) / packet.time_base)
            packet.stream = stream
            writing.mux(packet)
    assert [number_of(image) for _, image in read_frames(path, RATE, start=11)] == [10, 11, 12]


def test_a_first_keyframe_without_a_stated_time_keeps_its_place(tmp_path):
    write(whole := tmp_path / "whole.ts", "mpeg2", skip=4)
    path = repack(whole, tmp_path / "a.mpg", lambda starts: starts[::20])
    assert [number for number in pictures(path) if number != GROUP] == list(range(GROUP + 1, COUNT))


def test_times_that_ffmpeg_would_guess_wrongly(tmp_path):
    rate = Fraction(30000, 1001)
    form = {"codec": "mpeg4", "pix_fmt": "yuv420p", "options": {"b": "300k", "bf": "3"}}
    path = make_numbered_video(tmp_path / "a.vob", COUNT, rate, **form)
    assert [number_of(image) for _, image in read_frames(path, rate)] == list(range(COUNT))


def test_the_reported_files(reference_data):
    index_of = runpy.run_path(str(reference_data / "../tools/frame_index.py"))["frame_index"]
    for path in sorted(reference_data.glob("reported-2/other_codecs/*")):
        whole = [index_of(image) for _, image in read_frames(path)]
        own = [index_of(image) for _, image in read_frames(path, "source")]
        assert own == list(range(own[0], own[0] + len(own))) and whole == sorted(whole), path.name
        assert [index_of(image) for _, image in read_in_segments(path, 7, len(whole))] == whole, path.name
        assert len(set(whole)) >= 0.95 * len(own) > 60, path.name
