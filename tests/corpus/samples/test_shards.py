import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from pyarrow import ArrowInvalid, parquet

from rayjobs import Corpus
from rayjobs.corpus.samples.sources import Item, Preparation
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.export.shard_formats.parquet import Parquet
from rayjobs.export.sharding import ShardExport
from rayjobs.export.videos import ExportSummary
from rayjobs.people import People
from tests.support.commands import rayjobs, require, run_in_process
from tests.support.poses import contents, rewrite, store
from tests.support.scenes import interpreter, signer

CLEANED = {
    "person": "signer",
    "parts": "body,left_hand",
    "fill_gaps": 3,
    "smooth": 5,
    "normalize": "shoulders",
}


@pytest.fixture
def dataset(tmp_path):
    for name, frames in {"news": interpreter(), "talk": signer(30), "wall": [People.nobody()] * 4}.items():
        store(tmp_path / "dataset", name, frames)
    (tmp_path / "clips.csv").write_text(
        "video,start,end,text\nnews,0.5,2,Ça va\ntalk,0,1,=1+1\nnews,0,0.5,\n"
    )
    return tmp_path / "dataset"


def export(dataset, status=0, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    done = rayjobs("export", dataset, "--to", "parquet", *flags)
    assert done.returncode == status, done.stderr
    return dataset.with_name("dataset-parquet"), done.stderr


def assert_same(found, expected):
    by_id = [{sample["id"]: sample for sample in corpus} for corpus in (found, expected)]
    assert by_id[1]
    np.testing.assert_equal(*by_id)
    assert {sample["pose"].dtype.name for sample in found} == {"float32"}


def test_raw_shards_are_cut_and_cleaned_like_the_dataset(dataset, tmp_path):
    shards, _ = export(dataset)
    later = {"parts": "right_hand", "smooth": 3, "normalize": "shoulders"}
    for options in ({}, later, {"where": "person > 0.5 and people == 1"}, {"clips": tmp_path / "clips.csv"}):
        assert_same(Corpus(shards, **options), Corpus(dataset, **options))
    rows = parquet.read_table(shards / "data").to_pylist()
    np.testing.assert_array_equal(np.float32(rows[1]["pose"]), Corpus(dataset)["talk"]["pose"])


def test_cleaned_clips_are_not_cleaned_twice(dataset, tmp_path):
    shards, _ = export(dataset, clips=tmp_path / "clips.csv", shard_size=0.001, **CLEANED)
    assert len(list(shards.glob("data/*"))) == 3
    for options in ({}, CLEANED):
        assert_same(Corpus(shards, **options), Corpus(dataset, clips=tmp_path / "clips.csv", **CLEANED))
    for options in ({"smooth": 3}, {"person": "largest"}, {"parts": "face"}):
        with pytest.raises(UsageError, match=f"exported with {next(iter(options))}="):
            Corpus(shards, **options)


@pytest.mark.slow
def test_hugging_face_datasets_gives_equal_arrays(dataset, tmp_path, monkeypatch, second_release):
    """Also of version 1, whose split comes first and has fewer columns."""
    require(find_spec("datasets"), "datasets is not installed")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    for video in ("news", "talk", "wall"):
        rewrite(dataset / video, format_version=lambda _: np.int32(1))
    rayjobs("export", dataset, "--to=parquet", env=second_release, cwd=tmp_path, check=True)
    shards, _ = export(dataset, split="validation", clips=tmp_path / "clips.csv", shard_size=0.05)
    mixed = shutil.copytree(shards, tmp_path / "mixed")
    assert (
        run_in_process(["export", dataset, "--to=parquet", "-o", mixed, "--split=few", "--parts=body"]) == 0
    )
    script = f"""import datasets, json
splits = datasets.load_dataset({str(shards)!r}).with_format("numpy")
assert splits["train"].features["pose"] == datasets.Array3D((None, 133, 3), "float32")
every = datasets.load_dataset({str(mixed)!r})
assert [len(every[name][0]["pose"][0]) for name in ("train", "few")] == [133, 17]
(few,) = datasets.load_dataset({str(mixed)!r}, "17_points").values()
assert few.features["pose"].shape == (None, 17, 3) and few[0]["pose"] == every["few"][0]["pose"]
def plain(row):
    return [row["text"], row["pose"].dtype.name, row["pose"].tolist(), row["cuts"] is not None]
print(json.dumps({{name: [*map(plain, rows)] for name, rows in splits.items()}}))"""
    clips = Corpus(dataset, clips=tmp_path / "clips.csv")
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == {
        "train": [[one["text"], "float32", one["pose"].tolist(), False] for one in Corpus(shards)],
        "validation": [[one["text"], "float32", one["pose"].tolist(), True] for one in clips],
    }
    assert len(parquet.read_table(shards / "data")) == 6

    (shards / "README.md").write_text("My own card")
    assert "export 'train' again too" in export(dataset, split="test", where="id == 'wall'")[1]


def test_a_rerun_writes_only_what_changed(dataset):
    rewrite(dataset / "talk", keypoints=lambda points: points * np.nan)
    shards, said = export(dataset, status=1, shard_size=0.001)
    assert ("talk: not exported" in said, Corpus(shards).ids) == (True, ["news", "wall"])
    (first,) = shards.glob("data/train-00000-*")
    written = first.stat().st_mtime_ns

    shutil.rmtree(dataset / "wall")
    store(dataset, "talk", signer(9))
    assert "1 sample exported, 1 already there" in export(dataset, shard_size=0.001)[1]
    assert first.stat().st_mtime_ns == written
    assert_same(Corpus(shards), Corpus(dataset))
    export(dataset, smooth=3, where="frames < 20")
    assert_same(Corpus(shards), Corpus(dataset, smooth=3, where="frames < 20"))


def test_shards_are_written_on_ray(dataset, tmp_path, shared_ray):
    job = ShardExport(dataset, tmp_path / "out", Parquet(Preparation("signer")), 1)
    items = [Item(name, name) for name in ("news", "talk", "wall")]
    assert list(job.run(items, ExportSummary(), on_ray=True)) == []
    assert len(list(job.out.glob("data/*"))) == 3
    assert_same(Corpus(job.out), Corpus(dataset, person="signer"))


def test_filled_points_outlast_later_cleaning(tmp_path):
    frames = signer(12)
    frames[5] = People.nobody()
    dataset = store(tmp_path / "dataset", "talk", frames).parent
    shards, _ = export(dataset, fill_gaps=3)

    for later in ({"smooth": 5}, {"normalize": "shoulders"}):
        assert Corpus(shards, **later)["talk"]["pose"][5, :, :2].any()
        assert_same(Corpus(shards, **later), Corpus(dataset, fill_gaps=3, **later))


@pytest.mark.slow
def test_a_split_replaces_only_itself_and_only_from_its_own_table(dataset, tmp_path):
    train, held_out = tmp_path / "clips.csv", tmp_path / "val.csv"
    held_out.write_text("video,start,end,text\ntalk,0.5,1,Held out\n")
    shards, _ = export(dataset, clips=train)
    before = contents(shards)

    said = export(dataset, status=2, clips=held_out)[1]
    assert f"was made from {train}" in said and "--split NAME" in said and contents(shards) == before
    export(dataset, clips=held_out, split="validation")
    assert_same(Corpus(shards), Corpus(dataset, clips=train))
    assert_same(Corpus(shards, split="validation"), Corpus(dataset, clips=held_out))
    with pytest.raises(UsageError, match="no split 'test'; choose from train, validation"):
        Corpus(shards, split="test")

    train.write_text("video,start,end,text\nnews,0,1,Edited\n")
    export(dataset, clips=train)
    export(dataset, clips=train.rename(tmp_path / "moved.csv"))
    assert [sample["text"] for sample in Corpus(shards)] == ["Edited"]
    rayjobs("export", dataset, "--to=parquet", "--clips", held_out, "--force", check=True)
    assert Corpus(shards).ids == Corpus(shards, split="validation").ids == ["talk_0.5-1"]


def test_an_interrupted_export_leaves_the_old_shards_or_none_that_open(dataset):
    shards, _ = export(dataset, shard_size=0.001)
    command = ["export", dataset, "--to=parquet", "--shard-size=0.001", "--smooth=3"]
    seen = []
    while run_in_process(command, interrupt_at=len(seen) + 1) != 0:
        try:
            found = [sample["pose"].tobytes() for sample in Corpus(shards)]
        except UsageError as error:
            assert "run it again" in str(error)
            with pytest.raises(ArrowInvalid):
                parquet.read_table(shards / "data")
            seen.append("refused")
            continue
        wholes = [[one["pose"].tobytes() for one in Corpus(dataset, smooth=smooth)] for smooth in (0, 3)]
        assert found in wholes
        seen.append("old" if found == wholes[0] else "new")

    assert {"old", "refused"} <= set(seen)
    assert_same(Corpus(shards), Corpus(dataset, smooth=3))


def test_a_damaged_shard_is_named(dataset):
    (shard,) = export(dataset)[0].glob("data/*")
    data = bytearray(shard.read_bytes())
    data[len(data) // 2] ^= 0xFF
    shard.write_bytes(data)
    with pytest.raises(RayjobsError, match=shard.name):
        list(Corpus(shard.parents[1]))


def test_a_folder_with_a_readme_is_refused(dataset, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "README.md").write_text("mine")
    assert "README.md of its own" in export(dataset, status=2, out=tmp_path / "mine")[1]
    assert contents(tmp_path / "mine") == {"README.md": b"mine"}
