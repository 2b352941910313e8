"""Timing one choice of settings on excerpts of videos, with the actors that one GPU or node would run."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rayjobs.cluster.session import living_nodes
from rayjobs.console import say
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.engine.actors.shares import Node, Share, cpu_share, share_of
from rayjobs.engine.job import MAX_DECODING_THREADS
from rayjobs.errors import RayjobsError, VideoError
from rayjobs.extract.job import Loader, PosePlacement, set_up_timeout_s
from rayjobs.extract.request import Request
from rayjobs.extract.segment import ModelError, SegmentRunner
from rayjobs.extract.survey import Readable
from rayjobs.hardware import Cpus, Machine, keep_to, this_machine
from rayjobs.storage.retries import StorageError

_QUIET_WAIT_S = 10
_WARMED_EXCERPTS = 8


class Excerpt(NamedTuple):
    place: int  # in the list of all
    video: Readable
    numbers: range


class Measurement(NamedTuple):
    rate: float  # frames a second
    frames: dict[int, PoseFrames]  # by the excerpt's place
    warnings: list[str]


class TrialActor:
    def set_up(
        self, request: Request, loader: Loader, threads: int, cpus: Cpus, first: Sequence[Excerpt]
    ) -> None:
        if cpus:
            keep_to(cpus)
        self._model = loader(request, request.hardware.provider, request.hardware.batch_size, threads)
        self._runner = SegmentRunner(self._model, request.sampling, threads)
        decoders = min(threads, MAX_DECODING_THREADS) + self._model.reader.spare_decoders
        self._callers = decoders + 1 if self._model.runtime.on_gpu else 1
        # A tight detector is loaded for each shape of picture, which a long run would not notice.
        for excerpt in {one.video.extent.size: one for one in first}.values():
            self._estimate(excerpt._replace(numbers=excerpt.numbers[:1]), 0)

    def measure(self, excerpts: Sequence[Excerpt], seconds: float) -> Measurement:
        """In their order, until the time is up."""
        deadline = time.monotonic() + seconds

        def estimate(excerpt: Excerpt) -> tuple[PoseFrames, float] | None:
            left_s = deadline - time.monotonic()
            is_due = left_s > 0 or excerpt is excerpts[0]
            return self._estimate(excerpt, left_s / self._callers) if is_due else None

        with ThreadPoolExecutor(self._callers) as callers:
            outcomes = zip(excerpts, callers.map(estimate, excerpts), strict=True)
            done = {excerpt.place: outcome for excerpt, outcome in outcomes if outcome}
        frames = {place: found for place, (found, _) in done.items()}
        rate = sum(map(len, frames.values())) / (sum(busy_s for _, busy_s in done.values()) or 1)
        return Measurement(rate, frames, [*self._model.runtime.warnings, *self._model.runtime.notes])

    def _estimate(self, excerpt: Excerpt, limit_s: float) -> tuple[PoseFrames, float] | None:
        source, extent, _ = excerpt.video
        try:
            with suppress(VideoError, StorageError):
                frames, seconds = self._runner.estimate(
                    source.path, excerpt.numbers, limit_s=limit_s, timeline=extent.timeline
                )
                return frames, seconds["busy"]
        except ModelError as failed:
            raise failed.error from None
        return None


class Trial(NamedTuple):
    actors: list[Any]
    timeout_s: float

    def measure(self, excerpts: Sequence[Excerpt], seconds: float) -> Measurement:
        """All actors at once, since they slow each other."""
        hands = _deal(excerpts, len(self.actors))
        calls = [actor.measure.remote(hand, seconds) for actor, hand in zip(self.actors, hands, strict=True)]
        parts: list[Measurement] = results_of(calls, seconds + self.timeout_s)
        return Measurement(
            sum(part.rate for part in parts),
            {place: frames for part in parts for place, frames in part.frames.items()},
            sorted({warning for part in parts for warning in part.warnings}),
        )


class Reservation:
    """One GPU, or else the largest node, kept for all the trials so that their figures compare."""

    def __init__(self, on_gpu: bool, loader: Loader) -> None:
        self.on_gpu, self._loader = on_gpu, loader
        cpus = 0 if on_gpu else max(node["Resources"].get("CPU", 0) for node in living_nodes().values())
        if not on_gpu and not cpus:
            raise RayjobsError("no node of this cluster has CPUs for actors")
        self._group = placement_group([{"GPU": 1} if on_gpu else {"CPU": cpus}])
        if not self._group.wait(_QUIET_WAIT_S):
            say(f"Waiting for {'a GPU' if on_gpu else 'a node'} that no other job is using.")
        self._inside = {"num_cpus": 0, "scheduling_strategy": PlacementGroupSchedulingStrategy(self._group)}
        [(node_id, self.machine)] = results_of([ray.remote(_describe).options(**self._inside).remote()])
        record = living_nodes()[node_id]
        counts = (int(record["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
        self.node = Node.of(node_id, record["NodeManagerHostname"], next(counts), next(counts), self.machine)

    def close(self) -> None:
        remove_placement_group(self._group)

    def share_for(self, request: Request) -> Share:
        if not self.on_gpu:
            return cpu_share(self.node, PosePlacement(request).cpu_actor_bytes)
        actors = request.hardware.workers_per_gpu
        return share_of(self.node, [self.node], 1 / actors, None, False)._replace(actors=actors)

    @contextmanager
    def trial(self, request: Request, excerpts: Sequence[Excerpt]) -> Iterator[Trial]:
        share, timeout_s = self.share_for(request), request.run.hang_timeout_s
        actor_class = ray.remote(TrialActor).options(num_gpus=share.gpus, **self._inside)
        actors: list[Any] = [actor_class.remote() for _ in range(share.actors)]
        try:
            places, hands = share.places or [()] * share.actors, _deal(excerpts, share.actors)
            calls = [
                actor.set_up.remote(request, self._loader, share.threads, cpus, hand[:_WARMED_EXCERPTS])
                for actor, cpus, hand in zip(actors, places, hands, strict=True)
            ]
            results_of(calls, max(timeout_s, set_up_timeout_s(request)))
            yield Trial(actors, timeout_s)
        finally:
            for actor in actors:
                ray.kill(actor)


def results_of(calls: list[Any], timeout_s: float | None = None) -> list[Any]:
    """Raises the actor's own error, without Ray's wrapping."""
    try:
        return list(ray.get(calls, timeout=timeout_s))
    except GetTimeoutError:
        raise RayjobsError(f"the sample gave no answer in {timeout_s:.0f} s") from None
    except RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, RayjobsError):
            raise cause from None
        raise RayjobsError(f"the sample failed: {str(cause).strip().partition(chr(10))[0]}") from None


def _describe() -> tuple[str, Machine]:
    return ray.get_runtime_context().get_node_id(), this_machine()


def _deal(excerpts: Sequence[Excerpt], actors: int) -> list[Sequence[Excerpt]]:
    """Where there are too few, some are read twice, so that no actor is idle."""
    return [excerpts[turn % len(excerpts) :: actors] for turn in range(actors)]
