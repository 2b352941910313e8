"""A dataset's clips, in two stages on the engine: each result's poses, and then each source's pictures."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from rayjobs.corpus.clips import pixels
from rayjobs.corpus.clips.finding import Candidate, Found, Request, find_clips, first_broken
from rayjobs.corpus.clips.stretches import Cue
from rayjobs.corpus.samples.selection import Selection
from rayjobs.corpus.samples.sources import Preparation, Results
from rayjobs.corpus.stats import Stats
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.engine.calls import CallFailed, call_for_each
from rayjobs.errors import VideoError
from rayjobs.pose.options import SOURCE_RATE_KEY

NO_PICTURES = "their video could not be read"


@dataclass
class Curated:
    """Lengths are in microseconds. `length` less all that is `lost` is the length of the `clips`."""

    clips: list[Candidate] = field(default_factory=list)
    results: int = 0  # that were read
    length: int = 0
    lost: Counter[str] = field(default_factory=Counter)
    without_cuts: list[str] = field(default_factory=list)  # the results in which none were looked for
    left_out: dict[str, str] = field(default_factory=dict)  # the cause, for each result, cue or clip


def curate(request: Request, results: Sequence[str], *, on_ray: bool) -> Curated:
    """The clips come in the order of the `results`, and then of their times."""
    curated = Curated()
    cues = _cues_by_result(request, curated) if request.captions else {}
    arguments = {result: (result, cues.get(result, [])) for result in results}
    find = partial(_find, request)
    outcomes = dict(call_for_each(find, arguments, request.dataset, on_ray=on_ray, verb="read"))
    for result in results:
        found = outcomes[result]
        if isinstance(found, CallFailed):
            curated.left_out[result] = found.cause
            continue
        curated.clips += sorted(found.clips, key=lambda clip: (clip.row["start"], clip.row["end"]))
        curated.results += 1
        curated.length += found.length
        curated.lost.update(found.lost)
        if not found.has_cuts:
            curated.without_cuts.append(result)
    if request.needs_pixels:
        _look_at_pictures(request, curated, on_ray)
    return curated


def _cues_by_result(request: Request, curated: Curated) -> Mapping[str, list[Cue]]:
    source = Results(request.dataset, Preparation())
    items, skipped = Selection(captions=request.captions).items(source)
    curated.left_out |= skipped
    cues = defaultdict(list)
    for item in items:
        frames = item.frames or range(len(source.times(item.result)[0]))
        cues[item.result].append(Cue(frames, item.text))
    return cues


def _find(request: Request, argument: tuple[str, list[Cue]]) -> Found | CallFailed:
    try:
        return find_clips(request, *argument)
    except BadResult as error:
        return CallFailed(error.cause)


def _look_at_pictures(request: Request, curated: Curated, on_ray: bool) -> None:
    """Add the figures to the clips' rows, and drop those that then break a rule."""
    probes: dict[str, list[pixels.Probe]] = defaultdict(list)
    places = []
    for clip in curated.clips:
        assert clip.probe
        source = _source_key(clip.row["video"], clip.probe)
        places.append((source, len(probes[source])))
        probes[source].append(clip.probe)
    look = partial(_look, request.dataset)
    outcomes = dict(call_for_each(look, probes, request.dataset, on_ray=on_ray, verb="looked at"))

    kept = []
    for clip, (source, place) in zip(curated.clips, places, strict=True):
        figures = outcomes[source]
        if isinstance(figures, CallFailed):
            curated.left_out[clip.row["clip_id"]] = figures.cause
            curated.lost[NO_PICTURES] += clip.length
            continue
        clip.row.update(figures[place])
        if rule := first_broken(request.pixel_rules, clip.row):
            curated.lost[rule] += clip.length
        else:
            kept.append(clip)
    curated.clips = kept


def _source_key(video: str, probe: pixels.Probe) -> str:
    """Equal for the results that are clips of one file, and number its frames alike."""
    meta = probe.meta
    rate = "source" if meta.settings.get(SOURCE_RATE_KEY) else meta.fps
    return f"{video} ({meta.source}, {probe.origin and probe.origin.digest}, {rate})"


def _look(dataset: Path, probes: list[pixels.Probe]) -> list[Stats] | CallFailed:
    try:
        return pixels.figures_of(dataset, probes)
    except VideoError as error:
        return CallFailed(error.cause)
