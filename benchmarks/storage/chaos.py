"""Extract a corpus on a real three-node Slurm while actors, nodes and drivers are killed at random,
and random calls fail on the file system that holds the videos and the dataset.

It passes if every result equals a calm run's and no file or process is left over.
Needs root, slurm-wlm and FUSE.
"""

import argparse
import errno
import math
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from benchmarks.support.harness import print_table, say
from tests.support.corpora import QUICK, SIZE, events, results, stray_files
from tests.support.faulty_storage import Fault, faulty_storage, why_no_fuse
from tests.support.markers import walking_frames, write_marker_model
from tests.support.slurm_lab import NODES, SlurmLab, why_unavailable
from tests.support.videos import make_video

SEGMENT_FRAMES = 12
FAULT_CHANCE = 0.005
KINDS = ("actor",) * 7 + ("driver",) * 2 + ("node",)


def make_videos(folder: Path, count: int, chance: random.Random) -> int:
    """Gives about how many segments they make."""
    walks = {people: walking_frames(400, people, SIZE) for people in (1, 2)}
    lengths = [min(300, round(30 * chance.paretovariate(2))) for _ in range(count)]
    for number, length in enumerate(lengths):
        first = chance.randrange(100)
        make_video(folder / f"video-{number:03d}.mp4", walks[chance.choice((1, 2))][first : first + length])
    return sum(length // SEGMENT_FRAMES + 1 for length in lengths)


class Storm:
    def __init__(
        self, lab: SlurmLab, folder: Path, storage: Any, command: list[object], chance: random.Random
    ) -> None:
        self._lab, self._storage, self._command, self._chance = lab, storage, command, chance
        self.datasets, self._log = [storage.disk / "stormy-0"], folder / "storm.log"
        self._earlier_faults = 0
        self.cluster = lab.start_cluster("--nodes=3", "--gres=gpu:0", "--cpus-per-task=1", cwd=folder)
        self._user = self._submit()

    def _submit(self) -> Popen[str]:
        with self._log.open("a") as log:
            places = self._storage.path / "videos", "--out", self._storage.path / self.datasets[-1].name
            return self._lab.popen(*self._command, *places, stdout=log, stderr=log)

    def faults_made(self) -> int:
        return self._earlier_faults + len(self._storage.failed())

    def fail_calls_until(self, total: int) -> None:
        """Of three kinds: EIO, ESTALE, and an EIO after the call has taken effect."""
        self._earlier_faults += len(self._storage.order())
        each = math.ceil(max(0, total - self._earlier_faults) / 3)
        kinds = {}, {"error": errno.ESTALE}, {"is_late": True}
        self._storage.order(*(Fault(times=each, chance=FAULT_CHANCE, **kind) for kind in kinds))

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Meanwhile, be the user who runs the same command again when the driver was killed.

        An extraction that ends first, as it can on a busy machine, is repeated into a new dataset.
        """

        def check() -> object:
            if self._user.poll() not in (None, 0, 128 + 9):
                raise AssertionError(
                    f"the extraction exited with {self._user.poll()}:\n{self._log.read_text()}"
                )
            if self._user.poll():
                self._user = self._submit()
            was_over = self.is_over()
            if not (is_met := condition()) and was_over:
                self.datasets.append(self._storage.disk / f"stormy-{len(self.datasets)}")
                self._user = self._submit()
            return is_met

        self._lab.wait_until(check, what, timeout_s=900)

    def is_over(self) -> bool:
        return self._user.poll() == 0

    def segments_done(self) -> int:
        return sum(len(events(dataset, "segment")) for dataset in self.datasets)

    def strike(self, kind: str) -> bool:
        """False if there is nothing of that kind at work just now."""
        actors = self._find(lambda words: words[0].startswith("ray::video-"))
        if kind == "node" and actors:
            head = self._lab.job(self.cluster)["BatchHost"]
            # When the other nodes are used up, losing the head makes Slurm start the cluster anew.
            node = self._chance.choice(sorted({node for node, _ in actors} - {head}) or [head])
            self._lab.power_off(node)
            self._lab.power_on(node)
            return True
        victims = self._find(_is_driver) if kind == "driver" and actors else actors
        with suppress(psutil.Error, IndexError):
            self._chance.choice(victims)[1].kill()
            return True
        return False

    def _find(self, matches: Callable[[list[str]], bool]) -> list[tuple[str, psutil.Process]]:
        found = []
        for node in NODES:
            for process in self._lab.processes(node):
                with suppress(psutil.Error, IndexError):
                    found += [(node, process)] if matches(process.cmdline()) else []
        return found


def _is_driver(words: list[str]) -> bool:
    return "extract" in words and "--segment-frames" in words


def weather(folder: Path, videos: int, kills: int, faults: int, seed: int) -> tuple[Counter[str], list[str]]:
    """The kills and faults that were made, by kind, and whatever was wrong afterwards."""
    # Mounted first, so that the lab's hosts have it too.
    with faulty_storage(folder) as storage, SlurmLab(f"{folder}/lab") as lab:
        return _weather(lab, folder, storage, videos, kills, faults, random.Random(seed))


def _weather(
    lab: SlurmLab, folder: Path, storage: Any, videos: int, kills: int, faults: int, chance: random.Random
) -> tuple[Counter[str], list[str]]:
    segments = make_videos(storage.disk / "videos", videos, chance)
    command = ["rayjobs", "extract", "--model", write_marker_model(folder / "model"), *QUICK]
    lab.output(*command, storage.disk / "videos", "--local", "--out", folder / "calm", timeout=3600)

    kinds = ["node", "driver", *(KINDS[number % len(KINDS)] for number in range(kills - 2))]
    chance.shuffle(kinds)
    storm = Storm(lab, folder, storage, [*command, "--segment-frames", SEGMENT_FRAMES], chance)
    made: Counter[str] = Counter()
    for number, kind in enumerate(kinds):
        storm.fail_calls_until(faults * (number + 1) // kills)
        # Paced by the work, not the clock, so that the kills spread over the run.
        due = max(storm.segments_done() + 1, round(0.6 * segments * number / kills))
        storm.wait_until(lambda: storm.segments_done() >= due and storm.strike(kind), f"kill {number + 1}")  # noqa: B023
        made[kind] += 1
        say(f"kill {number + 1} of {kills}: {kind}, after {storm.segments_done()} segments")
    storm.wait_until(lambda: storm.faults_made() >= faults, f"{faults} failed calls")
    storm.wait_until(storm.is_over, "the end of the extraction")
    lab.cancel(storm.cluster)

    def survivors() -> list[psutil.Process]:
        return [process for host in ("login", *NODES) for process in lab.processes(host)]

    with suppress(AssertionError):
        lab.wait_until(lambda: not survivors(), "the cluster's processes to end", timeout_s=60)
    made["file call"] = storm.faults_made()
    calm = results(folder / "calm")
    problems = [f"the calm run has only {len(calm)} results"] if len(calm) < videos else []
    for dataset in storm.datasets:
        stormy = results(dataset)
        problems += [f"{dataset / key} is missing or differs" for key in calm if stormy.get(key) != calm[key]]
        problems += [f"stray file in {dataset.name}: {path}" for path in stray_files(dataset)]
    return made, problems + [f"stray process: {process}" for process in survivors()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--videos", type=int, default=200)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--faults", type=int, default=1000, help="file calls that fail")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if reason := why_unavailable() or why_no_fuse():
        sys.exit(reason)
    started = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="chaos-", dir="/tmp") as folder:
        made, problems = weather(Path(folder), options.videos, options.kills, options.faults, options.seed)
    head = ["videos", *(f"{kind}s" for kind in sorted(made)), "problems", "seconds"]
    row = [
        options.videos,
        *(made[kind] for kind in sorted(made)),
        len(problems),
        round(time.monotonic() - started),
    ]
    print_table(f"Chaos, seed {options.seed}", [head, [str(cell) for cell in row]])
    if problems:
        sys.exit("\n".join(problems))


if __name__ == "__main__":
    main()
