"""An extraction's Ray metrics. Prometheus sees each with `ray_` in front."""

from ray.util.metrics import Counter

from rayjobs.dataset.state import Status
from rayjobs.extract.devices import Device


class Metrics:
    def __init__(self) -> None:
        device = ("host", "gpu")
        self._frames = Counter("rayjobs_frames", "Frames estimated", device)
        self._wait = Counter("rayjobs_decoder_wait_seconds", "Time the networks waited for frames", device)
        self._crashes = Counter("rayjobs_actor_crashes", "Actors restarted with work under way", device)
        self._videos = Counter("rayjobs_videos", "Videos settled", ("status",))
        self._failures = Counter("rayjobs_failures", "Videos failed or skipped", ("status",))

    def estimated(self, device: Device, frames: int, waited_s: float) -> None:
        _add(self._frames, frames, _tags(device))
        _add(self._wait, waited_s, _tags(device))

    def crashed(self, device: Device) -> None:
        self._crashes.inc(1, _tags(device))

    def settled(self, status: Status, count: int = 1) -> None:
        for counter in (self._videos,) if status is Status.OK else (self._videos, self._failures):
            _add(counter, count, {"status": status.value})


def _add(counter: Counter, amount: float, tags: dict[str, str]) -> None:
    if amount > 0:  # Ray refuses to add nothing
        counter.inc(amount, tags)


def _tags(device: Device) -> dict[str, str]:
    return {"host": device.host, "gpu": device.gpu or "none"}
