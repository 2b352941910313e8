"""Every stored record, damaged into other valid JSON, gives a note or a message and never a traceback."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.storage.storage_sweep import run
from rayjobs.cluster.jobs import Job, JobRequest, jobs_of
from rayjobs.cluster.registry import Address, ClusterFolder
from rayjobs.dataset import settings
from rayjobs.dataset.provenance import Consent
from rayjobs.engine.state.failures import Attempt, FailureRecord, Status, read_failure, write_failure
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.plans import Outdated, Plan
from rayjobs.engine.state.triage import Results
from rayjobs.errors import RayjobsError
from rayjobs.experiments.queue.folder import QueueFolder
from rayjobs.experiments.runs import Record, Run
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.mapping.output import MapOutput
from rayjobs.mapping.user_class import UserClass
from rayjobs.models.catalogue import CATALOGUE
from rayjobs.models.detector_shape import FixedShape, free_shape
from rayjobs.ssim.durations import Durations
from rayjobs.storage.leases import Leases
from rayjobs.storage.records import write_record
from tests.support.commands import rayjobs
from tests.support.poses import store, store_old

pytestmark = pytest.mark.slow

WORDS = st.sampled_from(["", "a", "ok", "started", "segment", "failed", "\0", "\ud800"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(WORDS, parts, max_size=2),
    max_leaves=4,
)
WANTED = {"format": None, "model": "m", "model_hashes": {"pose": "ab12"}, "fps": 24.0, **settings.DEFAULTS}
ATTEMPT = Attempt("n1", "0", "it crashed", "probing")


def mutated(value, data):
    """With one part, at any depth, replaced or dropped. The version never grows."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or data.draw(st.integers(0, 5)) == 5:
        return data.draw(VALUES)
    key, value = data.draw(st.sampled_from(keys)), value.copy()
    if key == "version" or data.draw(st.integers(0, 3)) == 3:
        del value[key]
    else:
        value[key] = mutated(value[key], data)
    return value


def damage(path, data):
    text = path.read_text()
    lines = text.splitlines() if path.name.endswith((".jsonl", "-export")) else [text]
    number = data.draw(st.integers(0, len(lines) - 1))
    lines[number] = json.dumps(mutated(json.loads(lines[number]), data))
    path.write_text("".join(f"{line}\n" for line in lines))


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A folder with one of each."""
    root = tmp_path_factory.mktemp("stored")
    dataset = store(root / "dataset", "done").parent
    store_old(dataset, "old")
    plan = Plan(dataset, ["done", "bad", "missing"])
    plan.record_missing(1, {"not found": ["missing"]})
    plan.begin_forcing(lambda: Outdated({"done": 1}, {"bad": 1}))
    write_failure(dataset, "bad", FailureRecord("1-1", Status.SKIPPED, "crashes", [ATTEMPT]))
    write_record(dataset / ".rayjobs/recipe.json", WANTED | {"format": "native"})
    write_record(dataset / ".rayjobs/holders/run", {"pid_space": "elsewhere", "pid": 1, "started": 1})
    journal, where = Journal(dataset, "run"), {"host": "n1", "gpu": "0"}
    journal.append("started", plan=plan.name, retries=False)
    journal.append("segment", video="done", frames=6, seconds=1.0, **where)
    journal.append("ok", video="done")
    journal.append("quarantined", cause="no driver", **where)
    journal.append("skipped", video="bad", cause="crashes", lasts=True, tries=[vars(ATTEMPT)])
    journal.close()
    assert run(["report", dataset])[0] == 0

    (root / "video.mp4").write_bytes(b"video")
    (root / "finished").mkdir()
    with Leases(root / "mapped/.rayjobs") as leases:
        mapped(root).record_settings(leases)
        source = VideoFile.at(Entry("a", str(root / "video.mp4"), 1))
        mapped(root).publish(
            root / "finished", SimpleNamespace(source=source, info=SimpleNamespace(reads_row=True))
        )
    cluster = ClusterFolder(root / "cluster")
    cluster.create()
    cluster.publish(Address("n1", "ray:1", "dashboard:2", "python", 0))
    Job.named(cluster, "job").create(JobRequest(["true"], "/", {"A": "b"}, True))
    Run(root / "run").save(Record("local", after=("a",)))
    write_record(root / "queue/.rayjobs/histories/a.json", {"name": "a", "deaths": 1})
    write_record(root / "durations.json", {"default": {"task": 1.0}})
    write_record(root / "model/hashes.json", {"sha256": dict.fromkeys(CATALOGUE["holistic"].roles, "0")})
    return root


def mapped(root):
    return MapOutput(root / "mapped", UserClass("json:JSONDecoder", {"a": "b"}).recipe(), Consent())


def use_dataset(root):
    dataset = root / "dataset"
    for command in (["status"], ["status", "--json"], ["report"], ["verify"]):
        status, output = run([*command, dataset])
        assert status == 0, output
    with suppress(RayjobsError):  # Another value is another setting.
        settings.digest(settings.check(dataset, WANTED))
    read_failure(dataset, "bad")
    Plan(dataset, ["done", "bad", "missing"]).begin_forcing(lambda: Outdated({}, {}))
    with Leases(dataset / ".rayjobs") as leases:
        leases.sweep()


def use_map(root):
    with suppress(RayjobsError):
        mapped(root).check()
    Results(mapped(root)).triage([Entry("a", str(root / "video.mp4"), 1)])


def use_cluster(root):
    cluster = ClusterFolder(root / "cluster")
    return cluster.address(), [job.request().command_line() for job in jobs_of(cluster)]


def use_run(root):
    with suppress(RayjobsError):  # Nothing else tells what a run was.
        Run(root / "run").record().require_room([{"CPU": 1}])


def use_queue(root):
    with Leases(root / "queue/.rayjobs") as leases:
        queue, config = QueueFolder(root / "queue", leases), root / "queue/running/a.yaml"
        config.touch()
        (root / "queue/.rayjobs/histories/a.json").rename(queue._history_file(config))
        queue.count_death(config)


def use_durations(root):
    with suppress(RayjobsError):  # It may be a file of the user's.
        Durations(root, file=root / "durations.json").read()


USES = {
    **{
        f"dataset/.rayjobs/{pattern}": use_dataset
        for pattern in ("recipe.json", "quality_*", "presence_*", "journal/*", "charges/*", "holders/*")
    },
    **{f"dataset/.rayjobs/plans/*.{suffix}": use_dataset for suffix in ("json", "missing", "forced")},
    "mapped/.rayjobs/map.json": use_map,
    "mapped/.rayjobs/sources/*": use_map,
    "cluster/address.json": use_cluster,
    "cluster/jobs/*/request.json": use_cluster,
    "run/*/run.json": use_run,
    "queue/.rayjobs/histories/*": use_queue,
    "durations.json": use_durations,
    "model/hashes.json": lambda root: CATALOGUE["holistic"].is_in(root / "model"),
}


@pytest.mark.parametrize("pattern", USES)
@given(data=st.data())
def test_a_record_of_another_shape(stored, pattern, data):
    with tempfile.TemporaryDirectory() as folder:
        root = shutil.copytree(stored, Path(folder, "copy"), copy_function=shutil.copy)
        (path,) = root.glob(pattern)
        damage(path, data)
        USES[pattern](root)


def test_no_stored_record_is_left_out(stored):
    records = {path for path in stored.rglob("*") if path.is_file() and path.read_bytes().startswith(b"{")}
    assert records == {path for pattern in USES for path in stored.glob(pattern)}


@given(data=st.data())
def test_an_exports_log_of_another_shape(stored, data):
    with tempfile.TemporaryDirectory() as out:
        command = ["export", stored / "dataset", "--to", "pose", "--out", out]
        assert run(command)[0] == 0
        damage(Path(out, ".rayjobs-export"), data)
        status, output = run(command)
        assert status == 0 or (status == 2 and "holds an export of" in output), output


@given(data=st.data())
def test_a_detectors_record_of_another_shape(marker_model, tmp_path, monkeypatch, data):
    monkeypatch.setenv("RAYJOBS_CACHE", str(tmp_path))
    arguments = marker_model / "detector.onnx", "hash", (640, 640)
    for path in tmp_path.rglob("verdict.json"):
        path.unlink()
    free_shape(*arguments)
    damage(next(tmp_path.rglob("verdict.json")), data)
    with suppress(FixedShape):
        assert free_shape(*arguments)[0].exists()


def test_what_is_skipped_is_noted(tmp_path):
    state = store(tmp_path, "clip").parent / ".rayjobs"
    write_record(state / "journal/run.jsonl", {})
    (state / "holders").mkdir()
    (state / "holders/other").write_text("[]")
    done = rayjobs("status", tmp_path, check=True)
    assert "run.jsonl has damaged lines" in done.stderr and "holders/other is damaged" in done.stderr
