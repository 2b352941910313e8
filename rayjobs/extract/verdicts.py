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
from rayjobs.extract.schedule import Assignment, Schedule, Video, acquit, to_charge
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

    def finished(self, assignment: Assignment, outcome: Outcome, device: Device) -> None:
        video = assignment.video
        self.schedule.end(assignment)
        if isinstance(outcome, Failure):
            self._on_failure(video, outcome)
        elif not video.verdict:
            self._acquit(assignment, device)
            self._on_success(video, outcome, device)
        self._settle_if_idle(video)

    def interrupted(
        self, innocent: Sequence[Assignment], suspects: Sequence[Assignment], device: Device, reason: str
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
        for assignment in suspects:
            assignment.video.crashed_on.add(device)
            self.schedule.repeat(assignment, as_trial=True)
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
            case Probed(size, duration_s):
                stated = math.ceil((duration_s or 0) * self._request.sampling.fps)
                video.size = size
                video.expected_frames = stated if stated > 0 else self._backlog.guess_frames(video.source)
                self._backlog.probed(video)
            case Estimated(span, frames, seconds):
                assert video.holding
                video.holding.cuts.finish(span)
                self._health.worked(device)
                self._summary.add_segment(device, frames, seconds)
                self._metrics.estimated(device, frames, seconds["wait"])
                where, busy_s = device._asdict(), round(seconds["busy"], 3)
                self._ledger.journal.append(
                    "segment",
                    video=video.source.video_id,
                    start=span.start,
                    frames=frames,
                    seconds=busy_s,
                    **where,
                )
                self._join_if_whole(video)
            case Joined(join_s, warning):
                self._summary.seconds["write"] += join_s
                if warning:
                    self.say(warning)
                self._decide(video, Status.OK)

    def _join_if_whole(self, video: Video) -> None:
        holding = video.holding
        # Segments past the end may still be out, and would write into a workspace that the join removes.
        if holding and not video.running and (spans := holding.cuts.whole()):
            self.schedule.drop(video)
            task = Join(
                video.source, video.size, holding.workspace, spans, self._ledger.format, holding.claim
            )
            self.schedule.add(Assignment(video, task), urgent=True)

    def _on_failure(self, video: Video, failure: Failure) -> None:
        if failure.cause is Cause.OUTPUT:
            raise OutputError(self._request.dataset, failure.message)
        if failure.cause is Cause.VIDEO:
            self._decide(video, Status.FAILED, failure.message)
        else:
            self._decide(video, Status.PENDING, failure.message)

    def _charge(self, assignment: Assignment, device: Device, reason: str) -> None:
        video = assignment.video
        video.tries = [*video.tries, Try(device.host, device.gpu, reason, assignment.task.label)]
        self._ledger.record_tries(video)
        if len(video.tries) >= self._request.patience.video_tries:
            self._decide(video, Status.SKIPPED, "it kept bringing its actor down")

    def _acquit(self, assignment: Assignment, device: Device) -> None:
        withdrawn = acquit(assignment)
        if withdrawn:
            self._ledger.record_tries(assignment.video)
        for one in withdrawn:
            blamed = Device(one.host, one.gpu)
            if blamed != device and blamed.gpu and self._health.crashed_on_good_work(blamed, one.reason):
                self.quarantined(blamed, one.reason)
        if not assignment.video.suspected:
            assignment.video.crashed_on.clear()

    def _decide(self, video: Video, status: Status, cause: str = "") -> None:
        video.verdict = video.verdict or (status, cause)
        self.schedule.drop(video)

    def _settle_if_idle(self, video: Video) -> None:
        if not video.verdict or video.running:
            return
        (status, cause), source = video.verdict, video.source
        if status is Status.PENDING:
            self._fresh_starts[source.video_id] += 1
            if self._fresh_starts[source.video_id] > self._request.patience.video_tries:
                status = Status.FAILED
        self.held.discard(video)
        self._backlog.probing.discard(video)
        status = self._ledger.settle(video, status, cause)
        if status is Status.PENDING:
            self._backlog.put_back(source)
            return
        self._metrics.settled(status)
        if status is not Status.OK:
            self.say(f"{status}: {source.path}: {cause}")
