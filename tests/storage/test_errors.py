"""Commands on a file system whose calls fail."""

import errno
import math
import random

import pytest

from benchmarks.storage import storage_sweep
from rayjobs.dataset import settings
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from rayjobs.errors import UsageError
from rayjobs.inputs.manifest import read_manifest
from rayjobs.storage.records import LineWriter, read_lines
from rayjobs.storage.retries import StorageError
from rayjobs.video.reader import Video, probe, read_frames
from tests.support.commands import rayjobs
from tests.support.corpora import make_corpus, results, status_of, stray_files
from tests.support.faulty_storage import Fault, why_no_fuse
from tests.support.poses import contents, store
from tests.support.videos import make_numbered_video, number_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(why_no_fuse()), reason=str(why_no_fuse()))]
IMPATIENT = {"RAYJOBS_STORAGE_TIMEOUT": "1"}


def each_call(storage, work, error=errno.EIO):
    """Run `work` once calmly, and then again for each of its calls, which fails."""
    storage.order()
    yield work()
    for number in range(len(storage.calls())):
        storage.order(Fault(skip=number, error=error))
        try:
            yield work()
        except StorageError:
            yield None
        except OSError as raised:
            assert raised.errno == error
            yield None


@pytest.mark.parametrize("command", storage_sweep.SCENARIOS)
def test_a_sample_of_the_sweep(tmp_path, shared_ray, command):
    count = 8 if command == "extract" else 25
    ends = list(storage_sweep.sweep(command, tmp_path, lambda calls: random.Random(0).sample(calls, count)))
    assert [problem for _, problem in ends if problem] == []
    assert sum(ending != "not reached" for ending, _ in ends) > count / 2


@pytest.mark.parametrize(("format", "error"), [(Format.NATIVE, errno.ESTALE), (Format.SIGNVERSE, errno.EIO)])
def test_whichever_call_fails_a_result_is_whole_or_absent(storage, format, error):
    names = map(str, range(10**6))
    ends = list(each_call(storage, lambda: store(storage.path, next(names), format=format), error))
    complete = [path.parts[-3] for path in storage.disk.glob("*/npz/.complete")]
    assert None in ends and {one.name for one in ends if one} <= set(complete)
    assert {check_result(storage.disk, name) for name in complete} == {None}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_whichever_call_fails_a_video_is_neither_blamed_nor_cut_short(storage, name):
    path = storage.path / make_numbered_video(storage.disk / name, 120, width=320, height=192).name
    ends = list(each_call(storage, lambda: [number_of(image) for _, image in read_frames(path, 24)]))
    assert None in ends and all(one in (None, list(range(120))) for one in ends)


def test_whichever_call_fails_the_settings_stay_and_are_kept_to(storage, monkeypatch):
    store(storage.disk, "clip")
    (recipe := storage.disk / ".rayjobs/recipe.json").parent.mkdir()
    recipe.write_text('{"version": 1, "format": "native", "fps": 24}')

    def check():
        with pytest.raises(UsageError, match="--fps"):
            settings.check(storage.path, {"format": None, "fps": 30})

    assert len(list(each_call(storage, check))) > 5 and recipe.exists()


def test_whichever_call_fails_a_journal_loses_no_line(storage):
    paths = []

    def write():
        paths.append(storage.path / str(len(paths)))
        lines = LineWriter(paths[-1])
        for number in range(3):
            lines.append([{"n": number}])
        lines.close()
        return True

    assert all(each_call(storage, write))
    assert all(
        {line["n"] for line in read_lines(storage.disk / one.name, dict)} == {0, 1, 2} for one in paths
    )


def test_an_outage_is_waited_out(storage, tmp_path, extract):
    make_corpus(storage.disk, a=30, b=5)
    extract(storage.disk / "manifest.txt", tmp_path / "calm")
    storage.order(Fault("write .*/work/", times=9, error=errno.ESTALE), Fault("read /b.mp4", times=3))
    done = extract(storage.path / "manifest.txt", storage.path / "out", "--segment-frames", 12)
    assert len(storage.failed()) == 12 and "retrying" in done.stderr
    assert results(storage.disk / "out") == results(tmp_path / "calm")
    assert stray_files(storage.disk / "out") == []


@pytest.mark.parametrize("call", ["read /a.mp4", "write /out/.rayjobs/work/a/", "symlink"])
def test_an_outage_that_lasts_stops_the_run_with_its_path_and_blames_nothing(
    storage, extract, shared_ray, call
):
    arguments = storage.path / make_corpus(storage.disk, a=5).name, storage.path / "out"
    storage.order(Fault(call, times=math.inf))
    stopped = extract(*arguments, env=shared_ray.env | IMPATIENT, status=1).stderr.splitlines()[-1]
    assert "Input/output error, still after" in stopped and str(storage.path) in stopped
    assert status_of(storage.disk / "out")["pending"] == 1
    storage.order()
    assert "1 extracted" in extract(*arguments).stdout


def test_a_quota_stops_the_run_at_once(storage, extract):
    storage.order(Fault("write /out/.rayjobs/work/a/", times=math.inf, error=errno.EDQUOT))
    done = extract(make_corpus(storage.disk, a=5), storage.path / "out", status=1)
    assert "Disk quota exceeded" in done.stderr and "retr" not in done.stderr


def test_verify_rejects_no_result_that_it_could_not_read(storage):
    store(storage.disk, "clip")
    before = contents(storage.disk)
    storage.order(Fault("read .*poses.npz", times=math.inf))
    done = rayjobs("verify", storage.path, "--repair", env=IMPATIENT)
    assert done.returncode == 1 and "Input/output error" in done.stdout and contents(storage.disk) == before


def test_hard_links_are_not_needed_and_the_lack_of_symbolic_ones_is_named(storage, extract):
    manifest = make_corpus(storage.disk, a=3)
    storage.order(Fault("^link", times=math.inf, error=errno.EPERM))
    extract(manifest, storage.path / "out")

    storage.order(Fault("^symlink", times=math.inf, error=errno.EPERM))
    lack = "does not support symbolic links"
    assert lack in extract(manifest, storage.path / "other", status=1).stderr
    assert lack in rayjobs("doctor", cwd=storage.path, env={"CUDA_VISIBLE_DEVICES": ""}).stdout


def test_force_and_retry_failed_redo_what_a_clock_that_is_ahead_wrote(storage, extract):
    manifest, out = make_corpus(storage.disk, good=3, bad=1), storage.path / "out"
    (storage.disk / "bad.mp4").write_bytes(b"")
    storage.skew(300)
    extract(manifest, out, status=1)
    storage.skew(0)
    assert "earlier run" not in extract(manifest, out, "--retry-failed", status=1).stdout
    assert "1 extracted" in extract(manifest, out, "--force", status=1).stdout


def test_a_segment_of_mpeg_ts_is_read_from_near_its_start(storage):
    path = storage.path / make_numbered_video(storage.disk / "a.ts", 1000, width=640, height=384).name
    index = probe(path, for_seeking=True).index
    storage.order()
    chosen = Video(path, index=index).select(901, 921)
    frames = [number_of(frame.to_ndarray(format="rgb24")) for frame, _ in chosen]
    assert frames == list(range(900, 920)) and storage.bytes_read() < path.stat().st_size / 2


def test_a_long_listing_ends_though_calls_keep_failing(storage):
    for number in range(300):
        (storage.disk / f"{number}.mp4").touch()
    storage.order(Fault("getattr /.", times=math.inf, chance=0.1))
    assert len(read_manifest(storage.path)) == 300 and storage.failed()
