"""How many frames a manifest holds, judged from the headers of a sample of its videos."""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rayjobs.engine.state.failures import failure_lines
from rayjobs.engine.state.triage import NOT_FOUND
from rayjobs.errors import VideoError
from rayjobs.extract.probing import Prober
from rayjobs.hardware import allowed_cpus
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.extent import Extent
from rayjobs.inputs.video_file import VideoFile
from rayjobs.pose.options import Sampling
from rayjobs.storage.retries import StorageError
from rayjobs.video.reader import Video

_MOST_PROBED = 2000


class Readable(NamedTuple):
    source: VideoFile
    extent: Extent
    frames: int  # before the stride


class Survey:
    def __init__(self, sampling: Sampling, entries: Sequence[Entry]) -> None:
        chosen = random.Random(0).sample(entries, min(len(entries), _MOST_PROBED))
        with ThreadPoolExecutor(2 * allowed_cpus()) as threads:
            outcomes = list(threads.map(partial(_probe, Prober(sampling, is_rough=True)), chosen))
        self.probed = len(chosen)
        self.scale = len(entries) / max(1, len(chosen))
        """From the sample to the whole."""
        self.readable = [one for one in outcomes if isinstance(one, Readable)]
        self.frames = self.scale * sum(math.ceil(one.frames / sampling.frame_stride) for one in self.readable)
        self._unreadable: defaultdict[str, list[str]] = defaultdict(list)
        for entry, outcome in zip(chosen, outcomes, strict=True):
            if isinstance(outcome, str):
                self._unreadable[outcome].append(entry.name if entry.path or entry.clip else entry.video_id)

    def failure_lines(self) -> list[str]:
        """The unreadable videos, under their causes."""
        return [
            line
            for cause, names in sorted(self._unreadable.items(), key=lambda group: -len(group[1]))
            for line in failure_lines("unreadable", cause, [(name, ()) for name in sorted(names)])
        ]


def _probe(prober: Prober, entry: Entry) -> Readable | str:
    """Or why it can't be read."""
    if entry.fault or entry.path is None:
        return entry.fault or NOT_FOUND
    try:
        source = VideoFile.at(entry)
        probed = prober.probe(source)
        frames, timeline = probed.frames, probed.info.timeline
        if not frames:
            frames = sum(len(one) for _, one in Video(Path(entry.path), timeline).select(1, sys.maxsize))
        return Readable(source, probed.info, frames)
    except FileNotFoundError:
        return "no such file"
    except (VideoError, StorageError) as error:
        return error.cause
    except OSError as error:
        return str(error.strerror)
