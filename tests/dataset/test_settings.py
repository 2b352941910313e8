"""Datasets from before an option existed."""

import json

import pytest

from rayjobs.dataset import settings
from rayjobs.errors import UsageError
from tests.support.poses import store, three_people

WANTED = {"format": None, "model": "m", "model_hashes": {"pose": "0"}, "fps": 24.0, **settings.DEFAULTS}


@pytest.fixture(autouse=True)
def new_option(monkeypatch):
    monkeypatch.setitem(settings.DEFAULTS, "sharpen", False)


@pytest.mark.parametrize("known_from", ["state", "native", "signverse"])
def test_a_setting_that_was_not_recorded_counts_as_its_default(tmp_path, known_from):
    store(tmp_path, "clip", three_people(3), format="signverse" if known_from == "signverse" else "native")
    wanted = {"format": None, "sharpen": False}
    if known_from == "state":
        (tmp_path / ".rayjobs").mkdir()
        (tmp_path / ".rayjobs/recipe.json").write_text(json.dumps({"version": 1, "format": "native"}))
    assert settings.check(tmp_path, wanted)["sharpen"] is False
    with pytest.raises(UsageError, match="--sharpen: the dataset has False, this run True"):
        settings.check(tmp_path, wanted | {"sharpen": True})


def test_a_new_option_renames_finished_segments_only_when_it_is_used():
    before = settings.digest(WANTED)
    assert (
        settings.digest(WANTED | {"sharpen": False}) == before != settings.digest(WANTED | {"sharpen": True})
    )
    assert all(settings.digest(WANTED | {name: 7}) != before for name in WANTED.keys() - {"model", "format"})
