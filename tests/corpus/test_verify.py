import os
import shutil

import numpy as np
import pytest

from rayjobs.corpus import verify
from rayjobs.corpus.datasets import LARGE_VIDEOS
from rayjobs.dataset import layout
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result, load
from rayjobs.engine.state.failures import Status
from rayjobs.engine.state.status import read_state
from tests.support.commands import rayjobs
from tests.support.markers import walking_frames
from tests.support.poses import contents, rewrite, store, store_old, three_people
from tests.support.videos import make_video


def edit(name, change):
    def apply(folder):
        path = folder / "npz" / name
        path.write_bytes(change(path.read_bytes()))

    return apply


def remove(name):
    return lambda folder: (folder / "npz" / name).unlink()


def arrays(**changes):
    return lambda folder: rewrite(folder, **changes)


def payload(name, change):
    def apply(payloads):
        payloads[1][name] = change(payloads[1][name])
        return payloads

    return arrays(frame_payloads=apply)


def store_per_frame(dataset, video_id):
    return store_old(dataset, video_id, per_frame=True)


ANY_FORM = [
    (edit("poses.npz", lambda data: data[: len(data) // 2]), "damaged"),
    (edit("poses.npz", lambda data: b""), "damaged"),
    (edit("poses.npz", lambda data: data[:9000] + bytes(64) + data[9064:]), "Bad CRC"),
    (remove("poses.npz"), "poses.npz: no such file"),
    (edit(".complete", lambda data: b""), ".complete: has no 'video_id'"),
    (
        edit(".complete", lambda data: data.replace(b"frames=6", b"frames=7")),
        "says frames=7, but the poses say 6",
    ),
    (edit(".complete", lambda data: data.replace(b"fps=24", b"fps=25")), "says fps=25"),
    (edit(".complete", lambda data: data.replace(b"=clip", b"=other")), "says video_id=other"),
]
FAULTS = [
    *((make, *fault) for make in (store, store_old) for fault in ANY_FORM),
    (store, arrays(keypoints=lambda points: points * np.nan), "'keypoints' has values that are not finite"),
    (store, arrays(boxes=lambda boxes: boxes * np.inf), "'boxes' has values that are not finite"),
    (store, arrays(scores=lambda scores: scores[1:]), "'scores' is (14, 133)"),
    (store, arrays(keypoints=lambda points: points[:, :17]), "'keypoints' is (15, 17, 2)"),
    (store, arrays(person_offsets=lambda offsets: offsets[::-1]), "does not rise"),
    (store, arrays(frame_index=lambda index: index[1:]), "'person_offsets' should be 6 values"),
    (store, arrays(frame_index=lambda index: index + 1), "not numbered from 1"),
    (store, arrays(track_id=np.zeros_like), "share a track"),
    (store, arrays(track_id=None), "has no array 'track_id'"),
    (store, arrays(meta=lambda _: "{"), "not JSON"),
    (store, arrays(meta=lambda _: "[]"), "cannot be read"),
    (store, arrays(meta=lambda meta: str(meta).replace('frames": 6', 'frames": 9')), "holds 6 frames, not 9"),
    (store_old, arrays(total_frames=lambda _: np.int32(9)), "holds 6 frames, not 9"),
    (store_old, arrays(frame_payloads=lambda payloads: payloads[1:]), "each of the 5 frames"),
    (store_old, arrays(frame_indices=lambda indices: indices[1:]), "does not number"),
    (store_old, payload("person_001_face_keypoints", lambda points: points[1:]), "not of shape (68, 2)"),
    (store_old, payload("person_001_face_keypoints", lambda points: points * np.nan), "not finite"),
    (store_old, payload("person_000_body_scores", lambda scores: scores * np.nan), "not finite"),
    (store_old, payload("num_persons", lambda count: count - 1), "not the number of its people"),
    (store_old, payload("num_persons", lambda count: count + 1), "has no 'person_003"),
    (store_per_frame, remove("00000004.npz"), "holds 5 frames, not 6"),
    (store_per_frame, remove("00000006.npz"), "holds 5 frames, not 6"),
    (store_per_frame, remove("00000001.npz"), "00000001.npz: no such file"),
    (store_per_frame, edit("00000005.npz", lambda data: data[:99]), "00000005.npz: damaged"),
    (store_per_frame, edit("00000005.npz", lambda data: data.replace(b"ns.npy", b"ns.npx")), "'num_persons'"),
]


@pytest.mark.parametrize(("make", "spoil", "cause"), FAULTS, ids=[cause for _, _, cause in FAULTS])
def test_each_fault_is_found(tmp_path, make, spoil, cause):
    folder = make(tmp_path, "clip")
    assert check_result(tmp_path, "clip") is None
    spoil(folder)
    assert cause in check_result(tmp_path, "clip")


def test_bad_results_are_named_and_repair_loses_nothing(tmp_path):
    for format in Format:
        store(tmp_path, format, format=format)
    assert rayjobs("verify", tmp_path).stdout == "3 videos checked: 3 ok, 0 bad\n"
    rewrite(store(tmp_path, "odd\udcff\x1b"), scores=lambda scores: scores * np.nan)
    remove("00000004.npz")(store_per_frame(tmp_path, "gappy"))
    rewrite(store(tmp_path, "later"), format_version=lambda _: 3)
    before = contents(tmp_path)

    done = rayjobs("verify", tmp_path)
    assert done.returncode == 1
    names = [line.partition(":")[0] for line in done.stdout.splitlines()]
    assert names == ["gappy", "later", r"odd\udcff\x1b", "6 videos checked"]
    assert contents(tmp_path) == before

    done = rayjobs("verify", tmp_path, "--repair")
    assert done.returncode == 1 and done.stderr.endswith("2 videos marked for the next extraction.\n")
    pending = {name for name, status in read_state(tmp_path).statuses.items() if status is Status.PENDING}
    assert pending == {"gappy", "odd\udcff\x1b"}
    assert set(before.values()) <= set(contents(tmp_path).values())
    assert len(load(tmp_path / "gappy")) == 5
    assert "2 videos not checked, awaiting extraction: gappy" in rayjobs("verify", tmp_path).stderr

    assert sorted(contents(store(tmp_path, "gappy"))) == ["npz/.complete", "npz/poses.npz"]


def test_repair_spares_a_result_that_was_redone_meanwhile(tmp_path):
    remove("poses.npz")(store_old(tmp_path, "clip"))
    os.utime(tmp_path / "clip" / "npz" / ".complete", (1, 1))
    findings = list(verify.verify(tmp_path, ["clip"], on_ray=False))
    store(tmp_path, "clip")
    assert (len(findings), verify.repair(tmp_path, findings)) == (1, 0)
    assert layout.is_complete(tmp_path, "clip")


@pytest.mark.parametrize(
    "command", [["verify"], ["report"], ["export", "--to", "native"]], ids=lambda c: c[0]
)
def test_what_is_no_dataset_is_refused(tmp_path, command):
    store(tmp_path / "dataset", "clip")
    for name, cause in {"nowhere": "no such", "": "holds no results", "dataset/clip": "one video's"}.items():
        done = rayjobs(*command, tmp_path / name)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


@pytest.mark.slow
def test_a_large_dataset_goes_to_ray(tmp_path, shared_ray):
    dataset = tmp_path / "dataset"
    model = store_old(dataset, "v0", three_people(1))
    for number in range(1, LARGE_VIDEOS):
        shutil.copytree(model, dataset / f"v{number}", copy_function=os.link)
    rewrite(store(dataset, "bad"), boxes=None)

    done = rayjobs("verify", "dataset", env=shared_ray.env, cwd=tmp_path)
    assert (done.returncode, "on Ray" in done.stderr) == (1, True), done.stderr
    assert done.stdout == "bad: poses.npz: has no array 'boxes'\n2,001 videos checked: 2,000 ok, 1 bad\n"
    done = rayjobs("report", dataset, env=shared_ray.env)
    assert "2,001 videos on Ray" in done.stderr
    assert "2,000 frames of poses" in (dataset / "report.html").read_text()
    assert "on Ray" not in rayjobs("report", dataset, env=shared_ray.env).stderr


def test_an_extraction_on_ray_redoes_what_was_marked(tmp_path, shared_ray, marker_model):
    dataset = tmp_path / "dataset"
    for video_id in ("bad", "good"):
        store_old(dataset, video_id)
        make_video(tmp_path / "videos" / f"{video_id}.mp4", walking_frames(4))
    edit("poses.npz", lambda data: data[:100])(dataset / "bad")
    assert rayjobs("verify", dataset, "--repair").returncode == 1
    options = "--out", dataset, "--model", marker_model, "--provider", "cpu", "--workers", 1
    done = rayjobs("extract", tmp_path / "videos", *options, env=shared_ray.env)
    assert done.returncode == 0, done.stderr
    assert rayjobs("verify", dataset).stdout == "2 videos checked: 2 ok, 0 bad\n"
    assert (len(load(dataset / "bad")), len(load(dataset / "good"))) == (4, 6)


def test_results_at_two_rates_are_found_and_the_odd_one_is_marked(tmp_path):
    for video_id, fps in (("a", 24), ("b", 24), ("odd", 30)):
        store(tmp_path, video_id, fps=fps)
    done = rayjobs("verify", tmp_path, "--repair")
    assert done.returncode == 1 and "odd: made with --fps 30 (the dataset has 24)" in done.stdout
    assert [path.parts[-3] for path in tmp_path.glob("*/npz/.rejected")] == ["odd"]
