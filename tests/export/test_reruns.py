"""An export or a render into a folder that holds an earlier one."""

import shutil
import subprocess

import pytest

from rayjobs.dataset.layout import EXPORT_CLAIMS
from rayjobs.storage.leases import Leases
from tests.support.commands import rayjobs, run_in_process, start_rayjobs
from tests.support.poses import contents, store, three_people

COMMANDS = {
    "render": ("render", "--style=dwpose", "--size=64x48"),
    **{name: ("export", f"--to={name}") for name in ("pose", "openpose", "native", "signverse", "parquet")},
}


@pytest.fixture
def dataset(tmp_path):
    for name, frames in (("short", 2), ("long", 6), ("removed", 6)):
        store(tmp_path / "dataset", name, three_people(frames))
    return tmp_path / "dataset"


def names(folder):
    return sorted(path.stem for path in folder.glob("[!.]*"))


@pytest.mark.parametrize("kind", [name for name in COMMANDS if name != "parquet"])
def test_what_is_no_longer_wanted_goes_and_the_users_files_stay(dataset, tmp_path, kind):
    out = tmp_path / "out"
    command = [*COMMANDS[kind], dataset, "--out", out]
    assert run_in_process(command) == 0
    (out / "notes.txt").touch()

    shutil.rmtree(dataset / "removed")
    assert run_in_process(command) == 0
    assert names(out) == ["long", "notes", "short"]
    assert run_in_process([*command, "--person=largest", "--where=frames > 2"]) == 0
    assert names(out) == ["long", "notes"]


def test_two_formats_in_one_folder_leave_each_other_alone(dataset, tmp_path):
    for target in ("pose", "openpose"):
        rayjobs("export", dataset, "--to", target, "--out", tmp_path / "out", check=True)
    assert "3 already there" in rayjobs("export", dataset, "--to=pose", "--out", tmp_path / "out").stderr
    assert len(names(tmp_path / "out")) == 6


@pytest.mark.parametrize("kind", COMMANDS)
def test_no_sample_is_an_error_and_changes_nothing(dataset, tmp_path, kind, capsys):
    command = [*COMMANDS[kind], dataset, "--out", tmp_path / "out"]
    assert run_in_process(command) == 0
    before = contents(tmp_path / "out")

    assert run_in_process([*command, "--where=hands > 80"]) == 2
    assert "no sample meets --where" in capsys.readouterr().err and contents(tmp_path / "out") == before


@pytest.mark.parametrize("kind", ["render", "parquet"])
def test_a_second_export_waits_for_the_first(dataset, tmp_path, kind):
    out = tmp_path / "out"
    with Leases(out / EXPORT_CLAIMS) as first:
        assert first.acquire("export")
        second = start_rayjobs(*COMMANDS[kind], dataset, "--out", out, stderr=subprocess.PIPE)
        assert "Waiting for another export" in second.stderr.readline()
        assert names(out) == []
    second.communicate()
    assert second.returncode == 0 and names(out)


@pytest.mark.parametrize("kind", ["native", "parquet"])
@pytest.mark.slow
def test_an_edited_person_function_stops_the_run_with_a_choice(dataset, tmp_path, kind):
    def run(track, *options):
        (tmp_path / "who.py").write_text(f"def choose(poses): return {track}\n")
        return rayjobs(*COMMANDS[kind], dataset, f"--person={tmp_path}/who.py:choose", *options)

    assert run(0).returncode == 0
    refused = run(1)
    assert refused.returncode == 2 and "has changed" in refused.stderr and "--keep-results" in refused.stderr
    assert "3 already there" in run(1, "--keep-results").stderr and "3 already there" in run(1).stderr
    assert run(2, "--force").stderr.startswith("3 ") and "3 already there" in run(2).stderr
