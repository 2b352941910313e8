"""One precision for a dataset, whatever `--fastest` meets."""

from contextlib import nullcontext
from importlib.util import find_spec

import pytest

from rayjobs import load
from rayjobs.cluster.workers import GpuWorkers
from rayjobs.dataset import settings
from rayjobs.dataset.layout import Format
from rayjobs.engine.actors import pool
from rayjobs.engine.state.failures import Location
from rayjobs.extract.job import PosePlacement
from rayjobs.extract.request import Hardware, Request
from rayjobs.extract.settling import lowest_precision, settle
from rayjobs.hardware import Machine, has_bf16
from rayjobs.models.catalogue import resolve
from tests.support.commands import rayjobs
from tests.support.corpora import make_corpus, results

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="the openvino extra is not installed")
FASTEST = ("--fastest", "--provider", "openvino")


@pytest.mark.parametrize(
    ("hardware", "nodes_with_bf16", "expected"),
    [
        (Hardware("openvino"), [True, True], "bf16"),
        (Hardware("openvino"), [True, False], "fp32"),
        (Hardware("cpu"), [True], "fp32"),
        (Hardware("auto"), [True], "fp16-all"),
        (Hardware("auto", cpu_provider="openvino"), [True], "fp32"),
    ],
)
def test_fastest_takes_the_lowest_that_every_node_has(monkeypatch, hardware, nodes_with_bf16, expected):
    monkeypatch.setattr(pool, "most_gpus_on_a_node", lambda: 4)
    monkeypatch.setattr(pool, "living_machines", lambda: [Machine(1, 1, (), has) for has in nodes_with_bf16])
    assert lowest_precision(hardware) == expected


@needs_openvino
@pytest.mark.parametrize(
    ("format", "began_in", "expected"),
    [
        (None, None, ("openvino", "bf16")),
        (None, "fp32", ("openvino", "fp32")),
        (None, "fp16", ("cpu", "fp16")),
        (Format.SIGNVERSE, None, ("cpu", "fp32")),
    ],
)
def test_auto_takes_openvino_where_the_dataset_allows(
    tmp_path, monkeypatch, marker_model, format, began_in, expected
):
    monkeypatch.setattr(pool, "most_gpus_on_a_node", lambda: 0)
    monkeypatch.setattr(pool, "living_machines", lambda: [Machine(1, 1, (), True)])
    monkeypatch.setattr(GpuWorkers, "are_expected", lambda *_, **__: False)
    monkeypatch.setattr(GpuWorkers, "__init__", lambda _: None)
    monkeypatch.setattr(settings, "in_use", lambda _: {"precision": began_in} if began_in else {})
    asked = Request(tmp_path, resolve(marker_model), format, lowers_precision=True)
    with settle(asked, nullcontext) as (request, _):
        placement = PosePlacement(request)
        assert placement.gpus_per_actor(0) == 0
        assert (placement.provider_at(Location("a", None)), request.sampling.options.precision) == expected


@needs_openvino
def test_fastest_records_its_precision_and_segments_change_nothing(tmp_path, extract):
    manifest, whole, cut = make_corpus(tmp_path, a=150), tmp_path / "whole", tmp_path / "cut"
    extract(manifest, whole, *FASTEST)
    extract(manifest, cut, *FASTEST, "--segment-frames", 64, "--batch-size", 3)
    assert results(whole) == results(cut) != {}
    expected = {"precision": "bf16" if has_bf16() else "fp32", "detect_every": 64, "adaptive_detection": True}
    assert expected.items() <= settings.recorded(whole).items()
    assert expected.items() <= load(whole / "a").meta.settings.items()


@needs_openvino
def test_a_dataset_keeps_the_precision_that_it_began_with(tmp_path, extract):
    manifest, out = make_corpus(tmp_path, a=3, b=3), tmp_path / "out"
    extract(manifest, out, "--fastest", "--limit", 1)
    assert "bf16" in extract(manifest, out, *FASTEST, "--precision", "bf16", status=2).stderr
    extract(manifest, out, *FASTEST)
    assert load(out / "b").meta.settings["precision"] == "fp32"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--precision", "bf16", "--provider", "cuda"), "needs --provider openvino"),
        (("--cpu-provider", "cpu", "--precision", "fp16"), "which CPUs and GPUs share"),
        (("--cpu-provider", "cpu", "--provider", "cpu"), "is for runs with GPUs"),
    ],
)
def test_settings_that_would_mix_precisions_are_refused(tmp_path, options, message):
    done = rayjobs("extract", "manifest.txt", "--local", *options, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True)
