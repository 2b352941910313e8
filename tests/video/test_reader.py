import json
import math
import runpy
from fractions import Fraction
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

from rayjobs import VideoError, read_frames
from rayjobs.errors import UsageError
from rayjobs.video import decoding, pictures
from rayjobs.video.reader import Video, probe, read_every_frame, timeline_of
from rayjobs.video.timeline import Timeline
from tests.support.videos import (
    cut_short,
    make_numbered_video,
    make_video,
    number_of,
    numbered_frames,
    read_in_segments,
    remux,
)

B_FRAMES = {"preset": "fast", "crf": "20"}
OPEN_GOP = {**B_FRAMES, "x264-params": "open-gop=1:bframes=3:b-adapt=0"}
FORMS = {
    "b-frames.mp4": {"options": B_FRAMES},
    "open-gop.mp4": {"options": OPEN_GOP},
    "fragments.mp4": {"options": B_FRAMES, "container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "intra-refresh.mp4": {"options": {**B_FRAMES, "x264-params": "intra-refresh=1"}},
    "hevc.mp4": {"codec": "libx265"},
    "ten-bit.mkv": {"options": B_FRAMES, "pix_fmt": "yuv420p10le"},
    "longer-audio.mkv": {"audio_s": (0, 5)},
    "live-longer-audio.mkv": {"audio_s": (0, 5), "container_options": {"live": "1"}},
    "vp9.webm": {},
    "live.webm": {"container_options": {"live": "1"}},
    "open-gop.ts": {"options": OPEN_GOP},
    "mpeg4.avi": {"codec": "mpeg4", "options": {"b": "2M"}},
    "no-timestamps.h264": {"options": B_FRAMES},
}


def shown(path, *arguments, **options):
    return [number_of(image) for _, image in read_frames(path, *arguments, **options)]


def selected(times_s, end_s, fps):
    """The rule, said the slow way: each slot has the last frame whose own slot is not later."""
    slots = [math.floor(time_s * fps + Fraction(1, 2)) for time_s in (*times_s, end_s)]
    return [max(n for n, slot in enumerate(slots) if slot <= max(k, slots[0])) for k in range(slots[-1])]


def steady(count, rate, fps=24):
    return selected([n / Fraction(rate) for n in range(count)], count / Fraction(rate), fps)


@pytest.mark.parametrize("rate", [15, 24, 25, Fraction(30000, 1001), 60])
@pytest.mark.parametrize("fps", [24, Fraction(25, 2)])
def test_frames_are_those_of_the_fps_filter(tmp_path, rate, fps):
    path = make_numbered_video(tmp_path / "a.mp4", 40, rate)
    graph = av.filter.Graph()
    with av.open(path) as container:
        source = graph.add_buffer(template=container.streams.video[0])
        graph.link_nodes(source, graph.add("fps", str(fps)), graph.add("buffersink")).configure()
        for frame in [*container.decode(video=0), None]:
            graph.push(frame)
    expected = []
    with pytest.raises(EOFError):
        while True:
            expected.append(number_of(graph.pull().to_ndarray(format="rgb24")))

    assert shown(path, float(fps)) == expected == steady(40, rate, fps)
    assert [number for number, _ in read_frames(path, fps)] == list(range(1, len(expected) + 1))


@pytest.mark.parametrize("name", FORMS)
def test_each_form_reads_the_same_whole_and_in_segments(tmp_path, name):
    path = make_numbered_video(tmp_path / name, 75, 25, **{"pix_fmt": "yuv420p", **FORMS[name]})
    whole = list(read_frames(path))

    assert [number_of(image) for _, image in whole] == steady(75, 25)
    for length, stride in ((7, 1), (25, 3)):
        parts = read_in_segments(path, length, 80, stride=stride)
        assert [number for number, _ in parts] == list(range(1, 73, stride))
        assert all(np.array_equal(image, whole[number - 1][1]) for number, image in parts)


@pytest.mark.parametrize("name", sorted(FORMS.keys() - {"no-timestamps.h264"}))
def test_a_late_segment_does_not_decode_what_is_long_before_it(tmp_path, monkeypatch, name):
    options = {"pix_fmt": "yuv420p", **FORMS[name]}
    path = make_numbered_video(tmp_path / name, 250, 25, width=80, height=48, **options)
    decoded = []
    monkeypatch.setattr(decoding, "check_size", lambda *size: decoded.append(size))

    assert shown(path, 25, start=230, stop=234) == [229, 230, 231, 232]
    assert 4 <= len(decoded) < 60


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("alignment", [1, 8])
def test_pieces_that_start_at_cut_points_decode_little_twice(tmp_path, monkeypatch, name, alignment):
    form = {"pix_fmt": "yuv420p", **FORMS[name], "keyframe_every": 50}
    form["options"] = {**form.get("options", {}), "sc_threshold": "0"}
    video = Video(make_numbered_video(tmp_path / name, 400, 25, width=80, height=48, **form), read_index=True)
    points = video.timeline.cut_points(video.keyframes_s, alignment)
    decoded = []
    monkeypatch.setattr(decoding, "check_size", lambda *size: decoded.append(size))

    pieces = [video.select(*ends) for ends in pairwise([1, *points, 999])]

    assert [number for piece in pieces for _, filled in piece for number in filled] == list(range(1, 385))
    assert len(points) >= 7 or name.endswith((".ts", ".h264")) or "live" in name, "those have no index"
    assert all((point - 1) % alignment == 0 for point in points)
    if name != "intra-refresh.mp4":  # Its keyframes are not whole pictures.
        assert len(decoded) <= 400 + len(points) * (alignment + 6)


def assert_shown_whole_and_in_segments(path, expected, fps=25):
    assert shown(path, fps) == expected
    assert [number_of(image) for _, image in read_in_segments(path, 7, len(expected), fps=fps)] == expected


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("h264.avi", {"options": B_FRAMES}),
        ("mpeg4.avi", {"codec": "mpeg4", "options": {"b": "2M", "bf": "2"}}),
        ("flash.swf", {"codec": "flv", "options": {"b": "2M"}}),
    ],
)
def test_no_frame_is_late_or_lost_in_older_formats(tmp_path, name, form):
    path = make_numbered_video(tmp_path / name, 60, 25, pix_fmt="yuv420p", **form)

    assert_shown_whole_and_in_segments(path, list(range(60)))


def remux_with_times(source, target, times):
    """`times(index, pts, dts)` gives each packet's new pts and dts, in frames."""
    with av.open(source) as reading, av.open(target, "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        for index, packet in enumerate(packet for packet in reading.demux() if packet.size):
            own = [round(ticks * packet.time_base * 25) for ticks in (packet.pts, packet.dts)]
            packet.pts, packet.dts = (round(count / packet.time_base / 25) for count in times(index, *own))
            packet.stream = stream
            writing.mux(packet)
    return target


@pytest.mark.parametrize("options", [B_FRAMES, OPEN_GOP], ids=["closed", "open"])
def test_times_in_the_order_of_decoding_lose_no_picture(tmp_path, options):
    good = make_numbered_video(tmp_path / "good.mp4", 60, 25, pix_fmt="yuv420p", options=options)
    path = remux_with_times(good, tmp_path / "a.mp4", lambda index, *_: (index, index))

    assert_shown_whole_and_in_segments(path, list(range(60)))


def test_a_jump_in_the_clock_among_b_frames_freezes_nothing(tmp_path):
    good = make_numbered_video(tmp_path / "good.mp4", 60, 25, pix_fmt="yuv420p", options=B_FRAMES)
    path = remux_with_times(good, tmp_path / "a.ts", lambda _, *own: [n + 9 + 400 * (n >= 24) for n in own])

    assert_shown_whole_and_in_segments(path, list(range(60)))


def test_hevc_that_starts_inside_a_group_of_pictures_is_read_from_its_first_keyframe(tmp_path):
    whole = make_numbered_video(tmp_path / "whole.ts", 60, 25, pix_fmt="yuv420p", codec="libx265")
    path = remux(whole, tmp_path / "a.ts", skip=4)
    numbers = shown(path, 25)

    assert sorted(set(numbers)) == list(range(12, 60))
    assert_shown_whole_and_in_segments(path, numbers)


def test_hevc_pieces_with_open_groups_that_were_joined_keep_their_order(reference_data):
    path = reference_data / "reported/videos/hevc_joined.mp4"
    index_of = runpy.run_path(str(reference_data / "../tools/frame_index.py"))["frame_index"]

    assert [index_of(image) for _, image in read_frames(path, "source")] == [*range(84, 100), *range(36, 81)]
    whole = [index_of(image) for _, image in read_frames(path)]
    assert len(whole) == 59 and [index_of(image) for _, image in read_in_segments(path, 7, 59)] == whole


@pytest.mark.parametrize("name", FORMS)
def test_the_source_rate_gives_each_frame_once_with_its_time(tmp_path, name):
    is_steady = name.endswith((".avi", ".h264", ".mpg"))
    times_s = [Fraction(n, 25) + (0 if is_steady else Fraction(n // 7, 5)) for n in range(40)]
    form = {"pix_fmt": "yuv420p", **FORMS[name], "times_s": None if is_steady else times_s}
    path = make_numbered_video(tmp_path / name, 40, 25, **form)
    timeline = timeline_of(path, probe(path), None)
    clip = timeline.clipped(*timeline.times_s[[15, 30]])

    assert [(number, number_of(image)) for number, image in read_frames(path, "source")] == [
        (n + 1, n) for n in range(40)
    ]
    assert [number_of(image) for _, image in read_in_segments(path, 9, 40, fps="source")] == [*range(40)]
    assert np.allclose(np.diff(timeline.times_s), np.diff(np.array(times_s, float)), atol=0.002)
    assert [number_of(image) for _, image in Video(path, clip).read(1, 99, 2)] == [*range(15, 30, 2)]


def test_the_source_rate_loses_no_frame_of_any_awkward_or_reported_file(reference_data):
    paths = [*reference_data.glob("awkward/*.[mw]*"), *reference_data.glob("reported/videos/*")]
    for path in (path for path in paths if not path.name.startswith("bad")):
        every = [image.tobytes() for image in read_every_frame(path)]
        pieces = read_in_segments(path, 40, len(every) + 1, fps="source")
        assert [image.tobytes() for _, image in pieces] == every, path.name


def test_frames_that_share_a_time_are_counted(tmp_path):
    good = make_numbered_video(tmp_path / "a.mkv", 30, 25, pix_fmt="yuv420p")
    path = remux(good, tmp_path / "b.mkv", retime=lambda n: -Fraction(1, 25) * (n == 14))

    assert [number_of(image) for _, image in read_in_segments(path, 7, 30, fps="source")] == [*range(30)]


def test_a_clip_decodes_only_from_the_keyframe_before_it(tmp_path, monkeypatch):
    path = make_numbered_video(tmp_path / "a.mp4", 300, 25)
    video, decoded = Video(path, Timeline(25).clipped(10.28, 11)), []
    monkeypatch.setattr(decoding, "check_size", lambda *size: decoded.append(size))

    assert [(n, number_of(image)) for n, image in video.read(1, 999)] == [*enumerate(range(257, 275), 1)]
    assert len(decoded) <= 18 + 12


def test_an_image_is_one_upright_frame_at_any_rate(tmp_path):
    (upright,) = numbered_frames(1, first=5)
    exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0"  # Orientation 6
    path = tmp_path / "photo.JPG"
    cv2.imwriteWithMetadata(
        str(path), np.rot90(upright), [cv2.IMAGE_METADATA_EXIF], [np.frombuffer(exif, "B")]
    )

    for fps in (1, 60, "source"):
        assert [(n, image.shape, number_of(image)) for n, image in read_frames(path, fps)] == [
            (1, (96, 160, 3), 5)
        ]
    with pytest.raises(VideoError, match="not an image, or is damaged"):
        list(read_frames(cut_short(path)))


def test_a_folder_of_frames_is_read_in_natural_order(tmp_path):
    for number, image in enumerate(numbered_frames(12)):
        cv2.imwrite(str(tmp_path / f"f{number}.png"), cv2.resize(image, (80, 48)) if number == 3 else image)
    (tmp_path / "._f1.png").touch()

    frames = [image for _, image in read_in_segments(tmp_path, 5, 12)]

    assert [*map(number_of, frames)] == [*range(12)] and {image.shape for image in frames} == {(96, 160, 3)}
    (tmp_path / "f7.png").write_bytes(b"")
    with pytest.raises(VideoError, match=r"f7\.png is not an image"):
        list(read_frames(tmp_path))


def test_a_pause_repeats_one_array_and_only_kept_frames_are_converted(tmp_path, monkeypatch):
    times_s = [Fraction(n, 60) + (2 if n >= 30 else 0) for n in range(60)]
    path = make_numbered_video(tmp_path / "a.mp4", 60, 60, times_s=times_s)
    converted, convert = [], pictures.Converter.__call__
    monkeypatch.setattr(pictures.Converter, "__call__", lambda *both: converted.append(1) or convert(*both))

    images = [image for _, image in read_frames(path, stride=2)]

    numbers = [number_of(image) for image in images]
    assert numbers == selected(times_s, 3, 24)[::2]
    assert len(converted) == len({id(image) for image in images}) == len(set(numbers)) < 15
    assert [number_of(image) for _, image in read_in_segments(path, 5, 80, stride=2)] == numbers


@pytest.mark.parametrize("lead_s", [Fraction(1, 2), Fraction(23, 1000)])
def test_the_first_kept_frame_fills_the_time_before_it(tmp_path, lead_s):
    times_s = [lead_s + Fraction(n, 50) for n in range(50)]
    path = make_numbered_video(tmp_path / "a.mkv", 50, 50, times_s=times_s, audio_s=(0, 1))
    expected = selected(times_s, lead_s + 1, 24)

    assert shown(path)[: len(expected) - 1] == expected[:-1]
    assert [number_of(image) for _, image in read_in_segments(path, 4, 40)] == shown(path)


def test_time_counts_from_the_start_of_the_file(tmp_path):
    path = make_numbered_video(tmp_path / "a.mkv", 25, 25, times_s=[7 + Fraction(n, 25) for n in range(25)])
    assert shown(path, 25) == list(range(25))
    assert shown(path, 25, start=20) == list(range(19, 25))


def test_a_single_frame_is_one_frame_and_nothing_lies_past_the_end(tmp_path):
    path = make_numbered_video(tmp_path / "a.mp4", 1, 120)
    assert shown(path) == [0]
    assert shown(path, start=2) == shown(path, start=10**9) == shown(path, stop=1) == []


def joined_streams(tmp_path, *sizes):
    parts = [
        make_video(tmp_path / f"{n}.ts", numbered_frames(24, *size, first=24 * n), options=B_FRAMES)
        for n, size in enumerate(sizes)
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return tmp_path / "joined.ts"


def test_joined_streams_run_on_and_take_the_first_size(tmp_path):
    path = joined_streams(tmp_path, (160, 96), (240, 144), (80, 48))
    for frames in (list(read_frames(path)), read_in_segments(path, 10, 80)):
        assert [number_of(image) for _, image in frames] == list(range(72))
        assert {image.shape for _, image in frames} == {(96, 160, 3)}


def test_a_capture_that_begins_between_keyframes_starts_at_the_next(tmp_path):
    whole = make_numbered_video(tmp_path / "whole.ts", 36)
    numbers = shown(remux(whole, tmp_path / "late.ts", skip=5))
    assert sorted(set(numbers)) == list(range(12, 36))


@pytest.mark.parametrize("name", ["a.mp4", "vp9.mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_frames_are_upright(tmp_path, name, rotation, mirrored):
    stored = next(numbered_frames(1, first=5))
    codec = "libvpx-vp9" if "vp9" in name else None
    path = make_video(tmp_path / name, [stored] * 2, codec=codec, rotation=rotation, mirrored=mirrored)
    upright = np.rot90(stored, rotation // 90)[:, :: -1 if mirrored else 1]
    height, width = upright.shape[:2]

    [(_, image)] = read_frames(path, start=2)
    [(_, half)] = read_frames(path, start=2, size=(width // 2, height // 2))

    assert (probe(path).width, probe(path).height) == (width, height)
    assert image.flags.c_contiguous
    assert cv2.absdiff(image, np.ascontiguousarray(upright)).mean() < 3
    assert cv2.absdiff(half, cv2.resize(image, half.shape[1::-1], interpolation=cv2.INTER_AREA)).mean() < 3


@pytest.mark.parametrize("name", ["a.mp4", "a.webm"])
@pytest.mark.parametrize("size", [None, (48, 32), (31, 17)])
@pytest.mark.parametrize(("full_range", "yuv"), [(False, (96, 104, 192)), (True, (93, 101, 201))])
def test_colours_follow_the_files_matrix_and_range(tmp_path, name, size, full_range, yuv):
    """(208, 64, 43) in BT.709."""
    planes = np.repeat(np.uint8(yuv), [96 * 64, 48 * 32, 48 * 32]).reshape(-1, 96)
    with av.open(tmp_path / name, "w") as container:
        stream = container.add_stream("libvpx-vp9" if "webm" in name else "libx264", 24, width=96, height=64)
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, 1 + full_range
        container.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")) + stream.encode())

    [(_, image)] = read_frames(tmp_path / name, size=size)

    assert image.shape[1::-1] == (size or (96, 64))
    assert np.abs(image - np.array([208, 64, 43])).max() <= 4


@pytest.mark.parametrize("matrix", ["YCgCo", "bt2020c", "ICtCp"])
def test_a_rare_colour_matrix_is_no_obstacle(tmp_path, matrix):
    options = {"x264-params": f"colormatrix={matrix}"}
    path = make_numbered_video(tmp_path / "a.mp4", 3, pix_fmt="yuv420p", options=options)
    assert shown(path) == shown(path, size=(80, 48)) == [0, 1, 2]


def test_cover_art_is_not_the_video(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        cover = container.add_stream("mjpeg", width=320, height=320, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        video = container.add_stream("libx264", 24, width=160, height=96)
        for stream, images in ((cover, numbered_frames(1, 320, 320, 99)), (video, numbered_frames(3))):
            for image in images:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
            container.mux(stream.encode())
    assert shown(tmp_path / "a.mp4") == [0, 1, 2]


@pytest.mark.parametrize("name", ["take:2.mp4", "-x.mp4", "a%03d?b#c.MP4", "Zoë 手.mp4", "\udcff.mp4"])
def test_any_relative_name_opens(tmp_path, monkeypatch, name):
    make_numbered_video(tmp_path / "plain.mp4", 2).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert shown(name) == [0, 1]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_tags_need_not_be_utf_8(tmp_path, name):
    path = tmp_path / name
    with av.open(path, "w", container_options={"write_crc32": "0"} if "mkv" in name else {}) as container:
        stream = container.add_stream("mpeg4", 24, {"b": "2M"}, width=160, height=96)
        container.metadata["title"] = stream.metadata["title"] = stream.metadata["handler_name"] = "Caf? Zo?"
        for image in numbered_frames(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(stream.encode())
    assert path.read_bytes().count(b"Caf? Zo?") >= 2
    path.write_bytes(path.read_bytes().replace(b"Caf? Zo?", "Café Zoë".encode("cp1252")))
    assert shown(path) == [0, 1, 2]


def test_probe_gives_what_the_header_says(tmp_path):
    info = probe(make_numbered_video(tmp_path / "a.mov", 45, 30, width=161, height=97, audio_s=(0, 4)))
    assert (info.width, info.height, info.duration_s, info.fps) == (161, 97, 1.5, 30)
    assert (
        probe(make_numbered_video(tmp_path / "b.webm", 5, container_options={"live": "1"})).duration_s is None
    )


def test_every_frame_is_read_once_whatever_the_rate(tmp_path):
    path = make_numbered_video(tmp_path / "a.mp4", 20, 60, options=B_FRAMES)
    assert [number_of(image) for image in read_every_frame(path)] == list(range(20))


@pytest.mark.parametrize(
    "wrong", [{"fps": 0}, {"fps": math.nan}, {"start": 0}, {"stride": 0}, {"size": (0, 4)}]
)
def test_wrong_arguments_are_refused(tmp_path, wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        shown(tmp_path / "a.mp4", **wrong)


def test_the_awkward_files_give_ffmpegs_frames_or_are_refused(reference_data):
    folder = reference_data / "awkward"
    index_of = runpy.run_path(reference_data.parent / "tools/frame_index.py")["frame_index"]
    cases = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        path = folder / case["file"]
        if not case["good"]:
            with pytest.raises(VideoError) as whole:
                shown(path)
            for length in (5, 32):
                with pytest.raises(VideoError, match=whole.value.cause):
                    read_in_segments(path, length, 80)
            continue
        whole = [(number, index_of(image), image.shape) for number, image in read_frames(path)]
        errors = [abs(index - wanted) for (_, index, _), wanted in zip(whole, case["indices"], strict=False)]
        # ffmpeg 5.1 counts Opus's delay into the origin, and loses a frame where the size changes.
        assert max(errors) <= case["file"].startswith(("vp9_opus", "size_change")), path
        assert abs(len(whole) - len(case["indices"])) <= 1, path
        assert {shape for *_, shape in whole} == {(case["height"], case["width"], 3)}, path
        for length, stride in ((5, 1), (13, 2), (32, 5)):
            parts = read_in_segments(path, length, len(whole) + length, stride=stride)
            assert [(number, index_of(image), image.shape) for number, image in parts] == whole[::stride], (
                path
            )
