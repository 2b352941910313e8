"""`--start` and `--end`: the part of a result that lies between two times of its source video."""

from rayjobs.dataset.clips import Clip
from rayjobs.dataset.loading import part_of
from rayjobs.dataset.poses import Poses
from rayjobs.errors import UsageError
from rayjobs.inputs.tables.times import TO_THE_END, Times, decimal_marks
from rayjobs.video.timeline import Timeline

_LATEST = "9999999s"


def parse_span(start: str | None, end: str | None) -> Clip | None:
    """Read the times as a table's are read. None if they leave nothing out."""
    given = {flag: text.strip() for flag, text in [("--start", start), ("--end", end)] if text is not None}
    for flag, text in given.items():
        if "," in decimal_marks([text])[1]:
            readings = f"{text.replace(',', '.')} or {text.replace(',', '')}"
            raise UsageError(f"{flag} {text}: the comma has two readings; type {readings}")
    first = given.get("--start", "0")
    last = given.get("--end", TO_THE_END)
    try:
        if last.lower() in (TO_THE_END, "-1"):
            span = Times().clip("", first, _LATEST)
            return span if isinstance(span, Clip) and span.start_s else None
        span = Times().clip("", first, last)
    except ValueError as error:
        typed = " ".join(f"{flag} {text}" for flag, text in given.items())
        raise UsageError(f"{typed}: {error}") from None
    assert isinstance(span, Clip)
    return span


def within(poses: Poses, span: Clip | None) -> Poses:
    """The frames with start <= t < end, under their own numbers. Raises UsageError if there is none."""
    if span is None:
        return poses
    times = poses.times
    timeline = Timeline(count=len(times), times_s=times)
    part = range(timeline.frames_before(span.start_s), timeline.frames_before(span.end_s))
    if not part:
        held = f"its frames run from second {times[0]:.3f} to {times[-1]:.3f} of the source video"
        raise UsageError(f"no frame lies between --start and --end; {held}")
    return part_of(poses, part)
