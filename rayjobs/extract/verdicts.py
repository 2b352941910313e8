"""What follows from each thing that the actors report: the next step of a video, or the blame for a fault."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from rayjobs.dataset.charges import Try
from rayjobs.dataset.state import Status
from rayjobs.extract.backlog import Backlog
from rayjobs.extract.devices import Device, Health
from rayjobs.extract.ledger import Ledger, OutputError
from rayjobs.extract.metrics import Metrics
from rayjobs.extract.request import Request
from rayjobs.extract.schedule import Assignment, Mishap, Schedule, Verdict, Video, proven_by, to_charge
from rayjobs.extract.tasks import Cause, Estimated, Failure, Join, Joined, Outcome, Probed


class Verdicts:
    def __init__(
        self, request: Request, ledger: Ledger, backlog: Backlog, health: Health, say: Callable[[str], None]
    ) -> None:
        self.schedule = Schedule()
        self.held: set[Video] = set()
        self.say = say
        self._request, self._ledger, self._backlog, self._health = request, ledger, backlog, health
        self._summary = ledger.summary
        self._metrics = Metrics()
        self._metrics.settled(Status.FAILED, self._summary.count(Status.FAILED))  # such as missing files
        self._fresh_starts: Counter[str] = Counter()

    def take_up(self, video: Video) -> None:
        """Start on a video that was just claimed."""
        self.held.add(video)
        self.schedule.cutting.append(video)
        self._join_if_whole(video)

    def let_go(self) -> None:
        """Give up the claims of the videos that no actor is working on."""
        for video in [one for one in self.held if not one.running]:
            self._decide(video, Verdict(Status.PENDING))
            self._settle_if_idle(video)

    def finished(self, assignment: Assignment, outcome: Outcome, device: Device) -> None:
        video = assignment.video
        self.schedule.end(assignment)
        if isinstance(outcome, Failure):
            self._on_failure(assignment, outcome, device)
        elif not video.verdict:
            self._acquit(assignment, device)
            self._on_success(video, outcome, device)
        self._settle_if_idle(video)

    def interrupted(
        self,
        innocent: Sequence[Assignment],
        suspects: Sequence[Assignment],
        actor: str,
        device: Device,
        reason: str,
    ) -> None:
        charged = to_charge(suspects)
        if suspects:
            names = ", ".join(sorted({one.video.source.video_id for one in suspects}))
            self.say(f"{device}: {reason} (while on {names}); restarting the actor")
            self._metrics.crashed(device)
        for assignment in (*suspects, *innocent):
            self.schedule.end(assignment)
        if charged:
            self._charge(charged, device, reason)
        mishap = Mishap(device, reason, len(suspects), actor)
        for assignment in suspects:
            self.schedule.repeat(assignment, after=mishap)
        for assignment in reversed(innocent):
            self.schedule.repeat(assignment)
        for video in {one.video for one in (*suspects, *innocent)}:
            self._settle_if_idle(video)

    def quarantined(self, device: Device, cause: str) -> None:
        self._ledger.journal.append("quarantined", host=device.host, gpu=device.gpu, cause=cause)
        self._summary.quarantined[device] = cause
        self.say(f"{device} is quarantined for this run")

    def _on_success(self, video: Video, outcome: Probed | Estimated | Joined, device: Device) -> None:
        match outcome:
            case Probed(size, duration_s, cut_points):
                stated = math.ceil((duration_s or 0) * self._request.sampling.fps)
                video.size, video.cut_points = size, cut_points
                video.expected_frames = stated if stated > 0 else self._backlog.guess_frames(video.source)
                self._backlog.probed(video)
            case Estimated(span, frames, seconds):
                assert video.holding
                video.holding.cuts.finish(span)
                self._health.worked(device)
                self._summary.add_segment(device, frames, seconds)
                self._metrics.estimated(device, frames, seconds["wait"])
                where, elapsed_s = device._asdict(), round(seconds["elapsed"], 3)
                self._ledger.journal.append(
                    "segment",
                    video=video.source.video_id,
                    start=span.start,
                    frames=frames,
                    seconds=elapsed_s,
                    **where,
                )
                self._join_if_whole(video)
            case Joined(join_s, warning):
                self._summary.seconds["write"] += join_s
                if warning:
                    self.say(warning)
                self._decide(video, Verdict(Status.OK))

    def _join_if_whole(self, video: Video) -> None:
        holding = video.holding
        # Segments past the end may still be out, and would write into a workspace that the join removes.
        if holding and not video.running and (spans := holding.cuts.whole()):
            self.schedule.drop(video)
            format, delete_source = self._ledger.format, self._ledger.may_delete(video.source)
            task = Join(
                video.source, video.size, holding.workspace, spans, format, holding.claim, delete_source
            )
            self.schedule.add(Assignment(video, task), urgent=True)

    def _on_failure(self, assignment: Assignment, failure: Failure, device: Device) -> None:
        video = assignment.video
        if failure.cause is Cause.OUTPUT:
            raise OutputError(self._request.dataset, failure.message)
        if failure.cause is Cause.VIDEO:
            self._decide(video, Verdict(Status.FAILED, failure.message))
        elif failure.cause is Cause.STALE:
            self._fresh_starts[video.source.video_id] += not video.verdict
            is_hopeless = self._fresh_starts[video.source.video_id] > self._request.patience.video_tries
            self._decide(
                video, Verdict(Status.FAILED if is_hopeless else Status.PENDING, failure.message, False)
            )
        elif not video.source.is_readable():
            self._decide(video, Verdict(Status.FAILED, failure.message, lasts=False))
        elif assignment.is_trial and device in video.crashed_on:  # no other device is left to ask
            self._decide(video, Verdict(Status.FAILED, f"{failure.message} (on {device.host})", lasts=False))
        else:
            reason = f"it cannot read videos that others can: {failure.message}"
            self.schedule.repeat(assignment, after=Mishap(device, reason, 1))

    def _charge(self, assignment: Assignment, device: Device, reason: str) -> None:
        video = assignment.video
        video.tries = [*video.tries, Try(device.host, device.gpu, reason, assignment.task.label)]
        self._ledger.record_tries(video)
        if len(video.tries) >= self._request.patience.video_tries:
            self._decide(video, Verdict(Status.SKIPPED, "it kept bringing its actor down"))

    def _acquit(self, assignment: Assignment, device: Device) -> None:
        """The task has succeeded, so its tries are taken back."""
        video = assignment.video
        standing = [one for one in video.tries if one.work != assignment.task.label]
        if standing != video.tries:
            video.tries = standing
            self._ledger.record_tries(video)
        for mishap in proven_by(assignment, device):
            if self._health.failed_on_good_work(mishap.actor, mishap.device, mishap.reason):
                self.quarantined(mishap.device, mishap.reason)
        if not video.suspected:
            video.crashed_on.clear()

    def _decide(self, video: Video, verdict: Verdict) -> None:
        video.verdict = video.verdict or verdict
        self.schedule.drop(video)

    def _settle_if_idle(self, video: Video) -> None:
        if not video.verdict or video.running:
            return
        self.held.discard(video)
        self._backlog.probing.discard(video)
        status, cause, _ = self._ledger.settle(video, video.verdict)
        if status is Status.PENDING:
            self._backlog.put_back(video.source)
            return
        self._metrics.settled(status)
        if status is not Status.OK:
            self.say(f"{status}: {video.source.path}: {cause}")
