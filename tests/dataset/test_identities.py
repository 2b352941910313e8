"""Who is who in edited video, from the stored result to a training sample."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayjobs import Corpus, load
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from rayjobs.dataset.poses import frame_of_row
from tests.support.commands import rayjobs
from tests.support.edits import WEARS, store_edit
from tests.support.poses import rewrite, store


def alone(wears, length=30, scene=1, x=160, height=200):
    return [(scene, [(wears, x, 120, height)])] * length


def nobody(length, scene=1):
    return [(scene, [])] * length


def tracks_by_wears(folder, frames):
    ids = load(folder).track_id
    wears = np.array([one[0] for _, shown in frames for one in shown])
    return {name: set(ids[wears == name].tolist()) for name in set(wears.tolist())}


def test_three_people_in_five_shots_have_three_tracks(tmp_path):
    frames = [
        frame
        for wears, scene in [("red", 1), ("green", 2), ("red", 1), ("black", 3), ("green", 2)]
        for frame in alone(wears, scene=scene)
    ]
    folder = store_edit(tmp_path, frames)
    assert load(folder).cuts == [31, 61, 91, 121] and check_result(tmp_path, "edit") is None
    assert tracks_by_wears(folder, frames) == {"red": {0}, "green": {1}, "black": {2}}


@pytest.mark.parametrize(
    "frames",
    [
        alone("red") + nobody(120, scene=5) + alone("red", x=190, height=240),
        alone("red") + nobody(10, scene=5) + alone("red", x=40, height=90),
        [frame for scene in range(1, 6) for frame in alone("red", scene=scene, x=280, height=70)],
        alone("red") + alone("white", 3) + alone("red"),
        alone("red") + nobody(48) + alone("red"),
        alone("red") + nobody(100) + alone("red", x=200),
    ],
    ids=["title card", "framed anew", "interpreter over a programme", "flash", "hidden", "hidden for long"],
)
def test_one_person_keeps_one_track(tmp_path, frames):
    assert set(load(store_edit(tmp_path, frames)).track_id) == {0}


def test_two_people_in_black_in_two_scenes_are_not_taken_for_one(tmp_path):
    poses = load(store_edit(tmp_path, alone("black") + alone("black", scene=2, x=200)))
    assert poses.track_id.tolist() == [0] * 30 + [1] * 30


@pytest.mark.parametrize("pause", [0, 6, 200])
def test_people_who_take_turns_in_one_place_are_two_also_in_a_corpus(tmp_path, pause):
    frames = alone("red", 40) + nobody(pause) + alone("green") + nobody(pause) + alone("red", 40)
    ids = tracks_by_wears(store_edit(tmp_path, frames), frames)
    assert ids["red"].isdisjoint(ids["green"])
    is_there = Corpus(tmp_path)[0]["pose"].any(axis=(1, 2))
    assert is_there.tolist() == [bool(shown) and shown[0][0] == "red" for _, shown in frames]


def test_two_people_who_meet_and_turn_back_keep_their_tracks(tmp_path):
    """By their motion alone, they would pass each other."""
    apart = np.abs(np.arange(-120, 121, 4.0))
    frames = [(1, [("red", 160 - x, 120, 100), ("green", 160 + x, 120, 100)][: 1 + (x > 12)]) for x in apart]
    ids = load(store_edit(tmp_path, frames)).track_id
    assert ids[:20].tolist() == ids[-20:].tolist() == [0, 1] * 10


def test_a_walker_keeps_the_boxes_that_hold_only_a_part_of_them(tmp_path):
    frames = [(1, [("red", 60 + 3 * step, 120, 35 if 30 <= step < 38 else 100)]) for step in range(68)]
    assert set(load(store_edit(tmp_path, frames)).track_id) == {0}


@pytest.mark.parametrize(("in_front", "x"), [("red", 163), ("green", 157)])
def test_a_box_that_two_people_share_goes_to_the_one_whom_it_shows(tmp_path, in_front, x):
    """Though it is a little nearer to the other."""
    both = [(1, [("red", 150, 120, 100), ("green", 170, 120, 100)])] * 30
    frames = both + alone(in_front, 4, x=x, height=100) + both
    assert tracks_by_wears(store_edit(tmp_path, frames), frames) == {"red": {0}, "green": {1}}


def test_nobody_gets_two_boxes_of_a_frame_in_a_throng(tmp_path):
    random = np.random.default_rng(0)
    pair = [(1, [("red", 130, 120, 100), ("green", 190, 120, 100)])] * 16
    throng = [
        (1, [(random.choice(list(WEARS)), random.uniform(110, 210), 120, 100) for _ in range(3)])
        for _ in range(12)
    ]
    poses = load(store_edit(tmp_path, (pair + throng) * 3 + pair))
    assert len({*zip(frame_of_row(poses), poses.track_id, strict=True)}) == len(poses.track_id)


def test_a_glimpse_of_another_person_off_the_course_does_not_fill_a_gap(tmp_path):
    red = alone("red", x=100, height=100)
    frames = red + alone("green", 4, x=240, height=100) + red
    assert tracks_by_wears(store_edit(tmp_path, frames), frames) == {"red": {0}, "green": {1}}


def test_somebody_who_stands_in_for_half_a_second_is_another(tmp_path):
    frames = alone("red") + nobody(6) + alone("green", 13) + nobody(6) + alone("red")
    assert tracks_by_wears(store_edit(tmp_path, frames), frames) == {"red": {0}, "green": {1}}


def test_a_course_does_not_reach_back_into_the_person_before(tmp_path):
    """Black is glimpsed just before green appears in that place, as in a dissolve."""
    frames = alone("red") + alone("green", 20)
    frames[26:30] = [(1, [("red", 160, 120, 200), ("black", 170, 120, 200)])] * 4
    ids = tracks_by_wears(store_edit(tmp_path, frames), frames)
    assert ids["green"].isdisjoint(ids["black"] | ids["red"])


@pytest.mark.parametrize(("left_at", "back_at"), [(30, 30), (100, 220)], ids=["at the side", "elsewhere"])
def test_somebody_alike_who_comes_much_later_may_be_another(tmp_path, left_at, back_at):
    frames = alone("red", 12, x=left_at, height=100) + nobody(70) + alone("red", 12, x=back_at, height=100)
    assert load(store_edit(tmp_path, frames)).track_id.tolist() == [0] * 12 + [1] * 12


@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1))
def test_no_frame_has_a_track_twice_and_segments_change_nothing(tmp_path_factory, seed):
    random, frames = np.random.default_rng(seed), []
    for _ in range(6):
        shown = [(random.choice(list(WEARS)), *random.uniform(90, 160, 3)) for _ in range(random.integers(4))]
        frames += [(int(random.integers(1, 3)), shown)] * random.integers(1, 14)
    poses, whole = (load(store_edit(tmp_path_factory.mktemp("d"), frames, length=n)) for n in (5, 999))
    assert (poses.cuts, poses.track_id.tolist()) == (whole.cuts, whole.track_id.tolist())
    assert len({*zip(frame_of_row(poses), poses.track_id, strict=True)}) == len(poses.track_id)
    assert list(dict.fromkeys(poses.track_id.tolist())) == list(range(len(poses.tracks)))


@pytest.mark.parametrize("form", ["native", "signverse", "exported native", "parquet"])
def test_nothing_is_filled_or_smoothed_across_a_cut(tmp_path, form):
    """One person stays in view while the scene cuts twice, and is missed at the second cut."""
    frames = alone("red", x=160) + alone("red", 28, 2, x=170) + nobody(2, 2) + alone("red", scene=3, x=160)
    dataset = tmp_path / "dataset"
    store_edit(dataset, frames, Format.SIGNVERSE if form == "signverse" else Format.NATIVE)
    if form in ("exported native", "parquet"):
        rayjobs("export", dataset, "--to", form.split()[-1], "--out", dataset := tmp_path / "out", check=True)
    (tmp_path / "clips.csv").write_text("video,start,end\nedit,1,3\n")

    sample = Corpus(dataset, fill_gaps=5, smooth=5)[0]
    clip = Corpus(dataset, clips=tmp_path / "clips.csv", fill_gaps=5, smooth=5)[0]

    assert (sample["cuts"], clip["cuts"]) == ([30, 60], [6, 36])
    noses = [160] * 30 + [170] * 28 + [0] * 2 + [160] * 30
    np.testing.assert_allclose(sample["pose"][:, 0, 0], noses, atol=1e-3)
    np.testing.assert_allclose(clip["pose"][:, 0, 0], noses[24:72], atol=1e-3)


@pytest.mark.parametrize("form", ["native", "signverse", "exported"])
def test_no_clip_has_a_frame_of_a_dissolve(tmp_path, form):
    dissolve = [alone("red" if step < 6 else "green", 1, 1 + step / 12)[0] for step in range(1, 12)]
    dataset = tmp_path / "dataset"
    frames = alone("red", 49) + dissolve + alone("green", 60, scene=2)
    store_edit(dataset, frames, Format.SIGNVERSE if form == "signverse" else Format.NATIVE)
    if form == "exported":
        rayjobs("export", dataset, "--to=native", "--out", dataset := tmp_path / "out", check=True)
    cues = "00:00.000 --> 00:02.100\nbefore\n\n00:02.100 --> 00:02.400\nwithin\n"
    (tmp_path / "edit.vtt").write_text("WEBVTT\n\n" + cues)

    def clips(*options):
        done = rayjobs("clips", dataset, "--min-seconds=0", *options, check=True)
        return [(row["start"], row["end"]) for row in csv.DictReader(done.stdout.splitlines())]

    assert clips() == [("0.000", "2.000"), ("2.541", "5.000")]
    assert clips("--captions", tmp_path) == [("0.000", "2.000")]


def test_an_export_keeps_the_signatures(tmp_path):
    folder = store_edit(tmp_path / "dataset", alone("red", 5))
    rayjobs("export", folder.parent, "--to", "native", "--out", tmp_path / "out", check=True)
    assert load(tmp_path / "out/edit").signatures.tolist() == load(folder).signatures.tolist()


def test_a_result_without_looks_has_no_cuts(tmp_path):
    poses = load(store(tmp_path, "plain"))
    assert (poses.cuts, poses.signatures) == ([], None)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"cuts": lambda cuts: cuts[::-1]}, "not frame numbers in rising order"),
        ({"cuts": lambda cuts: cuts / 2}, "'cuts' is not a list of int32"),
        ({"signatures": lambda looks: looks[1:]}, "'signatures' is"),
    ],
)
def test_damaged_cuts_and_signatures_are_named(tmp_path, change, cause):
    rewrite(store_edit(tmp_path, alone("red") + alone("red", scene=2) + alone("red", scene=3)), **change)
    assert cause in check_result(tmp_path, "edit")
