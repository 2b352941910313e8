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
        for counter, amount in ((self._frames, frames), (self._wait, waited_s)):
            if amount > 0:  # Ray refuses to add nothing
                counter.inc(amount, _tags(device))

    def crashed(self, device: Device) -> None:
        self._crashes.inc(1, _tags(device))

    def settled(self, status: Status) -> None:
        self._videos.inc(1, {"status": status.value})
        if status is not Status.OK:
            self._failures.inc(1, {"status": status.value})


def _tags(device: Device) -> dict[str, str]:
    return {"host": device.host, "gpu": device.gpu or "none"}
