"""The scheduler's choices, with stand-ins for its actors."""

from pathlib import Path
from unittest.mock import MagicMock

from rayjobs.engine.actors.worker import Finished, Phase
from rayjobs.engine.job import RunOptions
from rayjobs.engine.messages import Cause, Failure
from rayjobs.engine.scheduling.retry import VideoState
from rayjobs.engine.scheduling.scheduler import Scheduler
from rayjobs.engine.summary import Summary
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.storage import retries


def test_a_leaving_actor_pauses_after_an_error_of_the_storage(shared_ray, monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_S", 3600)
    monkeypatch.setattr(retries, "_LONGEST_PAUSE_S", 3600)
    worker = MagicMock(phase=Phase.READY, is_leaving=True, is_isolated=False, is_crowded_out=False)
    backlog = MagicMock()
    backlog.to_probe.side_effect = [[VideoState(VideoFile(Entry("a", "/a.mp4", 1), 1, 1))], []]
    store = MagicMock(summary=Summary(Path(), 1, "done"))
    pool = MagicMock(workers=[worker], active=[worker])
    scheduler = Scheduler(MagicMock(), RunOptions(), store, backlog, pool, MagicMock())
    scheduler.dispatch()
    (assignment,) = worker.start.call_args.args

    scheduler.handle((worker, Finished(assignment, Failure(Cause.STORAGE, "Input/output error"))))
    scheduler.dispatch()

    assert worker.start.call_count == 1
