"""slurm/extract_array.slurm, on real Slurm."""

import json
import re
import sys

import pytest

import rayjobs
from rayjobs.storage.leases import Leases
from tests.support.commands import wait_until
from tests.support.corpora import events, make_clip, make_corpus, status_of
from tests.support.slurm_lab import ARRAY_SCRIPT


@pytest.fixture
def submit(slurm_lab, tmp_path, marker_model):
    def sbatch(*words, **variables):
        usual = {"RUNTIME_ROOT": tmp_path, "RAYJOBS_MODEL": marker_model, "OPTIMIZED_PROVIDER": "cpu"}
        variables = {**usual, "OPTIMIZED_DETECT_RESOLUTION": 128, "RAYJOBS_WORKERS": 1, **variables}
        return slurm_lab.sbatch(*words, env=variables, cwd=tmp_path)

    return sbatch


def make_claims(folder, *video_ids):
    folder.mkdir(parents=True)
    for video_id in video_ids:
        (folder / f"{video_id}.claim").touch()
    return folder


def status_lines(root, video_id):
    return [json.loads(line) for line in (root / f"video_status/{video_id}.jsonl").read_text().splitlines()]


def test_tasks_take_their_lines_and_keep_the_old_pipelines_files(slurm_lab, tmp_path, submit):
    make_corpus(tmp_path / "raw_video", first=6, empty=1, in_other=6, not_ours=6)
    (tmp_path / "raw_video/empty.mp4").write_bytes(b"")
    make_clip(tmp_path / "scratch raw/-fast.mp4", 7)
    finished = tmp_path / "scratch dataset/in_other/npz"
    finished.mkdir(parents=True)
    for name in ("poses.npz", ".complete"):
        (finished / name).touch()
    (tmp_path / "ids.txt").write_bytes(
        b"\xef\xbb\xbffirst\r\nraw_video/empty.mp4\r\n-fast\r\nin_other\r\nnot_ours\r\n"
    )
    claims = make_claims(tmp_path / "slurm/state/claims", "first", "empty", "-fast", "in_other", "not_ours")

    job = submit(
        *("--array=0,1,7", "--output=task-%a.log", ARRAY_SCRIPT, "ids.txt"),
        VIDEOS_PER_JOB=2,
        SCRATCH_RAW_VIDEO_DIR=tmp_path / "scratch raw",
        SCRATCH_DATASET_DIR=tmp_path / "scratch dataset",
        DELETE_SOURCE_ON_SUCCESS=1,
        OPTIMIZED_FRAME_STRIDE=2,
        OPTIMIZED_IO_BINDING=1,
        TMP_ROOT=tmp_path / "tmp",
    )
    slurm_lab.wait_until(lambda: not slurm_lab.queued_jobs(), "the tasks to end")

    logs = "".join(path.read_text() for path in tmp_path.glob("task-*.log"))
    assert [slurm_lab.job(f"{job}_{task}")["ExitCode"] for task in (0, 1)] == ["1:0", "0:0"], logs
    assert (
        "no longer needed, and ignored: OPTIMIZED_IO_BINDING" in logs and "no video on lines 15 to 16" in logs
    )
    assert rayjobs.load(tmp_path / "scratch dataset/-fast").frame_index.tolist() == [1, 3, 5, 7]
    assert [path.parts[-3] for path in tmp_path.glob("dataset/*/npz/.complete")] == ["first"]
    assert "output_mode=single_poses_npy" in (tmp_path / "dataset/first/npz/.complete").read_text()
    assert sorted(path.stem for path in tmp_path.glob("*raw*/*.mp4")) == ["empty", "in_other", "not_ours"]
    assert [path.name for path in claims.iterdir()] == ["not_ours.claim"]

    running, ok = status_lines(tmp_path, "first")
    now = ok["recorded_at"]
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d", now)
    updates = {"process_status": "ok", "last_error": "", "updated_at": now}
    assert ok == {"video_ids": ["first"], "updates": updates, "recorded_at": now}
    assert running["updates"]["process_status"] == "running"
    failed = status_lines(tmp_path, "empty")[-1]["updates"]
    assert failed["process_status"] == "failed" and "empty" in failed["last_error"]
    assert status_lines(tmp_path, "in_other")[-1]["updates"]["process_status"] == "ok"


def test_a_gpu_that_will_not_start_costs_no_video(slurm_lab, tmp_path, submit):
    """The lab's GPUs are fake, so CUDA really fails."""
    manifest = make_corpus(tmp_path / "raw_video", a=3)
    claims = make_claims(tmp_path / "claims", "a")
    job = submit(
        ARRAY_SCRIPT,
        MANIFEST=manifest,
        CLAIM_DIR=claims,
        OPTIMIZED_PROVIDER=None,
        MAX_GPU_INIT_RETRIES=2,
        DELETE_SOURCE_ON_SUCCESS=1,
    )
    ended = slurm_lab.wait_for_job(job)
    log = slurm_lab.job_log(job)
    assert (ended["ExitCode"], ended["NumCPUs"], ended["TimeLimit"]) == ("1:0", "8", "1-00:00:00"), log
    assert re.search(rf"no GPU is left.*\n  {ended['BatchHost']} GPU 0: the GPU did not start", log)
    assert "Traceback" not in log
    assert status_of(tmp_path / "dataset")["pending"] == 1
    assert (tmp_path / "raw_video/a.mp4").exists() and not any(claims.iterdir())


def test_the_warning_signal_drains_and_the_requeued_task_resumes(slurm_lab, tmp_path, submit):
    manifest = make_corpus(tmp_path / "raw_video", long=400, held=5)
    with Leases(tmp_path / "dataset/.rayjobs") as other_job:
        assert other_job.acquire("held")  # So the task can't end before a slow signal reaches it.
        job = submit(ARRAY_SCRIPT, manifest, "--segment-frames", 10)
        slurm_lab.wait_until(lambda: events(tmp_path / "dataset", "segment"), "a first segment")
        slurm_lab.output("scancel", "--batch", "--signal=USR1", job)
        slurm_lab.wait_until(lambda: slurm_lab.job(job)["Restarts"] == "1", "the requeue")

    ended = slurm_lab.wait_for_job(job)

    assert (ended["JobState"], ended["Restarts"]) == ("COMPLETED", "1"), slurm_lab.job_log(job)
    assert sum(event["frames"] for event in events(tmp_path / "dataset", "segment")) == 400 + 5
    assert len(rayjobs.load(tmp_path / "dataset/long")) == 400


@pytest.mark.parametrize("activates", [True, False])
def test_conda_is_activated_with_its_libraries_first_or_the_task_fails(
    slurm_lab, tmp_path, submit, activates
):
    (tmp_path / "ids.txt").write_text("a\n")
    claims = make_claims(tmp_path / "state/slurm/state/claims", "a")
    program = tmp_path / "env/bin/rayjobs"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!{sys.executable}\nimport os; print(os.environ['LD_LIBRARY_PATH'])\n")
    program.chmod(0o755)
    (tmp_path / "conda.sh").write_text(f'conda() {{ [[ $2 == poses ]] && CONDA_PREFIX="{tmp_path}/env"; }}\n')

    job = submit(
        *(ARRAY_SCRIPT, "ids.txt"),
        CONDA_SH=tmp_path / "conda.sh",
        CONDA_ENV="poses" if activates else "typo",
        STATE_ROOT=tmp_path / "state",
        LD_LIBRARY_PATH="/site/lib",
    )

    assert slurm_lab.wait_for_job(job)["JobState"] == ("COMPLETED" if activates else "FAILED")
    assert (f"{tmp_path}/env/lib:/site/lib" if activates else "could not activate") in slurm_lab.job_log(job)
    assert not any(claims.iterdir())


def test_the_last_task_requeues_only_itself(slurm_lab, tmp_path, submit):
    manifest = make_corpus(tmp_path / "raw_video", a=2, held=2)
    with Leases(tmp_path / "dataset/.rayjobs") as other_job:
        assert other_job.acquire("held")
        job = submit("--array=0-1%1", ARRAY_SCRIPT, manifest, VIDEOS_PER_JOB=1)
        slurm_lab.wait_until(lambda: len(events(tmp_path / "dataset", "started")) == 2, "the last task")
        slurm_lab.output("scancel", "--batch", "--signal=USR1", f"{job}_1")
        wait_until(lambda: slurm_lab.job(f"{job}_1")["Restarts"] == "1", "the last task's requeue")
    assert [slurm_lab.job(f"{job}_0")[key] for key in ("JobState", "Restarts")] == ["COMPLETED", "0"]
