import csv

import numpy as np
import pytest

import rayjobs as api
from rayjobs.corpus.stats import COLUMNS
from rayjobs.corpus.where import Where
from rayjobs.errors import UsageError
from rayjobs.people import LEFT_HAND, People
from tests.support.commands import rayjobs
from tests.support.poses import people_at, store, store_old
from tests.support.scenes import interpreter, title_card

ROW = {"id": "s1__take", "frames": 48, "hands": 0.9, "tracks": 0, "nobody_found": 0}


def stats(*arguments):
    done = rayjobs("stats", *arguments)
    assert done.returncode == 0, done.stderr
    return {row["id"]: row for row in csv.DictReader(done.stdout.splitlines())}


def test_a_row_for_each_result(tmp_path):
    both, one = people_at((160, 120, 200)), people_at((160, 120, 200))
    both.scores[:], one.scores[:] = 0.75, 0.75
    one.scores[:, LEFT_HAND] = 0.25
    store(tmp_path, "mixed", [both, one, one, People.nobody()] * 3, stride=2)
    store(tmp_path, "=1+1", [People.nobody()] * 6)
    store_old(tmp_path, "old, news", interpreter())
    rows = stats(tmp_path)
    assert list(rows) == ["'=1+1", "mixed", "old, news"]
    shares = {"person": 0.75, "hands": 0.75, "left_hand": 0.25, "right_hand": 0.75, "face": 0.75}
    expected = {"frames": 12, "seconds": 23 / 24, "people": 1, "tracks": 1, "nobody_found": 0, **shares}
    expected["confidence"] = 0.75 - 0.5 * 21 / 133 * 2 / 3
    assert {name: float(rows["mixed"][name]) for name in expected} == pytest.approx(expected, abs=0.005)
    assert (rows["old, news"]["people"], rows["old, news"]["tracks"]) == ("2", "3")
    assert list(stats(tmp_path, "--where", "nobody_found")) == ["'=1+1"]
    assert api.Corpus(tmp_path, where="frames >= 12 and left_hand < 0.5").ids == ["mixed"]


def test_figures_are_the_chosen_persons(tmp_path):
    dataset = store(tmp_path / "dataset", "news", interpreter()).parent
    store(dataset, "alone", [people_at((160, 120, 200))] * 6)
    whole_time = {"where": "hands > 0.8", "person": "signer"}

    row = stats(dataset, "--person", "signer")["news"]
    assert [row[name] for name in ("hands", "person", "people", "tracks")] == ["0.6", "0.6", "2", "3"]
    assert stats(dataset)["news"]["hands"] == "1.0"
    assert api.Corpus(dataset, **whole_time).ids == ["alone"]
    assert api.Corpus(dataset, where="hands > 0.8").ids == ["alone", "news"]
    for target in ("native", "parquet"):
        flags = [f"--{name}={value}" for name, value in whole_time.items()]
        rayjobs("export", dataset, "--to", target, *flags, check=True)
        assert api.Corpus(tmp_path / f"dataset-{target}").ids == ["alone"]
    rayjobs("export", dataset, "--to=parquet", "--person=signer", check=True)
    assert stats(tmp_path / "dataset-parquet")["news"]["hands"] == "0.6"


@pytest.mark.parametrize(
    "command", ["stats", "export --to=pose", "export --to=parquet", "render --style=wan"]
)
def test_a_track_that_is_not_there_is_an_error(tmp_path, command):
    dataset = store(tmp_path / "dataset", "news", interpreter()).parent
    done = rayjobs(*command.split(), dataset, "--person=9")
    assert done.returncode == 1 and "it has no track 9" in done.stdout + done.stderr


def test_other_exports_take_the_condition_and_the_person(tmp_path):
    dataset = store(tmp_path / "dataset", "card", title_card()).parent
    store(dataset, "news", interpreter())
    (tmp_path / "who.py").write_text("def smallest(poses):\n    return poses.tracks[-1]\n")
    options = "--where", "people > 1", "--person", f"{tmp_path}/who.py:smallest", "--out", tmp_path / "out"
    rayjobs("export", dataset, "--to", "native", *options, check=True)
    assert api.Corpus(tmp_path / "out").ids == ["news"]
    expected = api.Corpus(dataset, person="signer")["news"]["pose"]
    np.testing.assert_array_equal(api.load(tmp_path / "out" / "news").track(), expected)


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("frames >= 48 and hands > 0.8", True),
        ("frames > 48 or not (hands > 0.8)", False),
        ("24 < frames / 2 + 1 <= 25", True),
        ("'s1__' in id and id not in ('a', 'b')", True),
        ("frames / tracks > -1", False),
        (" not nobody_found\n", True),
    ],
)
def test_conditions(condition, holds):
    assert Where(condition, COLUMNS).holds(ROW) is holds


@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("frame > 1", "no column 'frame'; the columns are id, frames, seconds"),
        ("frames = 48", "not a condition"),
        ("id > 3", "3 is not a text"),
        ("id * 99", "id is not a number"),
        ("9 ** 9 ** 9", "is not a column"),
        ("id.__class__", "is not a column"),
        ("open('file', 'w')", "is not a column"),
        ("not " * 10**4 + "frames", "not a condition"),
    ],
    ids=lambda text: text[:20],
)
def test_only_conditions_are_taken(condition, cause):
    with pytest.raises(UsageError, match=cause):
        Where(condition, COLUMNS)
