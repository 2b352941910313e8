"""A table of `rayjobs clips` names each clip's person."""

import csv
import io

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from rayjobs import Corpus, collate
from rayjobs.dataset.clips import Clip
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.inputs.manifest import read_manifest
from rayjobs.people import LEFT_HAND
from tests.support.commands import run_in_process
from tests.support.poses import people_at

LARGE = (100, 120, 200)
SMALL = (260, 120, 80)
NOSES = {"large": 100, "small": 260}
HEADER = "video,clip_id,start,end,track\n"


@pytest.fixture
def dataset(store_linked):
    """Track 7 is large, and track 3 is small and hides the left hand."""
    pair = people_at(LARGE, SMALL)
    pair.scores[1, LEFT_HAND] = 0.1
    return store_linked("talk", [pair] * 48, tracks=(7, 3))


@pytest.fixture
def table(tmp_path):
    def write(text=HEADER + "talk,a,0,1,3\ntalk,b,1,2,7\n"):
        (tmp_path / "clips.csv").write_text(text)
        return tmp_path / "clips.csv"

    return write


def followed(path, **options):
    names = {x: name for name, x in NOSES.items()}
    return {sample["id"]: names[sample["pose"][0, 0, 0]] for sample in Corpus(path, **options)}


@pytest.mark.parametrize(
    "text",
    [
        "video,clip_id,start,end,track,frames,tracks\ntalk,a,0,1,3,24,2\ntalk,b,1,2,7,24,2\n",
        ",video,clip_id,start,end,track\n1,talk,b,1.0,2.0,\n0,talk,a,0.0,1.0,3.0\n",
        "Track;Video;Clip ID;Start;End\n3,00;talk;a;0,0;1,0\n7,00;talk;b;1,0;2,0\n",
        f"talk,a,0,1,3\n{HEADER}talk,b,1,2,7\n",
    ],
)
def test_the_track_outlasts_saving_anew(dataset, table, text):
    assert followed(dataset, clips=table(text)) == {"a": "small", "b": "large"}


def test_the_track_outlasts_stats(dataset, table, capsys):
    assert run_in_process(["stats", dataset, "--clips", table()]) == 0
    assert followed(dataset, clips=table(capsys.readouterr().out)) == {"a": "small", "b": "large"}


@pytest.mark.parametrize("tracks", [[3, None], [3.0, np.nan]])
def test_a_parquet_table_with_a_blank_track(dataset, tmp_path, tracks):
    columns = {"video": ["talk"] * 2, "clip_id": ["a", "b"], "start": [0, 1], "end": [1, 2], "track": tracks}
    path = tmp_path / "clips.parquet"
    parquet.write_table(pa.table(columns), path)
    assert followed(dataset, clips=path) == {"a": "small", "b": "large"}
    assert collate(list(Corpus(dataset, clips=path)))["track"] == [3, None]


@pytest.mark.parametrize("options", [{"person": "largest"}, {"columns": "track="}])
def test_the_user_comes_first(dataset, table, options):
    assert followed(dataset, clips=table(), **options) == {"a": "large", "b": "large"}


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "talk,a,0,1,Yesterday\n",
        "video_id,start_time,end_time,track\ntalk,0,1,3\n",
        "video,track\ntalk,3\n",
    ],
)
def test_a_foreign_track_is_passed_over(dataset, table, text):
    assert [*followed(dataset, clips=table(text)).values()] == ["large"]


@pytest.mark.parametrize(
    "text", ["video,start,end,track\ntalk,0,1,3\n", "video_id,clip_id,from,to,track\ntalk,a,0,1,3\n"]
)
def test_a_track_that_may_be_either_is_asked_about_where_it_matters(dataset, table, text):
    clips = table(text)
    with pytest.raises(UsageError, match="--columns track=track if it does, or --columns track= if not"):
        Corpus(dataset, clips=clips)
    assert [*followed(dataset, clips=clips, columns="track=track").values()] == ["small"]
    assert [*followed(dataset, clips=clips, person="largest").values()] == ["large"]
    assert len(read_manifest(clips)) == 1


def test_bad_tracks_are_errors_of_their_own_samples(dataset, table):
    with pytest.warns(UserWarning, match="its track is not a whole number"):
        corpus = Corpus(dataset, clips=table(HEADER + "talk,a,0,1,3\ntalk,b,0,1,4\ntalk,c,0,1,3.5\n"))
    assert (corpus.ids, corpus["a"]["track"]) == (["a", "b"], 3)
    with pytest.raises(RayjobsError, match="it has no track 4"):
        corpus["b"]
    with pytest.raises(UsageError, match="'a' has another track on line 2"):
        Corpus(dataset, clips=table(HEADER + "talk,a,0,1,3\ntalk,a,0,1,7\n"))


def test_figures_are_the_tracks_own(dataset, table, capsys):
    assert run_in_process(["stats", dataset, "--clips", table()]) == 0
    rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
    assert [row["left_hand"] for row in rows] == ["0.0", "1.0"]
    assert Corpus(dataset, clips=table(), where="left_hand > 0.5").ids == ["b"]


def test_a_clip_that_was_extracted_follows_who_is_there_throughout(store_linked, table):
    large_passerby = [people_at(SMALL, LARGE)] * 8 + [people_at(SMALL)] * 16
    store_linked("a", large_passerby, tracks=(0, 3), clip=Clip("talk", 0, 1))
    dataset = store_linked("b", [people_at(SMALL, LARGE)] * 24, tracks=(0, 7), clip=Clip("talk", 1, 2))
    corpus = Corpus(dataset, clips=table())
    assert corpus["a"]["pose"][0, 0, 0] == NOSES["small"]
    with pytest.raises(RayjobsError, match="can't tell which of its people is meant"):
        corpus["b"]
    assert followed(dataset, clips=table(), person="largest") == {"a": "large", "b": "large"}


def test_shards_know_whose_track_they_hold(dataset, table, export_shards):
    clips = table()
    shards = export_shards("--clips", clips)
    assert followed(shards) == followed(shards, clips=clips) == {"a": "small", "b": "large"}
    assert "the tracks of a table" in (shards / "README.md").read_text()
    with pytest.raises(UsageError, match="exported with person='the tracks of a table'"):
        Corpus(shards, person="largest")
    with pytest.raises(UsageError, match="may not be the table's track 7"):
        Corpus(shards, clips=table(HEADER + "talk,a,0,1,7\n"))

    export_shards("--clips", table(), "--person=largest")
    assert followed(shards) == {"a": "large", "b": "large"}


def test_shards_of_whole_videos_are_cut_only_for_whom_they_hold(dataset, table, store_linked, export_shards):
    store_linked("alone", [people_at(SMALL)] * 24)
    shards = export_shards()
    with pytest.raises(UsageError, match="shards hold one person"):
        Corpus(shards, clips=table())
    assert followed(shards, clips=table(), columns="track=") == {"a": "large", "b": "large"}
    assert followed(shards, clips=table(HEADER + "alone,c,0,1,0\n")) == {"c": "small"}
