import numpy as np
import pytest

from rayjobs import Corpus
from rayjobs.corpus.samples import shard_file
from rayjobs.dataset.formats import native, signverse
from rayjobs.dataset.layout import Format
from rayjobs.people import People
from tests.support.poses import people_at, store, store_old

SPEED = 48  # pixels a second


def walk(times):
    return [people_at((100 + SPEED * time, 120, 100)) for time in times]


def steady(count):
    return walk(np.arange(count) / 24)


def noses(sample):
    """As the times at which the walker was there."""
    return (sample["pose"][:, 0, 0] - 100) / SPEED


@pytest.fixture
def table(tmp_path):
    (tmp_path / "clips.csv").write_text("video,start,end,text\nwalk,0.3,1.4,Hello\nwalk,0,0.5,Well\n")
    return tmp_path / "clips.csv"


@pytest.mark.parametrize(("fps", "count"), [(10, 20), (25, 50), (30000 / 1001, 60), (60, 120), (0.1, 1)])
def test_another_rate_shows_where_the_person_was_at_its_times(store_linked, fps, count):
    (sample,) = Corpus(store_linked("walk", steady(48)), fps=fps)
    assert (sample["fps"], sample["pose"].dtype) == (fps, np.float32)
    np.testing.assert_allclose(sample["times"], np.arange(count) / fps)
    np.testing.assert_allclose(noses(sample), sample["times"].clip(max=47 / 24), atol=0.0011)


def test_a_whole_share_of_the_rate_takes_frames_as_they_are_though_times_were_rounded(store_linked):
    dataset = store_linked("walk", steady(47), times=(np.arange(47) / 24).round(3))
    for step in (1, 2):
        (sample,) = Corpus(dataset, fps=24 / step)
        np.testing.assert_array_equal(sample["pose"], Corpus(dataset)[0]["pose"][::step])


def test_nothing_is_interpolated_across_a_cut_or_a_gap(store_linked):
    frames = steady(12)
    frames[2] = People.nobody()
    frames[9].scores[0, 0] = 0.2
    dataset = store_linked("walk", frames, cuts=[5, 6])
    own = Corpus(dataset)[0]["pose"]
    (sample,) = Corpus(dataset, fps=48)
    assert sample["cuts"] == [10, 12]
    np.testing.assert_array_equal(sample["pose"][::2], own)
    is_held = (sample["pose"][1::2, 0] == own[:, 0]).all(axis=1)
    assert np.flatnonzero(is_held).tolist() == [1, 2, 4, 5, 8, 9, 11]
    assert Corpus(dataset, fps=6)[0]["cuts"] == [2]  # The shot between the two cuts has no frame left.

    (filled,) = Corpus(dataset, fps=48, fill_gaps=1)
    np.testing.assert_allclose(noses(filled)[2:7], filled["times"][2:7], atol=1e-5)
    assert (filled["pose"][2:7, 0, 2] > 0).tolist() == [True, False, False, False, True]


def test_a_variable_rate_becomes_steady_and_a_pause_is_held(store_linked):
    times = np.array([0, 0.03, 0.1, 0.14, 0.4, 0.45])
    (sample,) = Corpus(store_linked("walk", walk(times), times=times), fps=20)
    np.testing.assert_allclose(noses(sample), [0, 0.05, 0.1, *[0.14] * 5, 0.4, 0.45], atol=1e-5)


@pytest.mark.parametrize("fps", [None, 25, 20])
@pytest.mark.parametrize("is_parquet", [False, True])
def test_windows_are_the_samples_own_frames(store_linked, export_shards, table, fps, is_parquet):
    path = store_linked("walk", steady(48), cuts=[11])
    path = export_shards() if is_parquet else path
    for clips in (None, table):
        windows = Corpus(path, clips=clips, fps=fps, window=7)
        wholes = list(Corpus(path, clips=clips, fps=fps))
        assert windows.ids == [f"{one['id']}#{n}" for one in wholes for n in range(len(one["pose"]) // 7)]
        for window in windows:
            name, _, number = window["id"].partition("#")
            (whole,) = (one for one in wholes if one["id"] == name)
            first = 7 * int(number)
            times = whole["times"][first : first + 7]
            np.testing.assert_allclose(window["pose"], whole["pose"][first : first + 7], atol=1e-4)
            np.testing.assert_allclose(window["times"], times)
            assert window["cuts"] == [cut - first for cut in whole["cuts"] if first < cut < first + 7]
            assert (window["start"], window["end"]) == pytest.approx((times[0], times[0] + 7 / (fps or 24)))
            assert (window["text"], window["video"]) == (whole["text"], "walk")


def test_a_sample_without_a_window_is_reported(store_linked, table):
    with pytest.warns(UserWarning, match="shorter than a window of 20 frames"):
        corpus = Corpus(store_linked("walk", steady(48)), clips=table, window=20)
    assert (corpus.ids, [*corpus.skipped]) == (["walk_0.3-1.4#0"], ["walk_0-0.5"])


def lengths_without_poses(corpus):
    frames = shard_file.IndexedShard.frames

    def only_times(shard, row, names):
        assert names == ("times",)
        return frames(shard, row, names)

    with pytest.MonkeyPatch.context() as patch:
        for reader in ((native, "read"), (signverse, "read"), (signverse, "read_per_frame")):
            patch.setattr(*reader, None)
        patch.setattr(shard_file.IndexedShard, "frames", only_times)
        return corpus.lengths.tolist()


def test_lengths_are_true_for_the_options(store_linked, export_shards, table):
    dataset = store_linked("walk", steady(48))
    store(dataset, "strided", steady(9), stride=3)
    for path in (dataset, export_shards()):
        for options in ({}, {"fps": 10}, {"window": 4}, {"clips": table}, {"clips": table, "fps": 25}):
            corpus = Corpus(path, **options)
            assert lengths_without_poses(corpus) == [len(sample["pose"]) for sample in corpus]


def test_lengths_of_signverse_results(tmp_path):
    store(tmp_path, "a", steady(3), Format.SIGNVERSE, stride=2)
    store_old(tmp_path, "b", steady(4), stride=2)
    store_old(tmp_path, "c", steady(5), per_frame=True)
    assert lengths_without_poses(Corpus(tmp_path)) == [3, 4, 5]
