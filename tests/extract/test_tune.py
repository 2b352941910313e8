"""`rayjobs tune`, on real Ray."""

import re
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
import ray

from rayjobs.extract import tuning
from rayjobs.extract.request import Hardware, Request
from rayjobs.extract.survey import Survey
from rayjobs.extract.tuning import Choice, TuningResult, recommend
from rayjobs.hardware import has_bf16
from rayjobs.inputs.manifest import read_manifest
from rayjobs.models.catalogue import resolve
from rayjobs.pose.options import PoseOptions, Sampling
from tests.support.commands import rayjobs, wait_until
from tests.support.corpora import SIZE, make_corpus
from tests.support.faulty_models import FaultyLoader
from tests.support.markers import Figure, draw_people
from tests.support.videos import make_video


def outcome(preset, rate, found=100, hands_close=100, problems=(), people=100):
    counts = Counter({"people": people, "found": found, "hands": people, "hands close": hands_close})
    return TuningResult(Choice(preset, "fp32", Hardware("cpu")), 1, rate, counts, problems)


@pytest.mark.parametrize(
    ("fastest", "expected"),
    [
        (outcome("--fastest", 30), "--fastest"),
        (outcome("--fastest", 20.5), "--fast"),
        (outcome("--fastest", 30, found=94), "--fast"),
        (outcome("--fastest", 30, hands_close=94), "--fast"),
        (outcome("--fastest", 30, problems=["using fp32"]), "--fast"),
        (outcome("--fastest", 30, people=0), "--fast"),
    ],
)
def test_the_fastest_that_is_known_to_agree_is_recommended(fastest, expected):
    assert recommend([outcome("", 5), outcome("--fast", 20), fastest], 0.95).choice.preset == expected


def test_the_default_mode_is_tried_first_and_bf16_only_where_it_exists():
    flags = [one.flags for one in tuning._choices(["cpu", "openvino"], has_bf16=True)]
    assert (flags[0], len(flags)) == ("--provider cpu", 9)
    assert flags[-1] == "--fastest --provider openvino --precision bf16"
    assert {one.precision for one in tuning._choices(["openvino"], has_bf16=False)} == {"fp32"}


def table_of(printed):
    titles, *rows = (re.split(r"  +", line) for line in printed.split("\n\n")[1].splitlines())
    return [dict(zip(titles, row, strict=True)) for row in rows]


@pytest.mark.slow
def test_it_shows_what_a_preset_loses_and_recommends_flags_that_run(tmp_path, marker_model):
    signer, visitor = Figure(40, 60, 30, 50), Figure(120, 60, 30, 50)
    scenes = [[signer, visitor] if number % 8 == 3 else [signer] for number in range(25)]
    make_video(tmp_path / "a.mp4", [draw_people(figures, SIZE) for figures in scenes])
    (tmp_path / "manifest.txt").write_text("a\nabsent\n")
    settings = tmp_path / "rayjobs.toml"
    settings.write_text("[extract]\ndetect-resolution = 128\nlocal = true\nbatch-size = 4\n")
    variables = {"RAYJOBS_CONFIG": settings, "RAYJOBS_MODEL": marker_model, "SLURM_CPUS_ON_NODE": 1}
    before = set(tmp_path.rglob("*"))
    done = rayjobs("tune", "manifest.txt", "--minutes", 60, cwd=tmp_path, env=variables)
    assert done.returncode == 0, done.stderr
    assert set(tmp_path.rglob("*")) == before and "absent" in done.stderr
    assert done.stdout.startswith("25 frames in all, timed on one node with 1 core")

    rows = table_of(done.stdout)
    assert len(rows) == 3 * (1 + bool(find_spec("openvino")) * (1 + has_bf16()))
    for row in rows:
        assert (row["Compared"], row["Found"]) == ("28", "100.0%" if row["Preset"] == "default" else "89.3%")
        assert row["Body"] == row["Hands"] == row["Face"] == "100.0%"
        hours = 25 / float(row["Frames/s"].replace(",", "")) / 3600
        assert float(row["node-hours"]) == pytest.approx(hours, rel=0.1)
    flags = done.stdout.splitlines()[-1].split()
    assert flags[0] == "--provider" and "rests on 28 people" in done.stdout
    assert rayjobs("extract", "a.mp4", *flags, cwd=tmp_path, env=variables).returncode == 0


def test_one_gpu_is_tried_with_batches_and_actors_and_a_failure_costs_one_row(
    tmp_path, shared_ray, marker_model, monkeypatch
):
    monkeypatch.setattr(tuning, "PRESETS", {"": PoseOptions()})
    monkeypatch.setattr(tuning, "_GPU_PRECISIONS", ("fp32", "fp16"))
    monkeypatch.setattr(tuning, "_GPU_VARIATIONS", {"batch_size": (32,), "workers_per_gpu": (2,)})
    request = Request(Path(), resolve(marker_model), sampling=Sampling(options=PoseOptions(128)))
    survey = Survey(request.sampling, read_manifest(make_corpus(tmp_path, a=5)))
    loader = FaultyLoader(tmp_path / "log", largest_batch=16)
    tuned = tuning.tune(request, survey, [], 3600, 0.95, loader)

    plain, halved, large, shared = tuned.outcomes
    assert tuned.on_gpu and plain.choice.flags == "--provider cuda"
    assert halved.problems == ["fp16 is for GPUs; using fp32 on the CPU"]
    assert large.choice.flags == "--provider cuda --batch-size 32"
    assert not large.rate and "out of memory" in large.problems[0]
    assert (shared.actors, shared.agreements) == (2, [1, 1, 1, 1])
    assert tuned.recommended in (plain, shared)
    gpus = [gpu for gpu, _ in loader.lines("load")]
    assert gpus == [gpus[0]] * 5 and gpus[0] != "none"
    wait_until(lambda: ray.available_resources().get("GPU") == 4, "the GPU to be given back")


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (("--provider", "cdua"), 2, "--provider must be one of"),
        (("--minutes", "inf"), 2, "not a finite number"),
        (("--agreement", 101), 2, "--agreement"),
        ((), 1, "none of its videos can be read"),
    ],
)
def test_wrong_usage_is_refused_before_ray_starts(tmp_path, options, status, message):
    (tmp_path / "manifest.txt").write_text("absent\n")
    done = rayjobs("tune", "manifest.txt", "--local", *options, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (status, True, False)
