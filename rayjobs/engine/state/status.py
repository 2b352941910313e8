"""A dataset's progress, folded from its journals, plans, claims and markers. Needs no cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rayjobs.dataset.layout import completed_ids, is_mapped, state_folder, video_ids
from rayjobs.engine.state.failures import Attempt, Status
from rayjobs.engine.state.journal import Event, read_journals
from rayjobs.engine.state.plans import Missing, read_plans
from rayjobs.engine.state.recipes import finished_results
from rayjobs.errors import UsageError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.leases import claimed_keys, living_holders
from rayjobs.storage.reading import is_folder
from rayjobs.storage.records import convert

SPEED_WINDOW_S = 600.0

_Order = tuple[int, float]


class FinishedSegment(NamedTuple):
    time: float  # when it ended
    frames: int
    seconds: float  # that its actor spent on it
    host: str
    gpu: str | None


class VideoFailure(NamedTuple):
    status: Status
    cause: str
    tries: list[Attempt]


class Quarantine(NamedTuple):
    host: str
    gpu: str | None
    cause: str


@dataclass
class State:
    statuses: dict[str, Status] = field(default_factory=dict)
    failures: dict[str, VideoFailure] = field(default_factory=dict)  # of the failed and the skipped
    segments: list[FinishedSegment] = field(default_factory=list)  # oldest first
    quarantined: list[Quarantine] = field(default_factory=list)  # in the current runs, else the last run
    running_jobs: int = 0
    slurm_jobs: set[str] = field(default_factory=set)  # in which runs were started
    gpus_at_work: int = 0
    frames_per_s: float | None = None  # lately, or in the last run
    eta_s: float | None = None

    def counts(self) -> dict[Status, int]:
        counts = Counter(self.statuses.values())
        return {status: counts[status] for status in Status}

    def by_cause(self) -> list[tuple[Status, str, list[str]]]:
        """Failed and skipped videos, the commonest cause first."""
        groups = defaultdict(list)
        for video_id, failure in sorted(self.failures.items()):
            groups[failure.status, failure.cause].append(video_id)
        return sorted(((*key, ids) for key, ids in groups.items()), key=lambda group: -len(group[2]))


@dataclass
class _Run:
    started: float  # by its own host's clock, as its segments' times are
    order: _Order
    plan: str | None
    retries: bool  # failed and skipped videos
    slurm_job: str | None
    gpus: int = 0
    segments: list[FinishedSegment] = field(default_factory=list)
    quarantined: list[Quarantine] = field(default_factory=list)


def read_state(dataset: Path) -> State:
    refresh_from_root(dataset)
    if not is_folder(dataset):
        raise UsageError(f"{dataset}: no such dataset folder")
    runs, outcomes, frames = _fold(dataset)
    plans, missing = read_plans(dataset)
    _add_missing(outcomes, missing)
    holders = living_holders(state_folder(dataset))
    living = [runs[holder] for holder in holders if holder in runs]
    state = State(statuses=dict.fromkeys(set(outcomes).union(*plans.values()), Status.PENDING))
    # A run looks again for what was missing, and while it retries, no older failure stands.
    _forget(outcomes, runs.values(), plans, lasting_too=False)
    _forget(outcomes, (run for run in living if run.retries), plans, lasting_too=True)
    for video_id, event in outcomes.items():
        if event["event"] in (Status.FAILED, Status.SKIPPED):
            state.statuses[video_id] = Status(event["event"])
    # The results, not the journals, say what is complete: they can be copied in or deleted.
    complete: Iterable[str] = completed_ids(dataset)
    if is_mapped(dataset):
        present = video_ids(dataset)
        state.statuses = dict.fromkeys(present, Status.PENDING) | state.statuses
        complete = finished_results(dataset, present)
    state.statuses.update(dict.fromkeys(complete, Status.OK))
    state.statuses.update(dict.fromkeys(claimed_keys(state_folder(dataset), holders), Status.RUNNING))
    for video_id, event in outcomes.items():
        if (status := state.statuses[video_id]) in (Status.FAILED, Status.SKIPPED):
            tries = convert(event.get("tries"), list[Attempt]) or []
            state.failures[video_id] = VideoFailure(status, event["cause"], tries)

    current = living or sorted(runs.values(), key=lambda run: run.order)[-1:]
    state.running_jobs = len(living)
    state.slurm_jobs = {run.slurm_job for run in runs.values() if run.slurm_job}
    state.gpus_at_work = sum(run.gpus for run in living)
    state.segments = sorted((one for run in runs.values() for one in run.segments), key=lambda one: one.time)
    state.quarantined = [quarantine for run in current for quarantine in run.quarantined]
    state.frames_per_s = sum(_frames_per_s(run, bool(living)) for run in current) or None
    state.eta_s = _eta_s(state, frames) if living else None
    return state


def _fold(dataset: Path) -> tuple[dict[str, _Run], dict[str, Event], Counter[str]]:
    """The runs by name; each video's latest outcome; and the frames done of each video."""
    runs: dict[str, _Run] = {}
    outcomes: dict[str, Event] = {}
    frames: Counter[str] = Counter()
    for writer, event in read_journals(dataset):
        match event["event"]:
            case "started":
                runs[writer] = _Run(
                    event["time"],
                    _order(event),
                    event.get("plan"),
                    bool(event.get("retries")),
                    event.get("slurm_job"),
                )
            case "segment" if writer in runs:
                work = event["time"], event["frames"], event["seconds"]
                runs[writer].segments.append(FinishedSegment(*work, event["host"], event.get("gpu")))
                frames[event["video"]] += event["frames"]
            case "gpus" if writer in runs:
                runs[writer].gpus = event["count"]
            case "quarantined" if writer in runs:
                runs[writer].quarantined.append(Quarantine(event["host"], event.get("gpu"), event["cause"]))
            case "ok" | "failed" | "skipped" | "reset":
                event["writer"] = writer
                if _supersedes(event, outcomes.get(event["video"])):
                    outcomes[event["video"]] = event
    return runs, outcomes, frames


def _order(event: Event) -> _Order:
    """The first release's events come before all others, and have only their times."""
    return (event["order"], 0.0) if event.get("order") else (0, event["time"])


def _supersedes(event: Event, other: Event | None) -> bool:
    """Of runs side by side, a failure stands: a result, if there is one, outranks it anyway."""
    if other is None or other["writer"] == event["writer"]:
        return True
    return _order(event) > _order(other) or (_order(event) == _order(other) and "cause" in event)


def _add_missing(outcomes: dict[str, Event], missing: Iterable[Missing]) -> None:
    for one in missing:
        for cause, ids in one.causes.items():
            event = {"event": Status.FAILED, "order": one.order, "time": 0.0, "cause": cause, "lasts": False}
            later = {key for key in outcomes.keys() & ids if _order(outcomes[key]) >= _order(event)}
            outcomes.update((key, event) for key in ids if key not in later)


def _forget(
    outcomes: dict[str, Event], runs: Iterable[_Run], plans: dict[str, set[str]], lasting_too: bool
) -> None:
    """Drop the outcomes from before a run's start on the videos of its plan."""
    latest_starts = {run.plan: run.order for run in sorted(runs, key=lambda run: run.order)}
    for plan, started in latest_starts.items():
        for video_id in outcomes.keys() & plans.get(plan or "", ()):
            event = outcomes[video_id]
            if _order(event) < started and (lasting_too or event.get("lasts") is False):
                del outcomes[video_id]


def _frames_per_s(run: _Run, is_running: bool) -> float:
    if not run.segments:
        return 0.0
    end = run.segments[-1].time
    start = max(run.started, end - SPEED_WINDOW_S) if is_running else run.started
    return sum(one.frames for one in run.segments if one.time >= start) / max(end - start, 1e-3)


def _eta_s(state: State, frames: Counter[str]) -> float | None:
    """Takes the videos left to be as long as the finished ones. The longest go first, so it errs late."""
    finished = [count for video_id, count in frames.items() if state.statuses.get(video_id) is Status.OK]
    if not finished or not state.frames_per_s:
        return None
    mean = sum(finished) / len(finished)
    left = (key for key, status in state.statuses.items() if status in (Status.PENDING, Status.RUNNING))
    return sum(max(mean - frames[video_id], 0.0) for video_id in left) / state.frames_per_s
