"""What a run did, and where its time went."""

import shlex
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from rayjobs.dataset.charges import Try
from rayjobs.dataset.state import Status
from rayjobs.extract.devices import Device
from rayjobs.extract.wording import duration, trouble_lines, try_line
from rayjobs.text import counted, printable_lines

WORK_LEFT = 75  # EX_TEMPFAIL: the exit status that asks to be run again
_STARVED_SHARE = 0.15


@dataclass
class Summary:
    dataset: Path
    videos: int
    extracted: int = 0
    already_complete: int = 0
    by_others: int = 0
    troubles: dict[tuple[Status, str], list[tuple[str, list[str]]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    has_old_troubles: bool = False
    quarantined: dict[Device, str] = field(default_factory=dict)
    frames: int = 0
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # summed over actors
    devices: set[Device] = field(default_factory=set)
    on_gpu: bool = False
    is_drained: bool = False
    working_s: float = 0.0  # from the first task to the last
    _work_began: float | None = None

    def count(self, status: Status) -> int:
        return sum(len(videos) for (one, _), videos in self.troubles.items() if one is status)

    @property
    def troubled(self) -> int:
        return sum(map(len, self.troubles.values()))

    @property
    def settled(self) -> int:
        return self.extracted + self.already_complete + self.by_others + self.troubled

    @property
    def exit_status(self) -> int:
        return WORK_LEFT if self.is_drained else int(bool(self.troubles))

    def add_trouble(
        self, status: Status, cause: str, name: str, tries: Sequence[Try] = (), is_old: bool = False
    ) -> None:
        self.troubles[status, cause].append((name, [try_line(**asdict(one)) for one in tries]))
        self.has_old_troubles |= is_old

    def add_segment(self, device: Device, frames: int, seconds: dict[str, float]) -> None:
        self.frames += frames
        for stage, spent_s in seconds.items():
            self.seconds[stage] += spent_s
        self.devices.add(device)

    def begin_work(self) -> None:
        self._work_began = self._work_began or time.monotonic()

    def end_work(self) -> None:
        self.working_s = time.monotonic() - (self._work_began or time.monotonic())

    def __str__(self) -> str:
        return printable_lines("\n".join([self._headline(), *self._speed(), *self._faults()]))

    def _headline(self) -> str:
        counts = {
            "already complete": self.already_complete,
            "done by other jobs": self.by_others,
            "failed": self.count(Status.FAILED),
            "skipped": self.count(Status.SKIPPED),
            "left for the next run": self.videos - self.settled,
        }
        parts = [f"{self.extracted:,} extracted", *(f"{n:,} {what}" for what, n in counts.items() if n)]
        return f"{counted(self.videos, 'video')} in {self.dataset}: {', '.join(parts)}"

    def _speed(self) -> Iterator[str]:
        if not self.frames:
            return
        where = counted(len(self.devices), "GPU") if self.on_gpu else "CPUs"
        rate = self.frames / max(self.working_s, 1e-3)
        work = f"{counted(self.frames, 'frame')} in {duration(self.working_s)}"
        yield f"{work} on {where}: {rate:,.1f} frames/s"
        stages = (
            f"{stage} {duration(self.seconds[stage])}" for stage in ("decode", "detect", "pose", "write")
        )
        waited = self.seconds["wait"] / max(self.seconds["busy"], 1e-9)
        yield f"Time over all actors: {', '.join(stages)}; the networks waited {waited:.0%} for the decoder"
        if self.on_gpu and waited > _STARVED_SHARE:
            yield ("Decoding held the GPUs back. Ask Slurm for more CPUs a GPU, or try --decoder nvdec.")

    def _faults(self) -> Iterator[str]:
        for (status, cause), videos in sorted(self.troubles.items(), key=lambda item: -len(item[1])):
            yield from trouble_lines(status, cause, videos)
        for device, cause in self.quarantined.items():
            yield f"Quarantined: {device}: {cause}"
        if self.has_old_troubles:
            yield "Videos that failed in an earlier run were not tried again; --retry-failed tries them."
        if self.troubles:
            yield f"All failures: rayjobs status {shlex.quote(str(self.dataset))} --json"
