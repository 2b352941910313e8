"""How much video went in, what each rule took away, and what is left."""

from collections.abc import Iterator
from itertools import accumulate

from rayjobs.console import counted
from rayjobs.corpus.clips import stretches
from rayjobs.corpus.clips.clock import SECOND
from rayjobs.corpus.clips.curation import NO_PICTURES, Curated
from rayjobs.corpus.clips.finding import Request

_TENTH = SECOND // 10
_LONGEST_RULE = 100  # characters; one may list thousands of ids
_NAMED_RESULTS = 3


def summary_lines(request: Request, curated: Curated) -> Iterator[str]:
    # A rule of --where has its line even if it took nothing.
    causes = [cause for cause in stretches.CAUSES if curated.lost[cause]]
    causes += [rule.text for rule in request.pose_rules]
    causes += [NO_PICTURES] if curated.lost[NO_PICTURES] else []
    causes += [rule.text for rule in request.pixel_rules]
    causes = list(dict.fromkeys(causes))

    # What is left after each step is rounded, not the steps, so the printed times add up too.
    exact = accumulate((-curated.lost[cause] for cause in causes), initial=curated.length)
    left = [round(length / _TENTH) for length in exact]
    yield _line(" ", left[0], left[0], f"in {counted(curated.results, 'result')}")
    for cause, before, after in zip(causes, left, left[1:], strict=False):
        is_rule = cause not in (*stretches.CAUSES, NO_PICTURES)
        label = f"not meeting {cause[:_LONGEST_RULE]}" if is_rule else cause
        yield _line("+" if cause == stretches.OVERLAP else "-", abs(before - after), left[0], label)
    yield _line("=", left[-1], left[0], f"in {counted(len(curated.clips), 'clip')}")

    if unchecked := curated.without_cuts:
        names = ", ".join(unchecked[:_NAMED_RESULTS]) + ", ..." * (len(unchecked) > _NAMED_RESULTS)
        yield (
            f"warning: cuts were not looked for in {counted(len(unchecked), 'result')} ({names}), so a clip "
            "with cuts_checked 0 may cross one. `rayjobs extract --force` finds them."
        )


def _line(sign: str, tenths: int, whole: int, label: str) -> str:
    minutes, rest = divmod(tenths, 600)
    time = f"{minutes // 60:,} h {minutes % 60:02d} min {rest / 10:04.1f} s"
    return f"{sign} {time:>22} {tenths / max(whole, 1):7.1%}  {label}"
