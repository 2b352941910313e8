"""A plain function as a stage, for work that publishes nothing: a check, a measurement, or a shard."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rayjobs.engine.driver import outcomes_of
from rayjobs.engine.job import SMALL_ACTOR_BYTES, Job, Placement
from rayjobs.engine.stage import ActorResources, ActorStage, Work
from rayjobs.engine.state.failures import Status
from rayjobs.inputs.entries import Entry

if TYPE_CHECKING:
    from rayjobs.inputs.video import Video

Argument = TypeVar("Argument")
Result = TypeVar("Result")


class CallFailed(NamedTuple):
    """In place of a result, if the call kept crashing its actor or the storage would not answer."""

    cause: str


def call_for_each(
    function: Callable[[Argument], Result],
    arguments: Mapping[str, Argument],
    folder: Path,
    *,
    on_ray: bool,
    verb: str,
    noun: str = "videos",
) -> Iterator[tuple[str, Result | CallFailed]]:
    """Yield each argument's name with its result, in any order.

    Args:
        folder: The one that the function works on.
        on_ray: Use actors of the caller's Ray session.
        verb: With `noun`, for the progress.
    """
    build = partial(_CallStage, function)
    job = Job(noun, verb, build, folder, writes=False, placement=Placement(SMALL_ACTOR_BYTES))
    entries = [
        Entry(name, None, number, row={"argument": argument})
        for number, (name, argument) in enumerate(arguments.items(), 1)
    ]
    for entry, outcome in outcomes_of(job, entries, on_ray=on_ray, noun=noun):
        yield entry.video_id, outcome.value if outcome.status is Status.OK else CallFailed(outcome.cause)


class _CallStage(ActorStage):
    def __init__(self, function: Callable[[Any], object], resources: ActorResources) -> None:
        self._function = function

    def process(self, video: "Video", out: Path) -> Work:
        return Work(value=self._function(video.row["argument"]))
