"""`Estimator.video` and `extract_poses` are the command."""

import inspect
import json
import subprocess
import sys
import threading
from dataclasses import fields
from pathlib import Path

import cv2
import numpy as np
import pytest

import rayjobs
from rayjobs.cli import parser_of
from rayjobs.engine.progress import Counts, open_progress
from rayjobs.engine.state.status import read_state
from rayjobs.errors import UsageError
from rayjobs.extract import job, settling, single_video
from tests.support.commands import run_in_process
from tests.support.corpora import make_clip
from tests.support.edits import shot
from tests.support.markers import walking_frames
from tests.support.videos import cut_short, damage_frame, make_video

SMALL = {"provider": "cpu", "detect_resolution": 128}


def assert_same_poses(found, expected):
    assert found.meta == expected.meta
    for field in fields(expected)[1:]:
        np.testing.assert_array_equal(getattr(found, field.name), getattr(expected, field.name), strict=True)


@pytest.fixture(scope="module")
def model(marker_model):
    return rayjobs.Estimator(marker_model, **SMALL)


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """An edit of three shots, a picture, and two damaged videos."""
    folder = tmp_path_factory.mktemp("videos")
    frames = []
    for seed, people in enumerate([1, 2, 1], 1):
        for scene, figures in zip(shot(seed, 50), walking_frames(50, people, (256, 144)), strict=True):
            scene = cv2.resize(scene, (256, 144)) * np.uint8([1, 1, 0])  # Blue would be a person.
            frames.append(np.where(figures[..., 2:] > 0, figures, scene))
    make_video(folder / "edit.mp4", frames, fps=25, pix_fmt="yuv420p")
    cv2.imwrite(str(folder / "photo.jpg"), frames[60][..., ::-1])
    damage_frame(make_clip(folder / "damaged.mp4", 60), 48)
    cut_short(make_clip(folder / "short.mkv", 60))
    (folder / "all.txt").write_text("edit.mp4\nphoto.jpg\ndamaged.mp4\nshort.mkv\n")
    return folder


@pytest.mark.parametrize(
    ("flags", "preset", "sampling"),
    [
        ([], {}, {}),
        (
            ["--fast", "--fps=source", "--frame-stride=2"],
            {"fast": True},
            {"fps": "source", "frame_stride": 2},
        ),
        (["--fastest", "--provider=openvino"], {"fastest": True, "provider": "openvino"}, {}),
    ],
    ids=["default", "fast", "fastest"],
)
def test_a_video_gives_the_commands_result_to_the_bit(
    extract, marker_model, videos, tmp_path, monkeypatch, flags, preset, sampling
):
    extract(videos / "all.txt", tmp_path, *flags, "--segment-frames=20", status=1)
    model = rayjobs.Estimator(marker_model, **SMALL | preset)

    stored = rayjobs.load(tmp_path / "edit")
    assert len(stored.cuts) >= 2 and len(stored.tracks) > 1
    assert_same_poses(model.video(videos / "edit.mp4", **sampling), stored)
    monkeypatch.setattr(single_video, "SEGMENT_FRAMES", 45)
    assert_same_poses(model.video(videos / "edit.mp4", **sampling), stored)
    assert_same_poses(model.video(videos / "photo.jpg", **sampling), rayjobs.load(tmp_path / "photo"))
    failures = read_state(tmp_path).failures
    for name in ("damaged.mp4", "short.mkv"):
        with pytest.raises(rayjobs.VideoError) as raised:
            model.video(videos / name, **sampling)
        assert raised.value.cause == failures[Path(name).stem].cause


@pytest.mark.parametrize(
    ("provider", "gpus", "expected"),
    [("auto", ["0"], "fp16-all"), ("auto", [], "bf16"), ("openvino", ["0"], "bf16"), ("cpu", ["0"], "fp32")],
)
def test_fastest_takes_the_precision_that_the_command_would_here(monkeypatch, provider, gpus, expected):
    monkeypatch.setattr(settling, "visible_gpus", lambda: gpus)
    monkeypatch.setattr(settling, "has_bf16", lambda: True)
    assert settling.lowest_precision_here(provider) == expected


def test_a_picture_gives_the_people_of_its_result(model, videos):
    people = model(videos / "photo.jpg")
    assert len(people) == 2
    np.testing.assert_array_equal(people.keypoints, model.video(videos / "photo.jpg").keypoints, strict=True)


def test_a_failed_or_interrupted_video_leaves_nothing_behind(model, videos, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    expected = model.video(videos / "edit.mp4", fps=4)
    threads = set(threading.enumerate())
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(rayjobs.VideoError, match=r"damaged\.mp4"):
        model.video(videos / "damaged.mp4")
    with pytest.raises(rayjobs.VideoError, match=r"gone\.mp4: the file is missing"):
        model.video(videos / "gone.mp4")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(single_video, "_show_progress", interrupt)
        model.video(videos / "edit.mp4")
    assert_same_poses(model.video(videos / "edit.mp4", fps=4), expected)
    assert not list(tmp_path.iterdir())
    assert not [one for one in set(threading.enumerate()) - threads if not one.name.startswith("network")]


def test_a_long_video_shows_progress(model, videos, monkeypatch, capsys):
    monkeypatch.setattr(single_video, "_QUIET_S", 0)
    model.video(videos / "edit.mp4", fps=8, progress=False)
    assert capsys.readouterr().err == ""
    model.video(videos / "edit.mp4", fps=8)
    assert capsys.readouterr().err.startswith("progress: edit.mp4")


def test_a_notebook_gets_one_line_that_is_written_over(monkeypatch, capsys):
    monkeypatch.setattr("rayjobs.engine.progress.in_notebook", lambda: True)
    with open_progress() as progress:
        progress.update(lambda: Counts(4, 1, 0, 30, 90, 1, 0))
        progress.say("a note")
    line = " 25%  1/4 videos, 30 frames"
    assert capsys.readouterr().err == f"\r{line}\r{' ' * len(line)}\ra note\n"


class Asked(Exception):
    """What would have been extracted."""


@pytest.fixture
def asked_by(monkeypatch, tmp_path):
    def stop(request, entries, session, whole_manifest, drain):
        raise Asked(request, entries, whole_manifest)

    def asked(function, *arguments, **options):
        with pytest.raises(Asked) as raised:
            function(*arguments, **options)
        return raised.value.args

    monkeypatch.setattr(job, "extract", stop)
    monkeypatch.chdir(tmp_path)
    return asked


def test_extract_poses_has_the_commands_options_and_defaults():
    command = {one.name: one.default for one in parser_of("extract").params}
    python = {name: one.default for name, one in inspect.signature(rayjobs.extract_poses).parameters.items()}
    assert command.keys() - python.keys() == {"manifest", "video_dir", "plan", "detach"}
    assert python.keys() - command.keys() == {"videos", "video_dirs"}
    assert all(str(python[name]) == str(command[name]) for name in python.keys() & command.keys())


OPTIONS = {
    **{"fps": 12.5, "format": "signverse", "frame_stride": 2, "detect_resolution": 128, "precision": "fp16"},
    **{"fast": True, "fastest": True, "detect_every": 3, "tight_detector": True, "decoder_scaling": True},
    **{"adaptive_detection": True, "detector_channels": "bgr", "provider": "cpu", "cpu_provider": "cpu"},
    **{"decoder": "auto", "layout": "nhwc", "batch_size": 3, "segment_frames": 50, "workers": 2, "limit": 1},
    **{"workers_per_gpu": 2, "force": True, "retry_failed": True, "delete_source": True, "out": "other"},
    **{"max_video_tries": 5, "max_gpu_tries": 6, "hang_timeout": 7, "recursive": True, "image_folders": True},
}


def test_each_option_asks_for_what_the_commands_does(asked_by, marker_model, tmp_path):
    for name in ("a.mp4", "b.mp4", "deep/c.mp4", "frames/1.png"):
        (tmp_path / "videos" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "videos" / name).touch()
    (tmp_path / "table.csv").write_text("one,other\na,b\n")

    def asked(videos, flags, **options):
        by_command = asked_by(run_in_process, ["extract", videos, "--model", marker_model, "--local", *flags])
        assert (
            asked_by(rayjobs.extract_poses, videos, model=marker_model, local=True, **options) == by_command
        )
        return by_command

    usual = asked("videos", [])
    for name, value in OPTIONS.items():
        flag = f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        assert asked("videos", [flag], **{name: value}) != usual, name
    flags = ["--video-dir=videos", "--columns=video=other"]
    _, (entry,), _ = asked("table.csv", flags, video_dirs="videos", columns={"video": "other"})
    assert entry.path == str(tmp_path / "videos/b.mp4")
    untried = inspect.signature(rayjobs.extract_poses).parameters.keys() - OPTIONS.keys()
    assert untried == {"videos", "model", "video_dirs", "columns", "local", "cluster"}


@pytest.mark.parametrize(
    "mistake",
    [
        {"fps": 0},
        {"fps": "native"},
        {"limit": -1},
        {"frame_stride": None},
        {"workers": 1.5},
        {"provider": "gpu"},
        {"format": "npz"},
        {"delete_source": "no"},
        {"hang_timeout": 0},
        {"local": True, "cluster": "7"},
    ],
    ids=str,
)
def test_a_wrong_option_is_named_before_anything_is_written(videos, marker_model, tmp_path, mistake):
    with pytest.raises(UsageError, match=next(iter(mistake))):
        rayjobs.extract_poses(videos, tmp_path / "out", model=marker_model, **mistake)
    assert not (tmp_path / "out").exists()


def test_every_video_has_an_outcome_and_a_failure_warns(shared_ray, marker_model, tmp_path):
    paths = [make_clip(tmp_path / name, 3) for name in ("a.mp4", "b.mp4", "c.mp4")]
    options = {"model": marker_model, "workers": 1, **SMALL}
    assert not rayjobs.extract_poses(paths[:2], tmp_path / "out", **options).failures

    for path in paths[1:]:
        path.write_bytes(b"no video")
    with pytest.warns(UserWarning, match="2 of 3 videos failed.*the first is b: "):
        result = rayjobs.extract_poses(iter(paths), tmp_path / "out", force=True, **options)

    # The old result of b is still there, and must not pass for the new one.
    assert result.folders == {"a": tmp_path / "out/a"} and list(result.failures) == ["b", "c"]
    assert len(rayjobs.load(tmp_path / "out/b")) == 3


FROM_THREADS = """
import json, sys, rayjobs
from concurrent.futures import ThreadPoolExecutor
options = {"provider": "cpu", "detect_resolution": 128}
rayjobs.Estimator(sys.argv[1], **options).video("clip.mp4")
assert "ray" not in sys.modules
def extract(out):
    result = rayjobs.extract_poses("clip.mp4", out, model=sys.argv[1], workers=1, local=True, **options)
    return list(result.folders)
print(json.dumps(list(ThreadPoolExecutor(2).map(extract, ["one", "two"]))))
"""


@pytest.mark.slow
def test_two_threads_each_start_and_end_a_ray_of_their_own(marker_model, tmp_path):
    make_clip(tmp_path / "clip.mp4", 3)
    done = subprocess.run(
        [sys.executable, "-c", FROM_THREADS, marker_model], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == [["clip"], ["clip"]]
    assert done.stderr.count("1 extracted") == 2
