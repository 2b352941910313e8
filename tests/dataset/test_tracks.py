from itertools import permutations
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rayjobs
from rayjobs.dataset import tracks
from rayjobs.dataset.tracks import Tracker
from tests.support.poses import people_at, segments

RATES = [(24, 1), (60, 1), (24, 3), (29.97, 2), (6, 1)]


def ids_by_name(scene, duration_s, fps=24, stride=1, length=7, seed=0):
    """The ids that each person got. `scene(t)` gives {name: place}; it is shuffled and shaken."""
    random, names, frames = np.random.default_rng(seed), [], []
    for time_s in np.arange(0, duration_s, stride / fps):
        places = scene(time_s)
        order = random.permutation(list(places)).tolist()
        names += order
        frames.append(people_at(*(places[name] + random.normal(0, 1, 3) for name in order)))
    tracker = Tracker(fps, stride)
    ids = np.concatenate([tracker.link(chunk) for chunk in segments(frames, stride=stride, length=length)])
    return {name: set(ids[np.array(names) == name].tolist()) for name in names}


def assert_one_track_each(ids):
    assert [len(own) for own in ids.values()] == [1] * len(ids), ids
    assert len(set.union(*ids.values())) == len(ids), ids


@pytest.mark.parametrize(("fps", "stride"), RATES)
@pytest.mark.parametrize("speed", [80, 250])
@pytest.mark.parametrize("seed", range(3))
def test_twins_cross_while_one_hides_the_other(fps, stride, speed, seed):
    def scene(t):
        places = {"a": (500 + speed * (t - 1.55), 200, 200), "b": (500 - speed * (t - 1.55), 200, 200)}
        return {"a": places["a"]} if abs(places["a"][0] - places["b"][0]) < 35 else places

    assert_one_track_each(ids_by_name(scene, 3, fps, stride, seed=seed))


@pytest.mark.parametrize(("fps", "stride"), RATES)
def test_twins_who_share_one_box_as_they_cross_come_out_as_themselves(fps, stride):
    def scene(t):
        apart = 100 * (t - 1.55)
        if abs(apart) < 18:
            return {"shared": (500 + apart * np.sin(40 * t), 200, 200)}
        return {"a": (500 + apart, 200, 200), "b": (500 - apart, 200, 200)}

    ids = ids_by_name(scene, 3, fps, stride)
    assert ids.pop("shared") <= {0, 1}
    assert_one_track_each(ids)


@pytest.mark.parametrize(("fps", "stride"), [*RATES, (24, 24), (1, 1)])
@pytest.mark.parametrize("speed", [0, 200])
def test_a_half_second_gap_is_bridged(fps, stride, speed):
    def scene(t):
        return {"still": (-600, 200, 200)} | ({} if 2 <= t <= 2.5 else {"walker": (speed * t, 200, 200)})

    assert_one_track_each(ids_by_name(scene, 4, fps, stride))


def test_somebody_who_stops_while_hidden_is_found_again():
    ids = ids_by_name(lambda t: {} if 1 < t < 1.5 else {"a": (500 * min(t, 1), 200, 200)}, 2)
    assert_one_track_each(ids)


def test_a_row_of_walkers_keeps_its_order_at_a_low_rate():
    assert_one_track_each(
        ids_by_name(lambda t: {n: (100 * n + 130 * t, 200, 200) for n in range(5)}, 3, fps=2)
    )


@pytest.mark.parametrize(("appears_s", "x"), [(4, 100), (1.1, 900)], ids=["much later", "far away"])
def test_a_newcomer_gets_a_new_track(appears_s, x):
    def scene(t):
        return {"first": (100, 200, 200)} if t < 1 else {"second": (x, 200, 200)} if t > appears_s else {}

    assert_one_track_each(ids_by_name(scene, 5))


def test_a_doubled_detection_does_not_take_over():
    def scene(t):
        echo = {"echo": (125, 200, 170)} if round(t * 24) == 12 else {}
        return {"a": (100, 200, 200) if t < 0.52 else (125, 200, 170)} | echo

    assert_one_track_each(ids_by_name(scene, 1))


def test_ids_do_not_depend_on_the_cuts():
    random = np.random.default_rng(1)
    crowd = [people_at(*random.uniform(50, 400, (random.integers(5), 3))) for _ in range(60)]

    def link(length):
        tracker = Tracker(24)
        return [id_ for chunk in segments(crowd, length=length) for id_ in tracker.link(chunk)]

    assert link(1) == link(7) == link(60)


@given(st.integers(1, 4), st.integers(0, 2), st.integers(0, 2**32 - 1))
def test_the_pairing_is_the_cheapest(monkeypatch, rows, spare, seed):
    monkeypatch.setattr(tracks, "_posture_costs", lambda *_: 0)
    monkeypatch.setattr(tracks, "_COST_OF_A_NEW_TRACK", 1000)
    costs = np.random.default_rng(seed).integers(0, 9, (rows, rows + spare)).astype(float)
    costs[(costs == 8) & ~np.eye(*costs.shape, dtype=bool)] = np.inf
    columns = tracks._careful_choices([Mock()] * rows, [Mock()] * (rows + spare), costs.tolist())
    best = min(costs[range(rows), choice].sum() for choice in permutations(range(rows + spare), rows))
    assert len(set(columns)) == rows
    assert costs[range(rows), columns].sum() == best


def test_three_real_people_keep_three_tracks(reference_data):
    poses = rayjobs.load(reference_data / "signverse" / "three_people")
    assert np.bincount(poses.track_id)[:3].tolist() == [40, 40, 40]
