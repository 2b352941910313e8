import pytest

from rayjobs.engine.state.failures import Status
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.plans import Plan
from rayjobs.engine.state.status import read_state
from rayjobs.errors import UsageError
from rayjobs.storage.leases import Leases
from tests.support.commands import rayjobs
from tests.support.corpora import status_of


def mark_complete(dataset, video_id):
    folder = dataset / video_id / "npz"
    folder.mkdir(parents=True)
    for name in ("poses.npz", ".complete"):
        (folder / name).touch()


def test_status_groups_failures_and_survives_a_torn_last_line(tmp_path):
    Plan(tmp_path, ["done", "cut-1", "cut-2", "empty", "waiting", "deleted"])
    mark_complete(tmp_path, "done")
    journal = Journal(tmp_path, "run")
    journal.append("started")
    journal.append("ok", video="deleted")
    journal.append("quarantined", host="n1", gpu="3", cause="no driver")
    for video_id, cause in (("empty", "it is empty"), ("cut-1", "it is cut"), ("cut-2", "it is cut")):
        journal.append("failed", video=video_id, cause=cause)
    with (tmp_path / ".rayjobs/journal/run.jsonl").open("ab") as file:
        file.write(b'{"version": 1, "event": "failed", "video": "waiting", "cau\xe2\0\0')

    status = status_of(tmp_path)

    assert [status[key] for key in Status] == [1, 3, 0, 0, 2]
    assert [group["videos"] for group in status["failures"]] == [["cut-1", "cut-2"], ["empty"]]
    text = rayjobs("status", tmp_path).stdout
    assert "2 failed: it is cut" in text and "n1 GPU 3: no driver" in text


def test_the_latest_verdict_counts_and_a_result_outranks_them_all(tmp_path):
    journal = Journal(tmp_path)
    for video_id in ("repaired", "copied-in"):
        journal.append("failed", video=video_id, cause="damaged")
    journal.reset("repaired", "verify")
    mark_complete(tmp_path, "copied-in")
    assert read_state(tmp_path).statuses == {"repaired": Status.PENDING, "copied-in": Status.OK}


def test_a_journal_of_a_later_release_is_refused_by_name(tmp_path):
    Journal(tmp_path, "future").append("ok", video="a", version=2)
    with pytest.raises(UsageError, match=r"future\.jsonl: written by a newer rayjobs"):
        read_state(tmp_path)


def test_status_of_a_missing_folder_is_wrong_usage(tmp_path):
    done = rayjobs("status", tmp_path / "typo")
    assert done.returncode == 2 and "typo" in done.stderr


def test_failures_that_a_later_run_takes_up_again_are_pending(tmp_path):
    plan, earlier = Plan(tmp_path, ["missing", "damaged"]), Journal(tmp_path)
    earlier.append("failed", video="missing", cause="not found", lasts=False, time=1)
    earlier.append("failed", video="damaged", cause="damaged", lasts=True, time=1)
    with Leases(tmp_path / ".rayjobs") as leases:
        Journal(tmp_path, leases.holder).append("started", plan=plan.name, retries=True)
        assert read_state(tmp_path).counts()[Status.PENDING] == 2
    assert read_state(tmp_path).statuses == {"missing": Status.PENDING, "damaged": Status.FAILED}


def test_events_are_ordered_without_the_hosts_clocks(tmp_path):
    Journal(tmp_path, "ahead").append("failed", video="a", cause="damaged", time=2e9)
    Journal(tmp_path, "behind").append("reset", video="a", time=1e9)
    assert read_state(tmp_path).statuses == {"a": Status.PENDING}
    Journal(tmp_path, "further-behind").append("failed", video="a", cause="again", time=1e8)
    assert read_state(tmp_path).failures["a"].cause == "again"
