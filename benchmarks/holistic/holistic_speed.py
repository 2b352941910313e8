"""The holistic model beside MediaPipe's own Holistic: one process a core, each on the same signing clip.

Decoding is counted on both sides, and loading on neither.
"""

import argparse
import subprocess
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchmarks.support.clips import FPS, signing_clip
from benchmarks.support.environments import mediapipe_python
from benchmarks.support.harness import ROOT, cores, digits, in_turns, new_parser, print_table, report
from benchmarks.support.product import options_for
from rayjobs import Estimator, read_frames
from rayjobs.models.catalogue import resolve
from rayjobs.video.reader import probe

PEER = "MediaPipe Holistic"
MODES = {
    "default": ("", "cpu"),
    "fast": ("--fast", "cpu"),
    "fastest": ("--fastest", "cpu"),
    "fastest-openvino": ("--fastest", "openvino"),
}


def work(mode: str, clip: Path) -> None:
    """Our side of the exchange in holistic_peer.py: load, say so, wait for the word, then run."""
    estimator = Estimator("holistic", provider=MODES[mode][1], threads=1, **asdict(options_for(*MODES[mode])))
    info = probe(clip)
    size = info.width, info.height
    print("ready", flush=True)
    sys.stdin.readline()
    start = time.process_time()
    frames = read_frames(clip, FPS, size=estimator.decode_size(*size))
    count = sum(
        1 for _ in estimator.stream((number, estimator.prepare(image, size)) for number, image in frames)
    )
    print(count, time.process_time() - start, *estimator.seconds.values(), flush=True)


def frames_per_s(command: list[object], cpu_ms: list[float], stages_ms: list[float]) -> float:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    workers = [
        subprocess.Popen(list(map(str, command)), cwd=ROOT, text=True, **pipes) for _ in range(cores())
    ]

    def next_line(worker: subprocess.Popen[str]) -> str:
        return worker.stdout.readline() or sys.exit(f"{command} failed:\n{worker.stderr.read()}")

    for worker in workers:
        next_line(worker)
    start = time.perf_counter()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    counts, cpu_s, *stages_s = zip(
        *(map(float, next_line(worker).split()) for worker in workers), strict=True
    )
    elapsed_s = time.perf_counter() - start
    for worker in workers:
        worker.communicate()
    cpu_ms.append(1000 * sum(cpu_s) / sum(counts))
    stages_ms[:] = [1000 * sum(stage) / sum(counts) for stage in stages_s]
    return sum(counts) / elapsed_s


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("--clip", type=Path, help="a video of one signer")
    parser.add_argument("--seconds", type=float, default=20, help="the length to which it is looped, at 720p")
    parser.add_argument(
        "--modes", nargs="+", choices=list(MODES), default=list(MODES)[1:], help="ours to measure"
    )
    parser.add_argument("--work", choices=list(MODES), help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(arguments.work, arguments.clip)
        return
    resolve("holistic")
    clip = signing_clip(1280, 720, arguments.seconds, arguments.clip)
    commands = {PEER: [mediapipe_python(), ROOT / "benchmarks/holistic/holistic_peer.py", "speed", clip, FPS]}
    for mode in arguments.modes:
        commands[f"rayjobs, {mode}"] = [sys.executable, "-m", __spec__.name, "--work", mode, "--clip", clip]
    cpu_ms: dict[str, list[float]] = {name: [] for name in commands}
    stages_ms: dict[str, list[float]] = {name: [] for name in commands}
    contenders = {
        name: partial(frames_per_s, command, cpu_ms[name], stages_ms[name])
        for name, command in commands.items()
    }
    title = "The holistic model on a 720p signing clip"
    report("holistic", title, "frames/s", in_turns(contenders, arguments.rounds), baselines=[PEER])
    report("holistic-cpu", title, "CPU ms a frame", cpu_ms, baselines=[PEER], lower_is_better=True)
    rows = [[name, *map(digits, stages)] for name, stages in stages_ms.items() if stages]
    print_table(
        "In the last round, ms a frame; the rest is decoding", [["", "search", "body, hands and face"], *rows]
    )


if __name__ == "__main__":
    main()
