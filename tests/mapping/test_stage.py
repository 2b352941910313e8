"""A user's stage on videos, clips and datasets."""

import json
import subprocess
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import pytest
from pyarrow import parquet, table

from rayjobs import load, read_frames
from tests.support import stages
from tests.support.commands import rayjobs, require, start_rayjobs, wait_until
from tests.support.corpora import events, make_clip
from tests.support.videos import make_numbered_video, number_of, numbered_frames

ROOT = Path(__file__).parents[2]


@pytest.fixture
def run_map(shared_ray, tmp_path):
    def run(name, manifest, *options, status=0, out="out"):
        target = name if ":" in name else f"{stages.__file__}:{name}"
        arguments = ("map", target, manifest, "--out", tmp_path / out, "--workers=1", *options)
        done = rayjobs(*arguments, env=shared_ray.env, cwd=ROOT)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


def seen(folder):
    return json.loads((folder / "seen.json").read_text())


@pytest.mark.parametrize("fps", [24, 7, 60, 0], ids=lambda fps: str(fps or "source"))
def test_segments_give_each_frame_of_a_video_or_a_clip_once(tmp_path, run_map, fps):
    video = make_numbered_video(tmp_path / "a.mp4", 90, fps=30)
    rows = "a,whole,0,inf,All,ada\na,clip,0.71,2.4,Some,bob\na,late,2.5,3.4,Ends early,cy\n"
    (tmp_path / "clips.csv").write_text(f"video,clip_id,start,end,text,Signer\n{rows}")

    run_map("InParts", tmp_path / "clips.csv", f"--set=fps={fps}", "--segment-frames=11")

    shown = [number_of(rgb) for _, rgb in read_frames(video, fps or "source")]
    times_s = [Fraction(place, fps or 30) for place in range(len(shown))]
    for name, start_s, end_s in (("whole", 0, 9), ("clip", "0.71", "2.4"), ("late", "2.5", "3.4")):
        inside = [
            one for one, at in zip(shown, times_s, strict=True) if Fraction(start_s) <= at < Fraction(end_s)
        ]
        assert seen(tmp_path / "out" / name)["frames"] == [[*pair] for pair in enumerate(inside, 1)]
    clip = seen(tmp_path / "out/clip")
    assert (clip["id"], clip["text"], clip["row"]["Signer"], clip["path"]) == (
        "clip",
        "Some",
        "bob",
        str(video),
    )
    starts, ends = zip(*clip["spans"], strict=True)
    assert (len(starts), starts[0], ends[-1], starts[1:]) == (4, 0.71, 2.4, ends[:-1])
    assert not list(tmp_path.glob("out/.rayjobs/work/*"))


def test_without_merge_a_stage_gets_whole_clips_and_bad_ones_fail_alone(tmp_path, run_map):
    make_numbered_video(tmp_path / "a.mp4", 48)
    rows = {"video": ["a"] * 3, "start": [0.5, 1, 9], "end": [1.5, 5, 10], "tags": [[1, 2], [], []]}
    parquet.write_table(table(rows), tmp_path / "clips.parquet")

    done = run_map("Whole", tmp_path / "clips.parquet", "--segment-frames=5", status=1)

    clip = seen(tmp_path / "out/a_0.5-1.5")
    assert (clip["spans"], clip["row"]["tags"]) == ([[0.5, 1.5]], [1, 2])
    assert clip["frames"] == [[number, number + 11] for number in range(1, 25)]
    assert "2 failed: the clip runs past the end" in done.stdout


def test_a_killed_stage_resumes_without_repeating_a_finished_segment(tmp_path, shared_ray):
    video = make_numbered_video(tmp_path / "a.mp4", 50)
    options = (f"--set=log={tmp_path}", "--set=stop_at=31", "--segment-frames=10")
    (tmp_path / "gate").touch()
    (calls := tmp_path / "calls").touch()
    arguments = (
        "map",
        f"{stages.__file__}:InParts",
        video,
        "--out",
        tmp_path / "out",
        "--workers=1",
        *options,
    )
    with start_rayjobs(*arguments, env=shared_ray.env, cwd=ROOT, stderr=subprocess.DEVNULL) as driver:
        wait_until(lambda: "31" in calls.read_text(), "the fourth segment")
        driver.kill()

    with start_rayjobs(*arguments, env=shared_ray.env, cwd=ROOT) as driver:
        try:  # With the gate open, the killed driver's actor might still finish its segment.
            wait_until(lambda: len(calls.read_text().split()) > 4, "the second run's first segment")
        finally:
            (tmp_path / "gate").unlink()

    assert driver.returncode == 0
    assert calls.read_text().split() == ["1", "11", "21", "31", "31", "41"]
    assert seen(tmp_path / "out/a")["frames"] == [[number, number - 1] for number in range(1, 51)]


def test_one_video_spreads_over_the_actors(tmp_path, shared_ray):
    video = make_numbered_video(tmp_path / "a.mp4", 50)
    options = (f"--set=log={tmp_path}", "--set=stop_at=1", "--segment-frames=10", "--workers=2")
    (tmp_path / "gate").touch()
    (calls := tmp_path / "calls").touch()
    arguments = ("map", f"{stages.__file__}:InParts", video, "--out", tmp_path / "out", *options)
    with start_rayjobs(*arguments, env=shared_ray.env, cwd=ROOT) as driver:
        try:
            wait_until(lambda: "41" in calls.read_text(), "another actor to pass the one that waits")
        finally:
            (tmp_path / "gate").unlink()

    assert driver.returncode == 0 and len(seen(tmp_path / "out/a")["frames"]) == 50
    assert sum(event["frames"] for event in events(tmp_path / "out", "segment")) == 50


def test_a_merge_that_dies_after_moving_files_loses_none(tmp_path, run_map):
    video = make_numbered_video(tmp_path / "a.mp4", 20)

    run_map("Mover", video, f"--set=log={tmp_path}", "--segment-frames=10")

    assert sorted(int(path.name) for path in tmp_path.glob("out/a/*")) == [*range(1, 21)]


def test_a_stage_gets_a_datasets_poses_with_their_frames_or_without(tmp_path, run_map, extract):
    video, dataset = make_clip(tmp_path / "a.mp4", 48), tmp_path / "dataset"
    (tmp_path / "clips.csv").write_text("video,clip_id,start,end\na,whole,0,inf\na,clip,0.3,1.7\n")
    extract(tmp_path / "clips.csv", dataset, "--fps=10")

    run_map("Wrists", dataset, "--set=with_frames=1", "--segment-frames=7")
    make_clip(video, 30)
    changed = run_map("Wrists", dataset, "--set=with_frames=1", out="changed", status=1)
    video.unlink()
    run_map("Wrists", dataset, "--segment-frames=5", out="without")

    assert "the video has changed since its poses were extracted" in changed.stdout
    for path in (tmp_path / out / name for out in ("out", "without") for name in ("whole", "clip")):
        found, poses = np.load(path / "all.npz"), load(dataset / path.name)
        assert np.array_equal(found["numbers"], poses.frame_index)
        assert np.array_equal(found["keypoints"], poses.keypoints[:, 9])


def write_video_with_a_beep(path, beep_s):
    """Three seconds, of which 0.2 s from `beep_s` are loud."""
    times_s = np.arange(3 * 44_100) / 44_100
    tone = np.sin(2 * np.pi * 440 * times_s) * ((beep_s <= times_s) & (times_s < beep_s + 0.2))
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 30, {"crf": "1"}, width=160, height=96)
        audio = container.add_stream("aac", 44_100, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.float32([tone]), "fltp", "mono")
        sound.sample_rate, sound.pts = 44_100, 0
        container.mux([*audio.encode(sound), *audio.encode()])
        for image in numbered_frames(90):
            container.mux(video.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        container.mux(video.encode())


def test_a_class_that_wants_a_file_gets_just_the_clip_with_its_sound(tmp_path, run_map):
    write_video_with_a_beep(tmp_path / "a.mp4", beep_s=2)
    make_numbered_video(tmp_path / "silent.mp4", 24)
    (tmp_path / "clips.csv").write_text("video,start,end\na,1.5,2.5\na,0,inf\nsilent,0.5,1\n")

    run_map("Listener", tmp_path / "clips.csv")

    clip = seen(tmp_path / "out/a_1.5-2.5")
    assert clip["frames"] == [*range(45, 75)] and seen(tmp_path / "out/a")["name"] == "a.mp4"
    assert (min(clip["loud_s"]), max(clip["loud_s"])) == pytest.approx((0.5, 0.7), abs=0.04)
    assert seen(tmp_path / "out/silent_0.5-1")["frames"] == [*range(12, 24)]


def test_another_row_or_other_times_under_a_complete_id_are_refused(tmp_path, run_map):
    make_numbered_video(tmp_path / "a.mp4", 24)
    manifest = tmp_path / "clips.csv"

    def run(row, *options, status=0):
        manifest.write_text(f"video,clip_id,start,end,signer\na,one,{row}\n")
        return run_map("Whole", manifest, *options, status=status).stdout

    run("0,0.5,ada")
    assert "holds seconds 0-0.5, not seconds 0.5-1" in run("0.5,1,ada", "--keep-results", status=1)
    assert "another text or row" in run("0,0.5,bob", status=1)
    run("0,0.5,bob", "--keep-results")
    assert "1 already complete" in run("0,0.5,bob")
    run("0,0.5,cy", "--force")
    assert seen(tmp_path / "out/one")["row"]["signer"] == "cy"


def test_the_example_embeds_real_clips_with_real_weights(tmp_path, run_map, samples):
    require(find_spec("transformers") and find_spec("torch"), "transformers is not installed")
    first, second = list(samples.values())[:2]
    (tmp_path / "clips.csv").write_text(f"path,clip_id,start,end\n{first},first,0,1\n{second},second,0,1\n")
    example = (f"{ROOT}/examples/frame_embeddings.py:FrameEmbeddings", tmp_path / "clips.csv", "--set=fps=4")

    run_map(*example, "--segment-frames=4")

    saved = [np.load(tmp_path / "out" / name / "embeddings.npz") for name in ("first", "second")]
    assert [one["numbers"].tolist() for one in saved] == [[1, 2, 3, 4]] * 2
    vectors = np.concatenate([one["embeddings"] for one in saved])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    likeness = vectors @ vectors.T
    assert vectors.shape == (8, 384)
    assert min(likeness[:4, :4].min(), likeness[4:, 4:].min()) > likeness[:4, 4:].max()
