"""An actor's decoding threads and its queue, without Ray."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import asdict, replace

import pytest

from rayjobs import Estimator, VideoError, read_frames
from rayjobs.extract import segment
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.models.catalogue import resolve
from rayjobs.pose.loading import load_model
from rayjobs.pose.options import FAST, PoseOptions, Sampling
from tests.support.commands import wait_until
from tests.support.corpora import make_clip
from tests.support.markers import assert_same_people, walking_frames
from tests.support.simulated_gpu import SimulatedGpu
from tests.support.videos import damage_frame, make_video

DEFAULT, QUICKER = PoseOptions(detect_resolution=128), replace(FAST, detect_resolution=128)
WHOLE = range(1, 200)


@pytest.fixture
def start(marker_model, monkeypatch, tmp_path):
    """Gives a runner that cuts even a short video into pieces, and its model."""
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(segment, "_SHORTEST_PIECE_FRAMES", 12)
    monkeypatch.setattr(segment, "_SHORTEST_PIECE_DETECTIONS", 1)
    runners = []

    def start_runner(threads, options=DEFAULT, provider="cpu", stride=1, batch_size=8):
        model = load_model(resolve(marker_model), options, provider, batch_size, threads)
        runners.append(SegmentRunner(model, Sampling(24, stride, options), threads))
        return runners[-1], model

    yield start_runner
    for runner in runners:
        runner.close()


def clip(path, count=96, fps=24):
    return make_video(path, walking_frames(count, 2, (160, 120)), fps, pix_fmt="yuv420p")


def people_of(estimated):
    return [people for _, people in estimated[0]]


def watch_reader(model, before_frame):
    read = model.reader.read

    def watched(video, numbers):
        with closing(read(video, numbers)) as frames:
            for pair in frames:
                before_frame(numbers, pair[0])
                yield pair

    model.reader.read = watched


@pytest.mark.parametrize(("fps", "stride"), [(24, 1), (10, 1), (60, 2)])
@pytest.mark.parametrize("options", [DEFAULT, QUICKER], ids=["default", "fast"])
def test_pieces_give_the_people_of_one_plain_pass(tmp_path, start, marker_model, options, fps, stride):
    path = clip(tmp_path / "a.mp4", 4 * fps, fps)
    estimator = Estimator(marker_model, provider="cpu", **asdict(options))
    frames, prepared = read_frames(path, stride=stride, size=estimator.decode_size(160, 120)), {}
    images = list(frames)
    for _, image in images:
        prepared.setdefault(id(image), estimator.prepare(image, (160, 120)))
    expected = list(estimator.stream((number, prepared[id(image)]) for number, image in images))

    (runner, model), pieces = start(4, options, stride=stride), set()
    watch_reader(model, lambda numbers, _: pieces.add(numbers))
    found = runner.estimate(path, WHOLE[::stride])

    assert len(pieces) >= 2 and runner.frames == len(expected)
    assert found[0].frame_index.tolist() == [number for number, _ in expected]
    assert_same_people(people_of(found), [people for _, people in expected])


@pytest.mark.parametrize("options", [DEFAULT, QUICKER], ids=["default", "fast"])
def test_on_a_gpu_neither_pieces_nor_other_videos_change_a_bit(tmp_path, start, monkeypatch, options):
    SimulatedGpu(monkeypatch)
    paths = [
        clip(tmp_path / "a.mp4", 40),
        make_clip(tmp_path / "b.mp4", 9, size=(120, 160)),
        clip(tmp_path / "c.mp4", 3),
    ]
    (alone, _), (together, model) = (start(threads, options, "cuda") for threads in (1, 4))
    with ThreadPoolExecutor(3) as callers:
        for path, found in zip(paths, callers.map(together.estimate, paths, [WHOLE] * 3), strict=True):
            assert_same_people(people_of(found), people_of(alone.estimate(path, WHOLE)))
    assert model.runtime.warnings == []


def test_every_thread_gets_a_piece_and_none_waits_for_an_earlier_one(tmp_path, start):
    (runner, model), threads = start(3), set()

    def hold_the_first_piece(numbers, number):
        threads.add(threading.get_ident())
        if number == 3:
            wait_until(lambda: runner.frames > 24, "later pieces to be estimated")

    watch_reader(model, hold_the_first_piece)
    assert runner.estimate(clip(tmp_path / "a.mp4"), range(1, 97))[0].frame_index.tolist() == [*range(1, 97)]
    assert len(threads) == 3


def test_a_video_is_not_cut_while_the_networks_have_enough(tmp_path, start):
    (runner, model), pieces = start(4), set()
    short, long = clip(tmp_path / "short.mp4", 20), clip(tmp_path / "long.mp4")
    is_released, detect_ends = threading.Event(), model.pipeline.detect_ends
    model.pipeline.detect_ends = lambda window: is_released.wait() and detect_ends(window)
    with ThreadPoolExecutor(2) as callers:
        first = callers.submit(runner.estimate, short, range(1, 21))
        wait_until(lambda: len(runner._queue) == 13, "the first video to be decoded")
        watch_reader(model, lambda numbers, number: pieces.add((numbers.start, number)))
        second = callers.submit(runner.estimate, long, range(1, 97))
        wait_until(lambda: (1, 4) in pieces, "the queue to fill")
        assert runner._pieces_to_decode <= 2 and {begin for begin, _ in pieces} == {1}
        is_released.set()
    assert [len(call.result()[0]) for call in (first, second)] == [20, 96]


@pytest.mark.parametrize(("limit_bytes", "queued"), [(2**28, 8 * 4), (10 * 192 * 128 * 3, 3 * 4)])
def test_the_queue_holds_two_windows_unless_they_are_too_large(
    tmp_path, start, monkeypatch, limit_bytes, queued
):
    monkeypatch.setattr(segment, "QUEUE_BYTES", limit_bytes)
    runner, model = start(1, replace(QUICKER, detect_every=4), batch_size=4)
    decoded, ahead, detect_ends = [], [], model.pipeline.detect_ends

    def slow_networks(window):
        taken = window[-1].frames[-1][0] if window[-1].frames else 96
        # The decoder also holds the interval that it is waiting to add.
        wait_until(lambda: len(decoded) >= min(96, taken + queued + 4), "the queue to fill")
        detect_ends(window)
        ahead.append(len(decoded) - taken)

    model.pipeline.detect_ends = slow_networks
    watch_reader(model, lambda _, number: decoded.append(number))
    runner.estimate(clip(tmp_path / "a.mp4"), WHOLE)
    assert max(ahead) == queued + 4


@pytest.mark.parametrize("index", [1, 23, 24, 25, 47, 48, 72, 95])
def test_damage_in_any_piece_fails_that_video_alone(tmp_path, start, index):
    good, bad = clip(tmp_path / "good.mp4", 30), damage_frame(clip(tmp_path / "bad.mp4"), index)
    runner, _ = start(4, QUICKER)
    with ThreadPoolExecutor(2) as callers:
        failing, passing = (callers.submit(runner.estimate, path, range(1, 105)) for path in (bad, good))
    assert isinstance(failing.exception(), VideoError) and "damaged" in failing.exception().cause
    assert len(passing.result()[0]) == 30 == len(runner.estimate(good, WHOLE)[0])


@pytest.mark.parametrize("stage", ["networks", "upload"])
def test_a_fault_of_the_device_names_its_segment_and_ends_the_rest(tmp_path, start, stage):
    def fail(*_):
        raise RuntimeError("CUDA failure 700")

    path, (runner, model) = clip(tmp_path / "a.mp4"), start(2)
    if stage == "networks":
        model.pipeline.detect_ends = fail
    else:
        watch_reader(model, fail)
    for tag in ("at fault", "later"):
        with pytest.raises(ModelError) as raised:
            runner.estimate(path, WHOLE, tag)
        assert set(raised.value.tags) == {"at fault"} and "700" in str(raised.value.error)


def test_a_time_limit_gives_what_is_done(tmp_path, start):
    path, (runner, _) = clip(tmp_path / "a.mp4"), start(1)
    frames, seconds = runner.estimate(path, WHOLE, limit_s=0)
    assert len(frames) == 8 and seconds["elapsed"] >= seconds["busy"] > seconds["detect"] > 0
    assert len(runner.estimate(path, WHOLE)[0]) == 96
