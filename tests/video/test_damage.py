import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest

from rayjobs import VideoError, read_frames
from rayjobs.files import CUT_SHORT
from rayjobs.video.damage import DAMAGED
from rayjobs.video.decoding import BROKEN_TIMES
from rayjobs.video.reader import probe
from rayjobs.video.source import NOT_A_VIDEO, TOO_LARGE
from tests.support.videos import (
    cut_short,
    damage_frame,
    make_numbered_video,
    make_video,
    overwrite_bytes,
    remux,
    segments,
)

LIVE = {"container_options": {"live": "1", "cluster_time_limit": "400"}}
FORMS = {
    "index-last.mp4": {},
    "index-first.mp4": {"container_options": {"movflags": "faststart"}},
    "fragments.mp4": {"container_options": {"movflags": "frag_keyframe+empty_moov"}},
    "hevc.mov": {"codec": "libx265"},
    "a.mkv": {},
    "live.mkv": LIVE,
    "a.webm": {},
    "live.webm": LIVE,
    "a.avi": {"codec": "mpeg4", "pix_fmt": "yuv420p"},
    "a.flv": {},
}


def cause_of(path, **options):
    try:
        list(read_frames(path, **options))
    except VideoError as error:
        assert str(error) == f"{path}: {error.cause}"
        assert pickle.loads(pickle.dumps(error)).cause == error.cause
        return error.cause
    return None


def assert_refused(path, cause):
    assert cause_of(path) == cause
    for length, stride in ((12, 1), (17, 30)):
        assert {cause_of(path, stride=stride, **part) for part in segments(length, 60)} - {None} == {cause}


def packets_of(path):
    with av.open(path) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


@pytest.mark.parametrize("keep", [0.5, 0.9])
@pytest.mark.parametrize("name", FORMS)
def test_a_cut_file_is_refused(tmp_path, name, keep):
    path = make_numbered_video(tmp_path / name, 48, **FORMS[name])
    assert cause_of(path) is None
    position, size = packets_of(path)[int(48 * keep)]
    os.truncate(path, position + size // 2)
    assert_refused(path, CUT_SHORT)


@pytest.mark.parametrize("name", ["index-first.mp4", "a.mkv", "a.avi"])
def test_a_file_that_states_its_length_is_refused_before_any_frame(tmp_path, name):
    path = make_numbered_video(tmp_path / name, 48, **FORMS[name])
    os.truncate(path, path.stat().st_size - 1)
    with pytest.raises(VideoError, match=CUT_SHORT):
        probe(path)


def test_a_cut_that_only_the_index_shows_is_refused(tmp_path):
    path = make_numbered_video(tmp_path / "a.mp4", 48, **FORMS["index-first.mp4"])
    data = bytearray(path.read_bytes()[: packets_of(path)[44][0]])
    media = data.index(b"mdat") - 4
    data[media : media + 4] = (len(data) - media).to_bytes(4)
    path.write_bytes(data)
    assert_refused(path, CUT_SHORT)


def test_a_cut_between_fragments_shows_in_the_duration(tmp_path):
    path = make_numbered_video(
        tmp_path / "a.mp4", 48, container_options={"movflags": "dash+global_sidx+frag_keyframe"}
    )
    assert cause_of(path) is None
    os.truncate(path, path.read_bytes().rindex(b"moof", 0, packets_of(path)[24][0]) - 4)
    assert_refused(path, CUT_SHORT)


@pytest.mark.parametrize("index", [11, 12, 30, 47])
@pytest.mark.parametrize("name", [name for name in FORMS if name not in ("a.flv", "a.avi")])
def test_a_damaged_frame_is_found_wherever_segments_meet(tmp_path, name, index):
    assert_refused(damage_frame(make_numbered_video(tmp_path / name, 48, **FORMS[name]), index), DAMAGED)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.ts"])
def test_garbage_inside_a_frame_is_found(tmp_path, name):
    path = make_numbered_video(tmp_path / name, 48)
    position, size = packets_of(path)[24]
    assert_refused(overwrite_bytes(path, position + size // 2, 400), DAMAGED)


@pytest.mark.parametrize("name", ["index-first.mp4", "a.mkv", "a.webm"])
def test_a_download_that_reserved_its_space_but_never_filled_it_is_refused(tmp_path, name):
    path = make_numbered_video(tmp_path / name, 48, **FORMS[name])
    size = path.stat().st_size
    os.truncate(cut_short(path), size)
    assert_refused(path, DAMAGED)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_trailer_after_the_video_is_no_damage(tmp_path, name):
    path = make_numbered_video(tmp_path / name, 5)
    path.write_bytes(path.read_bytes() + b"a phone's own trailer" * 9)
    assert cause_of(path) is None


def test_a_frame_that_would_repeat_for_days_is_refused(tmp_path):
    good = make_numbered_video(tmp_path / "a.mp4", 48)
    assert_refused(remux(good, tmp_path / "b.mkv", retime=lambda index: 10**6 * (index > 20)), BROKEN_TIMES)


def test_readers_on_threads_each_get_their_own_verdict(tmp_path):
    paths = [make_numbered_video(tmp_path / f"{n}.webm", 24, **LIVE) for n in range(3)]
    cut_short(paths[1])
    damage_frame(paths[2], 9)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(cause_of, paths * 20)) == [None, CUT_SHORT, DAMAGED] * 20


def test_what_is_no_video_file_is_named_for_what_it_is(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "folder.mp4").mkdir()
    (tmp_path / "page.mp4").write_text("\n<!DOCTYPE html><title>403</title>")
    (tmp_path / "notes.txt").write_text("FFmpeg would draw this text as a video.\n" * 200)
    (tmp_path / "loop.mp4").symlink_to("loop.mp4")
    os.mkfifo(tmp_path / "pipe.mp4")
    with av.open(tmp_path / "sound.mp4", "w") as container:
        stream = container.add_stream("aac", 8000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        silence.sample_rate = 8000
        container.mux(stream.encode(silence) + stream.encode())
    expected = {
        "missing.mp4": "no such file",
        "empty.mp4": "the file is empty",
        "folder.mp4": "a folder, not a video file",
        "page.mp4": "a web page or other text, not a video file",
        "notes.txt": NOT_A_VIDEO,
        "loop.mp4": "it cannot be read: too many levels of symbolic links",
        "pipe.mp4": "a pipe or a device, not a video file",
        "sound.mp4": "it has no video stream",
    }
    assert {name: cause_of(tmp_path / name) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_does_not_lead_to_other_files(tmp_path, name, text):
    make_numbered_video(tmp_path / "other.ts", 24)
    (tmp_path / name).write_text(text)
    with av.open(tmp_path / name) as unguarded:
        assert next(unguarded.decode(video=0))
    assert cause_of(tmp_path / name) == NOT_A_VIDEO


def grey_stream(path, width, height):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 24, {"preset": "ultrafast"}, width=width, height=height)
        stream.codec_context.pix_fmt, stream.codec_context.thread_count = "gray", 1
        frame = av.VideoFrame.from_ndarray(np.zeros((height, width), np.uint8), "gray")
        container.mux(stream.encode(frame) + stream.encode())
    return path


def test_8k_is_read_and_larger_frames_are_refused_even_in_mid_stream(tmp_path):
    assert probe(grey_stream(tmp_path / "8k.mp4", 8192, 4320)).width == 8192
    huge = grey_stream(tmp_path / "huge.ts", 9000, 8000)
    small = make_video(tmp_path / "small.ts", np.zeros((24, 48, 64, 3), np.uint8))
    (tmp_path / "grows.ts").write_bytes(small.read_bytes() + huge.read_bytes())
    for path in (huge, remux(huge, tmp_path / "huge.mp4"), tmp_path / "grows.ts"):
        assert cause_of(path) == TOO_LARGE
