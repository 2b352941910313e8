"""Times and failures as the progress line, the summary and `status` put them."""

from collections.abc import Iterable, Iterator, Sequence

from rayjobs.extract.devices import Device

_NAMED_A_CAUSE = 10


def duration(seconds: float) -> str:
    if seconds < 99.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes = round(seconds / 60)
    if minutes < 100:
        return f"{minutes} min"
    return f"{minutes // 60} h {minutes % 60:02d} min" if minutes < 48 * 60 else f"{minutes / 1440:.1f} days"


def trouble_lines(status: str, cause: str, videos: Sequence[tuple[str, Iterable[str]]]) -> Iterator[str]:
    """One cause with the first of its videos, each given as its name and its tries."""
    yield f"{len(videos):,} {status}: {cause}"
    for name, tries in videos[:_NAMED_A_CAUSE]:
        yield f"  {name}"
        yield from (f"    try {number}: {line}" for number, line in enumerate(tries, 1))
    if len(videos) > _NAMED_A_CAUSE:
        yield f"  and {len(videos) - _NAMED_A_CAUSE:,} more"


def try_line(host: str, gpu: str | None, reason: str, work: str) -> str:
    return f"{Device(host, gpu)}, {work}: {reason}"
