from dataclasses import replace

import numpy as np
import pytest

from rayjobs.dataset.formats.frames import Links
from rayjobs.dataset.layout import Format
from rayjobs.dataset.results import publish_result, write_result
from tests.support.commands import run_in_process
from tests.support.poses import meta_for, segments


@pytest.fixture
def store_linked(tmp_path):
    """Stores frames whose people have `tracks` in that order, and gives the dataset. `cuts` count from 0."""

    def store(name, frames, tracks=(0,), cuts=(), times=None, clip=None):
        dataset = tmp_path / "dataset"
        folder = dataset / "new.tmp"
        folder.mkdir(parents=True)
        ids = np.int32([track for people in frames for track in tracks[: len(people)]])
        meta = replace(meta_for(name, len(frames)), clip=clip)
        links = Links(ids, 1 + np.int32(cuts))
        write_result(folder, meta, segments(frames, length=1000), Format.NATIVE, links=links, times=times)
        publish_result(folder, dataset, name)
        return dataset

    return store


@pytest.fixture
def export_shards(tmp_path):
    def export(*options, status=0):
        command = ["export", tmp_path / "dataset", "--to=parquet", "--local", "--out", tmp_path / "shards"]
        assert run_in_process([*command, *options]) == status
        return tmp_path / "shards"

    return export
