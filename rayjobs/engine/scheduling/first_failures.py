"""Telling bad videos from an error that every video would meet, such as a broken dependency's."""

import re

from rayjobs.engine.messages import Finalize, Segment, Task
from rayjobs.engine.scheduling.retry import VideoState

# So many alike end a run at once; the smaller number does if there is nothing else to try.
_ENOUGH, _ENOUGH_AT_THE_END = 5, 3


class FirstFailures:
    """Holds failed videos back, unrecorded, while all have failed alike and no such task has succeeded."""

    def __init__(self) -> None:
        self.held: list[VideoState] = []
        self.error = ""
        self._errors: dict[VideoState, tuple[type, str]] = {}
        self._worked: set[type] = set()

    def failed(self, video: VideoState, task: Task, error: str) -> None:
        self.error = error
        names = "|".join(map(re.escape, (video.source.path, video.source.video_id)))
        self._errors[video] = _kind(task), re.sub(rf"(?<!\w)({names})(?!\w)|\w*\d\w*", "", error)

    def succeeded(self, task: Task) -> None:
        self._worked |= {type(task), _kind(task)}

    def hold(self, video: VideoState) -> bool:
        if is_held := video in self._errors and self._are_alike():
            self.held.append(video)
        return is_held

    def is_everywhere(self, has_other_work: bool) -> bool:
        return len(self.held) >= (_ENOUGH if has_other_work else _ENOUGH_AT_THE_END) and self._are_alike()

    def release(self, has_other_work: bool) -> list[VideoState]:
        """The held videos, once their failures are known to be their own."""
        if not self.held or (has_other_work and self._are_alike()):
            return []
        released, self.held = self.held, []
        return released

    def _are_alike(self) -> bool:
        first = next(iter(self._errors.values()))
        return first[0] not in self._worked and all(error == first for error in self._errors.values())


def _kind(task: Task) -> type:
    return Finalize if isinstance(task, Segment) and task.finalize else type(task)
