import json
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
from pose_format import Pose
from pose_format.pose_visualizer import PoseVisualizer

from rayjobs.dataset import layout, settings
from rayjobs.dataset.loading import check_result, load
from rayjobs.errors import RayjobsError
from rayjobs.export import formats
from rayjobs.export.formats import openpose
from rayjobs.export.videos import Export, ExportSummary
from rayjobs.people import People
from rayjobs.storage.records import write_record
from rayjobs.storage.writing import temporary_name
from tests.support.commands import rayjobs
from tests.support.markers import walking_frames
from tests.support.poses import (
    HEIGHT,
    OPENPOSE_ORDER,
    WIDTH,
    contents,
    hands_are_on_wrists,
    people_at,
    rewrite,
    store,
    store_old,
    three_people,
)
from tests.support.videos import make_video


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def export(dataset, target, *options, status=0):
    done = rayjobs("export", dataset, "--to", target, *options)
    assert done.returncode == status, done.stderr
    return done


def read_pose(path):
    return Pose.read(path.read_bytes())


def test_the_pose_library_reads_and_draws_our_files(dataset, tmp_path):
    poses = load(store(dataset, "a.clip", fps=29.97, stride=2))
    store(dataset, "empty", [People.nobody()] * 2)
    store(dataset, "one by one", [people_at((40 + 240 * (k % 2), 120, 40)) for k in range(4)], fps=60)
    store(dataset, "in turn", [people_at((40, 120, 40)), people_at((280, 120, 40))])
    out = tmp_path / "dataset-pose"
    assert export(dataset, "pose").stdout == f"{out}\n"

    pose = read_pose(out / "a.clip.pose")
    sizes = {component.name: len(component.points) for component in pose.header.components}
    assert sizes == {"BODY": 23, "FACE": 68, "LEFT_HAND": 21, "RIGHT_HAND": 21}
    assert pose.body.fps == pytest.approx(29.97 / 2)
    stored = np.concatenate([pose.body.data.data, pose.body.confidence[..., None]], axis=-1)
    assert np.array_equal(stored, np.stack([poses.track(track) for track in (1, 2, 0)], axis=1))
    pictures = list(PoseVisualizer(pose).draw(background_color=(0, 0, 0)))
    assert [picture.any() for picture in pictures] == [True, True, False, True, True, True]
    assert pictures[0].shape == (HEIGHT, WIDTH, 3)

    assert len(list(PoseVisualizer(read_pose(out / "empty.pose")).draw())) == 2
    assert read_pose(out / "one by one.pose").body.data.shape == (4, 2, 133, 2)
    assert read_pose(out / "in turn.pose").body.data.shape == (2, 1, 133, 2)


def test_openpose_json_as_controlnet_reads_it(dataset, tmp_path):
    frames = three_people()
    frames[1].scores[2, 5] = 0.2
    store(dataset, "clip", frames, stride=2)
    export(dataset, "openpose", "--out", tmp_path / "new" / "json")
    paths = sorted((tmp_path / "new" / "json" / "clip").iterdir())
    assert [path.name for path in paths] == [f"{k:08d}_keypoints.json" for k in range(1, 12, 2)]
    documents = [json.loads(path.read_text()) for path in paths]
    assert [len(document["people"]) for document in documents] == [3, 3, 0, 3, 3, 3]
    assert (documents[2]["canvas_width"], documents[2]["canvas_height"]) == (WIDTH, HEIGHT)

    truth = np.c_[frames[1].keypoints[2], np.ones(133)]
    truth[5] = 0
    expected = {
        "pose": [[0, 0, 0] if point is None else truth[point] for point in OPENPOSE_ORDER],
        "face": truth[np.r_[23:91, 2, 1]],
        "hand_left": truth[91:112],
        "hand_right": truth[112:],
    }
    for name, points in expected.items():
        values = documents[1]["people"][2][f"{name}_keypoints_2d"]
        assert values == pytest.approx(np.ravel(points), abs=1e-3)
    assert documents[0]["people"][0]["pose_keypoints_2d"][3:6] == pytest.approx([50, 96, 1])


def test_migrating_mends_hands_once_and_leaves_the_corpus_alone(dataset, tmp_path):
    store_old(dataset, "single")
    store_old(dataset, "per frame", per_frame=True)
    before = contents(dataset)
    native, back = tmp_path / "dataset-native", tmp_path / "dataset-native-signverse"
    export(dataset, "native")
    export(native, "signverse")
    assert contents(dataset) == before
    for out, format in ((native, "native"), (back, "signverse")):
        for video_id in ("single", "per frame"):
            assert layout.format_of(layout.read_marker(out, video_id)) == format
            assert check_result(out, video_id) is None
            assert hands_are_on_wrists(load(out / video_id))
    wanted = {"format": None, "model": "dwpose", "model_hashes": {"pose": "ab"}, "fps": 24, "frame_stride": 1}
    assert settings.check(native, wanted)["format"] == "native"


def test_the_main_person_is_the_dominant_track(dataset, tmp_path):
    poses = load(store(dataset, "clip"))
    store(dataset, "empty", [People.nobody()])
    export(dataset, "native")
    export(dataset, "native", "--main-person")
    kept = load(tmp_path / "dataset-native" / "clip")
    assert [frame.track_id.tolist() for frame in kept] == [[1], [1], [], [1], [1], [1]]
    assert np.array_equal(kept.track(), poses.track(1))


def test_a_bad_video_fails_alone_and_a_second_run_does_what_is_left(dataset, tmp_path):
    for video_id in ("bad", "deleted", "kept", "redone"):
        os.utime(store(dataset, video_id) / "npz" / ".complete", (1, 1))
    rewrite(dataset / "bad", scores=None)
    done = export(dataset, "openpose", status=1)
    assert "bad: not exported: poses.npz: has no array 'scores'\n3 videos exported, 1 failed" in done.stderr
    out = tmp_path / "dataset-openpose"
    shutil.rmtree(out / "deleted")
    store(dataset, "bad")
    store(dataset, "redone", three_people(2))
    assert export(dataset, "openpose").stderr.endswith("3 videos exported, 1 already there\n")
    counts = {folder.name: len(list(folder.iterdir())) for folder in out.glob("[!.]*")}
    assert counts == {"bad": 6, "deleted": 6, "kept": 6, "redone": 2}


def test_no_result_is_overwritten(dataset, tmp_path):
    store_old(dataset, "clip")
    store(tmp_path / "other", "clip")
    (tmp_path / "link").symlink_to(dataset)
    before = contents(tmp_path)
    assert "not the dataset itself" in export(dataset, "native", "--out", tmp_path / "link", status=2).stderr
    assert "already holds" in export(dataset, "native", "--out", tmp_path / "other", status=2).stderr
    assert contents(tmp_path) == before


def test_on_ray_a_fault_of_the_output_keeps_its_cause(dataset, tmp_path, shared_ray):
    store(dataset, "clip")
    job = Export(dataset, tmp_path / "out", "pose", "dominant")
    (job.out / "clip.pose").mkdir(parents=True)
    with pytest.raises(RayjobsError, match=r"clip\.pose: Is a directory"):
        list(job.run(["clip"], ExportSummary(), on_ray=True))
    (job.out / "clip.pose").rmdir()
    temporary_name(job.out / "clip.pose").touch()  # as a killed task leaves it
    assert list(job.run(["clip"], ExportSummary(), on_ray=True)) == []
    assert read_pose(job.out / "clip.pose").body.data.shape == (6, 1, 133, 2)
    assert sorted(contents(job.out)) == [".rayjobs-export", "clip.pose"]


@pytest.mark.parametrize("target", formats.names())
def test_a_second_dataset_is_refused_the_same_folder(tmp_path, target):
    source = make_video(tmp_path / "clip.mp4", walking_frames(6))
    first, second = (
        store(tmp_path / name, "clip", three_people(n), source=source).parent
        for name, n in (("a", 6), ("b", 2))
    )
    export(first, target, "--out", tmp_path / "out")
    before = contents(tmp_path / "out")
    assert f"holds an export of {first}" in export(second, target, "--out", tmp_path / "out", status=2).stderr
    assert contents(tmp_path / "out") == before


def test_an_interrupted_openpose_export_shows_no_part_of_a_video(dataset, tmp_path, monkeypatch):
    store(dataset, "clip")
    job = Export(dataset, tmp_path / "out", "openpose")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(openpose, "_people", Mock(side_effect=[[], [], KeyboardInterrupt]))
        list(job.run(["clip"], ExportSummary(), on_ray=False))
    assert not (job.out / "clip").exists()
    export(dataset, "openpose", "--out", job.out)
    assert sorted(path.name for path in job.out.iterdir()) == [
        ".rayjobs-export",
        ".rayjobs-export-claims",
        "clip",
    ]
    assert len(list((job.out / "clip").iterdir())) == 6


@pytest.mark.parametrize(
    "command",
    [
        *(f"report dataset --out {path}" for path in ("dataset/clip/npz/poses.npz", "link", "source.mp4")),
        *(f"report dataset --out dataset/{path}" for path in ("clip/npz/.complete", ".rayjobs/recipe.json")),
        *(f"render dataset/clip --black --out {path}" for path in ("source.mp4", "dataset/.rayjobs/a.mp4")),
        *(f"export dataset --to pose --out dataset/{path}" for path in ("clip/npz", ".rayjobs/journal")),
        *(f"extract source.mp4 --local --out dataset/{path}" for path in ("clip/npz", ".rayjobs")),
    ],
)
def test_no_out_overwrites_a_result_a_source_or_state(dataset, tmp_path, command):
    (tmp_path / "link").symlink_to(store(dataset, "clip") / "npz/poses.npz")
    (tmp_path / "source.mp4").write_bytes(b"a video")
    write_record(dataset / ".rayjobs/recipe.json", {"format": "native"})
    before = contents(tmp_path)
    done = rayjobs(*command.split(), cwd=tmp_path)
    assert (done.returncode, "--out" in done.stderr, contents(tmp_path)) == (2, True, before)
