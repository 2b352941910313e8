"""`rayjobs tune`: which settings to try, how each compares with the default mode, and which to recommend."""

import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from rayjobs.cluster.workers import GpuWorkers
from rayjobs.console import say
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.engine.actors.pool import most_gpus_on_a_node
from rayjobs.engine.actors.shares import Node
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.extract.job import Loader, choose_provider, load_for
from rayjobs.extract.request import Hardware, Request
from rayjobs.extract.survey import Survey
from rayjobs.extract.trials import Excerpt, Measurement, Reservation
from rayjobs.pose import agreement
from rayjobs.pose.options import CPU_PROVIDERS, FASTEST, PRESETS, Precision, Provider, usual_batch_size

_MOST_EXCERPTS = 1024
_GAPS_AN_EXCERPT = {False: 2, True: 16}  # of --fastest, on a CPU and on a GPU
_REFERENCE_STEP = 7  # Not a divisor of any gap, so that it meets every place in one.
_REFERENCE_SHARE = 0.2  # of the time
_NOISE = 1.05
_GPU_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "fp16-all")
_GPU_VARIATIONS: dict[str, tuple[Any, ...]] = {
    "batch_size": (8, 16, 32, 64),
    "layout": ("nchw", "nhwc"),
    "workers_per_gpu": (2, 4),
    "decoder": ("auto", "nvdec"),
}


class Choice(NamedTuple):
    preset: str
    precision: Precision
    hardware: Hardware

    @property
    def flags(self) -> str:
        words = [self.preset, f"--provider {self.hardware.provider}"]
        if self.precision != "fp32" or PRESETS[self.preset] is FASTEST:
            words.append(f"--precision {self.precision}")
        for name in _GPU_VARIATIONS:
            if (value := getattr(self.hardware, name)) != getattr(_usual_hardware(self.preset), name):
                words.append(f"--{name.replace('_', '-')} {value}")
        return " ".join(words).strip()

    def applied_to(self, request: Request) -> Request:
        resolution = request.sampling.options.detect_resolution
        options = replace(PRESETS[self.preset], precision=self.precision, detect_resolution=resolution)
        return replace(request, sampling=replace(request.sampling, options=options), hardware=self.hardware)


@dataclass(frozen=True)
class TuningResult:
    choice: Choice
    actors: int
    rate: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)
    problems: Sequence[str] = ()
    """Why it failed, or what it gave up that the default mode did not."""

    @property
    def agreements(self) -> list[float | None]:
        """People found, and then each part's points. None where the default mode has none."""
        pairs = [("found", "people"), *((f"{part} close", part) for part in agreement.PARTS)]
        return [self.counts[some] / self.counts[all] if self.counts[all] else None for some, all in pairs]

    def is_acceptable(self, least_agreement: float) -> bool:
        changes_results = self.choice.preset or self.choice.precision != "fp32"
        shares = [share for share in self.agreements if share is not None]
        return not self.problems and (not changes_results or min(shares, default=-1) >= least_agreement)


class Tuning(NamedTuple):
    node: Node
    on_gpu: bool
    outcomes: list[TuningResult]
    recommended: TuningResult
    warnings: Sequence[str]  # of the default mode


def recommend(outcomes: Iterable[TuningResult], least_agreement: float) -> TuningResult:
    """The fastest that agrees. An earlier one is plainer, and wins where the timing can't tell them apart."""
    acceptable = [one for one in outcomes if one.is_acceptable(least_agreement)]
    best_rate = max(one.rate for one in acceptable)
    return next(one for one in acceptable if one.rate * _NOISE >= best_rate)


def tune(
    request: Request,
    survey: Survey,
    providers: Sequence[Any],
    seconds: float,
    least_agreement: float,
    loader: Loader = load_for,
) -> Tuning:
    """Needs Ray. `seconds` are for measuring, and loading comes on top."""
    providers = _providers(providers)
    on_gpu = providers[0] not in CPU_PROVIDERS
    with closing(Reservation(on_gpu, loader)) as reservation:
        plain, *others = _choices(providers, reservation.machine.has_bf16)
        variations = _GPU_VARIATIONS if on_gpu else {}
        trials = 1 + len(others) + sum(map(len, variations.values())) - on_gpu  # One batch size is the usual.
        comparer = _Comparer(request, reservation, _excerpts(survey, request, on_gpu), trials, seconds)
        outcomes = [comparer.set_reference(plain), *map(comparer.run, others)]
        # These leave results as they are, so each is tried on the best so far, and not in every combination.
        for name, values in variations.items():
            best = recommend(outcomes, least_agreement).choice
            varied = (best._replace(hardware=replace(best.hardware, **{name: value})) for value in values)
            outcomes += (comparer.run(choice) for choice in varied if choice != best)
    return Tuning(reservation.node, on_gpu, outcomes, recommend(outcomes, least_agreement), comparer.warnings)


def _providers(asked: Sequence[str]) -> list[str]:
    has_gpus = bool(most_gpus_on_a_node()) or GpuWorkers().are_expected(running_too=True)
    chosen = list(dict.fromkeys(choose_provider(one, has_gpus) for one in asked or ["auto"]))
    if len({one in CPU_PROVIDERS for one in chosen}) > 1:
        raise UsageError("a GPU's hours and a node's don't compare; tune their providers one after the other")
    if not asked and not has_gpus:
        if find_spec("openvino"):
            return [*chosen, "openvino"]
        say("note: install rayjobs[openvino] to try OpenVINO too")
    return chosen


def _choices(providers: Sequence[Any], has_bf16: bool) -> list[Choice]:
    """The default mode first."""
    on_cpus: dict[str, tuple[Precision, ...]] = {
        "cpu": ("fp32",),
        "openvino": ("fp32", "bf16") if has_bf16 else ("fp32",),
    }
    return [
        Choice(preset, precision, _usual_hardware(preset, provider))
        for preset in PRESETS
        for provider in providers
        for precision in on_cpus.get(provider, _GPU_PRECISIONS)
    ]


def _usual_hardware(preset: str, provider: Provider = "auto") -> Hardware:
    return Hardware(provider, usual_batch_size(PRESETS[preset]))


def _excerpts(survey: Survey, request: Request, on_gpu: bool) -> list[Excerpt]:
    """From anywhere in any video, since openings are often titles. Each starts where a segment could."""
    stride = request.sampling.frame_stride
    length = _GAPS_AN_EXCERPT[on_gpu] * FASTEST.detect_every * stride
    starts = [(video, start) for video in survey.readable for start in range(1, video.frames + 1, length)]
    chosen = random.Random(0).sample(starts, min(len(starts), _MOST_EXCERPTS))
    return [
        Excerpt(place, video, range(start, start + length, stride))
        for place, (video, start) in enumerate(chosen)
    ]


class _Comparer:
    def __init__(
        self, request: Request, reservation: Reservation, excerpts: list[Excerpt], trials: int, seconds: float
    ) -> None:
        self._request, self._reservation, self._excerpts = request, reservation, excerpts
        self._trials, self._started = trials, 0
        self._reference_s = seconds * _REFERENCE_SHARE
        self._trial_s = (seconds - self._reference_s) / trials
        self._reference: dict[int, PoseFrames] = {}
        self.warnings: Sequence[str] = ()

    def set_reference(self, plain: Choice) -> TuningResult:
        with self._reservation.trial(self._start(plain), self._excerpts) as trial:
            timed = trial.measure(self._excerpts, self._trial_s)
            if not timed.rate:
                raise RayjobsError("none of the sampled videos could be read")
            # The presets get further. Its frames don't depend on each other, so it can follow in steps.
            rest = [
                one._replace(numbers=one.numbers[one.place % _REFERENCE_STEP :: _REFERENCE_STEP])
                for one in self._excerpts
                if one.place not in timed.frames
            ]
            further = trial.measure(rest, self._reference_s).frames if rest else {}
        self._reference, self.warnings = timed.frames | further, timed.warnings
        return self._outcome(plain, len(trial.actors), timed)

    def run(self, choice: Choice) -> TuningResult:
        request = self._start(choice)
        actors = self._reservation.share_for(request).actors
        try:
            with self._reservation.trial(request, self._excerpts) as trial:
                return self._outcome(choice, actors, trial.measure(self._excerpts, self._trial_s))
        except RayjobsError as error:
            return TuningResult(choice, actors, problems=[str(error)])

    def _start(self, choice: Choice) -> Request:
        self._started += 1
        say(f"Trial {self._started} of {self._trials}: {choice.flags}")
        return choice.applied_to(self._request)

    def _outcome(self, choice: Choice, actors: int, measured: Measurement) -> TuningResult:
        counts: Counter[str] = Counter()
        for place in measured.frames.keys() & self._reference.keys():
            found = dict(iter(measured.frames[place]))
            for number, people in self._reference[place]:
                with suppress(KeyError):
                    others = found[number].keypoints
                    counts.update(agreement.compare(people.keypoints, people.scores, people.boxes, others))
        problems = [warning for warning in measured.warnings if warning not in self.warnings]
        return TuningResult(choice, actors, measured.rate, counts, problems)
