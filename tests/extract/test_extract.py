"""`rayjobs extract`, as users run it."""

import json
import math
import os
import pty
import shutil
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest

import rayjobs as api
from rayjobs.engine.scheduling import dispatch
from tests.support.commands import rayjobs, start_rayjobs
from tests.support.corpora import QUICK, SIZE, events, make_clip, make_corpus, results, status_of, stray_files
from tests.support.faulty_models import FaultyLoader
from tests.support.markers import walking_frames, walking_people, write_marker_model
from tests.support.simulated_gpu import ON_A_SIMULATED_GPU
from tests.support.videos import cut_short, damage_frame, make_video


def test_known_positions_come_back_within_a_pixel(tmp_path, marker_model):
    """On the embedded Ray, with every default."""
    size = (320, 240)
    frames = walking_frames(30, 2, size)
    make_video(tmp_path / "upright.mp4", frames)
    make_video(tmp_path / "turned.mov", [np.rot90(frame, -1) for frame in frames], rotation=90)
    make_video(tmp_path / "nobody.mkv", np.zeros((5, 48, 64, 3), np.uint8))
    (tmp_path / "manifest.txt").write_text("upright\nturned\nnobody\n")

    done = rayjobs(
        "extract", "manifest.txt", "--model", marker_model, cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}
    )

    assert done.returncode == 0, done.stderr
    assert "3 extracted" in done.stdout and "65 frames" in done.stdout
    assert all(stage in done.stdout for stage in ("decode", "detect", "pose", "write"))
    assert "progress: " in done.stderr and "\x1b" not in done.stderr
    expected = np.array([[one.keypoints for one in walking_people(n, 2, size)] for n in range(1, 31)])
    for video_id in ("upright", "turned"):
        stored = np.load(tmp_path / "dataset" / video_id / "npz/poses.npz")
        assert stored["frame_index"].tolist() == list(range(1, 31))
        by_track = np.stack(
            [stored["keypoints"][stored["track_id"] == one] for one in set(stored["track_id"])], 1
        )
        left_to_right = by_track[:, np.argsort(by_track[0, :, 0, 0])]
        assert np.linalg.norm(left_to_right - expected, axis=-1).max() < 1
    assert np.load(tmp_path / "dataset/nobody/npz/poses.npz")["person_offsets"].tolist() == [0] * 6
    assert stray_files(tmp_path / "dataset") == []


@pytest.mark.parametrize("mode", [(), ("--fast", "--frame-stride", 3)], ids=["default", "fast-strided"])
def test_results_do_not_depend_on_batches_segments_or_workers(tmp_path, extract, mode):
    make_clip(tmp_path / "two.mp4", 100, people=2)
    make_video(tmp_path / "repeats.mp4", walking_frames(40, 1, SIZE), fps=10)
    make_video(tmp_path / "live.webm", walking_frames(60, 1, SIZE), container_options={"live": "1"})

    extract(tmp_path, tmp_path / "whole", *mode, "--segment-frames", 1000)
    extract(tmp_path, tmp_path / "cut", *mode, "--segment-frames", 7, "--batch-size", 3, "--workers", 2)

    assert len(events(tmp_path / "whole", "segment")) == 3 < 10 < len(events(tmp_path / "cut", "segment"))
    assert len(results(tmp_path / "whole")) == 3
    assert api.load(tmp_path / "cut/live").meta.total_frames == 60
    assert results(tmp_path / "cut") == results(tmp_path / "whole")
    assert np.load(tmp_path / "cut/two/npz/poses.npz")["frame_index"].tolist() == [
        *range(1, 101, 3 if mode else 1)
    ]


def test_bad_videos_fail_alone_and_stay_failed_until_something_changes(tmp_path, extract):
    manifest = make_corpus(tmp_path, good=10, cut=60, damaged=60, empty=1, missing=1)
    cut_short(tmp_path / "cut.mp4")
    damage_frame(tmp_path / "damaged.mp4", 40)
    (tmp_path / "empty.mp4").write_bytes(b"")
    (tmp_path / "missing.mp4").unlink()
    out = tmp_path / "out"

    first = extract(manifest, out, "--segment-frames", 12, "--delete-source", status=1)

    assert list(results(out)) == ["good"]
    assert sorted(path.stem for path in tmp_path.glob("*.mp4")) == ["cut", "damaged", "empty"]
    assert all(
        name in first.stdout for name in ("cut.mp4", "damaged.mp4", "empty.mp4", "missing (manifest line 5)")
    )
    status = status_of(out)
    assert [status[key] for key in ("ok", "failed", "skipped", "running", "pending")] == [1, 4, 0, 0, 0]
    causes = {group["videos"][0]: group["cause"] for group in status["failures"]}
    assert "empty" in causes["empty"] and "damaged" in causes["damaged"] and "found" in causes["missing"]
    assert {path.parent.name for path in stray_files(out)} == {"charges"}

    def failures_of(video_id):
        return sum(event["video"] == video_id for event in events(out, "failed"))

    assert "--retry-failed" in extract(manifest, out, status=1).stdout
    assert failures_of("cut") == 1
    make_clip(tmp_path / "damaged.mp4", 10)
    make_clip(tmp_path / "missing.mp4", 10)
    extract(manifest, out, status=1)
    assert (sorted(results(out)), failures_of("cut")) == (["damaged", "good", "missing"], 1)
    extract(manifest, out, "--retry-failed", status=1)
    assert failures_of("cut") == 2


def test_a_second_run_skips_and_force_keeps_the_old_result_until_the_new_is_whole(tmp_path, extract):
    manifest, out = make_corpus(tmp_path, a=10, b=40, c=10), tmp_path / "out"
    assert "2 extracted" in extract(manifest, out, "--limit", 2).stdout
    before = results(out)
    assert sorted(before) == ["a", "b"]
    assert "0 extracted, 2 already complete" in extract(manifest, out, "--limit", 2).stdout
    make_clip(tmp_path / "a.mp4", 15)
    damage_frame(tmp_path / "b.mp4", 30)

    assert "which has changed since" in extract(manifest, out, "--limit", 2, status=1).stdout
    assert results(out) == before

    extract(manifest, out, "--limit", 2, "--force", "--segment-frames", 12, status=1)
    assert len(api.load(out / "a")) == 15
    assert results(out)["b"] == before["b"]


def test_a_force_that_never_began_does_not_outlive_a_plain_run(tmp_path, extract, marker_model):
    manifest, out = make_corpus(tmp_path, a=3), tmp_path / "out"
    arguments = ("--local", "--force", "--provider", "cuda", "--model", marker_model, "--out", out)
    refused = rayjobs("extract", manifest, *arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    assert refused.returncode == 1 and "--provider cuda needs a GPU" in refused.stderr
    extract(manifest, out)
    assert "1 extracted" in extract(manifest, out, "--force").stdout


def test_long_videos_start_first(tmp_path, drive, monkeypatch):
    monkeypatch.setattr(dispatch, "_GATHER_S", math.inf)  # However long the probes take.
    make_video(
        tmp_path / "short-but-large.mp4", np.random.default_rng(0).integers(0, 99, (8, 120, 160, 3), np.uint8)
    )
    make_corpus(tmp_path, medium=20, long=50)
    assert max(tmp_path.iterdir(), key=lambda path: path.stat().st_size).stem == "short-but-large"
    changes = []
    drive(
        tmp_path, tmp_path / "out", FaultyLoader(tmp_path / "log"), watcher=lambda *one: changes.append(one)
    )
    assert [video for video, status, _ in changes if status == "running"] == [
        "long",
        "medium",
        "short-but-large",
    ]


def test_a_dataset_refuses_other_settings_and_names_them(tmp_path, extract):
    manifest, out = make_corpus(tmp_path, a=5), tmp_path / "out"
    extract(manifest, out)
    for has_state in (True, False):
        if not has_state:
            shutil.rmtree(out / ".rayjobs")
        refusal = extract(manifest, out, "--fps", 30, "--fast", "--force", status=2).stderr
        assert "--fps: the dataset has 24, this run 30" in refusal and "--detect-every" in refusal
        assert "--format" in extract(manifest, out, "--format", "signverse", status=2).stderr
    assert "1 already complete" in extract(manifest, out, "--batch-size", 2).stdout


@pytest.mark.parametrize(
    ("mode", "data"), [("single_poses_npy", "poses.npz"), ("per_frame_npz", "00000001.npz")]
)
def test_an_old_corpus_is_continued_in_its_own_format(tmp_path, extract, mode, data):
    manifest, old = make_corpus(tmp_path, old=5, new=5), tmp_path / "out/old/npz"
    old.mkdir(parents=True)
    (old / data).write_bytes(b"left alone")
    (old / ".complete").write_text(f"fps=24\noutput_mode={mode}\noptimized_detect_resolution=128\n")

    assert (
        "--detect-resolution"
        in extract(manifest, tmp_path / "out", "--detect-resolution", 256, status=2).stderr
    )
    assert "--detect-every" in extract(manifest, tmp_path / "out", "--fast", status=2).stderr
    extract(
        manifest,
        tmp_path / "out",
        "--limit",
        1,
        "--model",
        write_marker_model(tmp_path / "other", (128, 128)),
    )
    extract(manifest, tmp_path / "out")

    assert (old / data).read_bytes() == b"left alone"
    assert f"output_mode={mode}" in (tmp_path / "out/new/npz/.complete").read_text()
    assert len(api.load(tmp_path / "out/new")) == 5


def test_awkward_names_name_their_folders_unchanged(tmp_path, extract):
    names = [
        "-dash",
        "take.2 (final)",
        "手語",
        "$(touch x);'",
        "[bold]",
        os.fsdecode(b"latin-\xe9"),
        "n" * 251,
    ]
    clip = make_clip(tmp_path / "clip.mp4", 3)
    (tmp_path / "videos").mkdir()
    for name in names:
        shutil.copy(clip, tmp_path / "videos" / f"{name}.mp4")
    extract(tmp_path / "videos", tmp_path / "out")
    assert sorted(results(tmp_path / "out")) == sorted(names)
    assert status_of(tmp_path / "out")["ok"] == len(names)


def test_a_terminal_gets_a_bar_with_speed_and_eta(tmp_path, shared_ray, marker_model):
    manifest = make_corpus(tmp_path, a=400)
    screen, terminal = pty.openpty()
    arguments = ("extract", manifest, "--out", tmp_path / "out", "--model", marker_model, "--workers", 1)
    variables = {**shared_ray.env, "COLUMNS": 120, "TERM": "xterm"}
    with start_rayjobs(*arguments, "--provider", "cpu", env=variables, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert process.returncode == 0
    assert all(text in shown.decode() for text in ("━", "frames/s", "ETA"))


def test_plan_predicts_without_extracting(tmp_path, extract):
    manifest, out = make_corpus(tmp_path, a=48, b=24, bad=1), tmp_path / "out"
    (tmp_path / "bad.mp4").write_bytes(b"")
    plan = extract(manifest, out, "--plan", "--frame-stride", 2, status=1).stdout
    assert not out.exists()
    assert "0 complete, 2 to extract, 1 unreadable" in plan
    plan, _, unreadable = plan.partition("\n1 unreadable: ")
    assert unreadable == f"the file is empty\n  {tmp_path / 'bad.mp4'}\n"
    rows = dict(line.split(maxsplit=1) for line in plan.splitlines())
    assert (
        rows["Frames"].startswith("36,") and rows["Files"].startswith("4,") and "core-hours" in rows["Time"]
    )
    extract(manifest, out, "--frame-stride", 2, status=1)
    stored_kb = sum(path.stat().st_size for path in out.glob("*/npz/poses.npz")) / 1000
    assert float(rows["Disk"].split(" kB")[0]) == pytest.approx(stored_kb, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--fps", 0), "--fps"),
        (("--fps", "nan"), "--fps"),
        (("--batch-size", 0), "--batch-size"),
        (("--decoder", "nvdec", "--provider", "cpu"), "--decoder nvdec"),
        (("--detect-resolution", 5), "resolution"),
        (("--model", "dwpoze"), "did you mean 'dwpose'"),
        (("--out", "manifest.txt"), "not a folder"),
        (("--video-dir", "nowhere"), "nowhere"),
    ],
)
def test_wrong_usage_is_refused_before_anything_starts(tmp_path, options, message):
    (tmp_path / "manifest.txt").write_text("a\n")
    done = rayjobs("extract", "manifest.txt", "--local", *options, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.txt"]


def test_a_broken_model_stops_the_run_and_fails_no_video(tmp_path, extract, marker_model):
    broken = shutil.copytree(marker_model, tmp_path / "broken")
    (broken / "pose.onnx").write_bytes(b"not a network")
    done = extract(make_corpus(tmp_path, a=3), tmp_path / "out", "--model", broken, status=2)
    assert "pose.onnx" in done.stderr
    assert status_of(tmp_path / "out")["pending"] == 1


def assert_agrees_with_signverse(dataset, reference_data):
    for video_id in ("signer", "three_people"):
        pair = [root / video_id / "npz/poses.npz" for root in (dataset, reference_data / "signverse")]
        subprocess.run([sys.executable, reference_data.parent / "tools/compare_poses.py", *pair], check=True)
        assert json.loads(str(np.load(pair[0])["meta"]))["video_id"] == video_id


def test_the_stand_in_pair_agrees_with_the_signverse_pipeline(tmp_path, shared_ray, reference_data):
    options = (
        "--model",
        reference_data / "standin",
        "--provider",
        "cpu",
        "--workers",
        2,
        "--detector-channels=rgb",
    )
    rayjobs("extract", reference_data / "real", "--out", tmp_path, *options, env=shared_ray.env, check=True)
    assert_agrees_with_signverse(tmp_path, reference_data)


@pytest.mark.parametrize("decoder", ["host", pytest.param("nvdec", marks=pytest.mark.thorough)])
@pytest.mark.slow
def test_the_gpus_path_agrees_with_the_signverse_pipeline(tmp_path, reference_data, decoder):
    options = ("--model", reference_data / "standin", "--provider", "cuda", "--decoder", decoder, "--local")
    options += ("--detector-channels=rgb",)
    variables = ON_A_SIMULATED_GPU | {"RAYJOBS_CACHE": tmp_path / "cache"}
    done = rayjobs("extract", reference_data / "real", "--out", tmp_path / "out", *options, env=variables)
    assert done.returncode == 0 and "on 1 GPU" in done.stdout, done.stdout + done.stderr
    assert "; using" not in done.stderr and "NVDEC" not in done.stderr
    assert_agrees_with_signverse(tmp_path / "out", reference_data)


def test_what_every_actor_notes_is_said_once(tmp_path, extract):
    manifest = make_corpus(tmp_path, a=9, b=9, c=9)
    variables = ON_A_SIMULATED_GPU | {"RAYJOBS_CACHE": tmp_path / "cache"}
    done = extract(
        manifest, tmp_path / "out", "--provider", "cuda", "--decoder", "nvdec", "--workers", 2, env=variables
    )
    assert done.stderr.count("note: NVDEC can't decode some video of h264 High 4:4:4 Predictive yuv444p") == 1


@pytest.mark.slow
def test_another_rayjobs_in_the_working_folder_is_not_imported(tmp_path, marker_model):
    (tmp_path / "rayjobs").mkdir()
    (tmp_path / "rayjobs/__init__.py").write_text("raise ImportError('another version')")
    options = ("--local", "--workers", 1, "--model", marker_model, *QUICK)
    assert "1 extracted" in rayjobs("extract", make_corpus(tmp_path, a=3), *options, cwd=tmp_path).stdout
