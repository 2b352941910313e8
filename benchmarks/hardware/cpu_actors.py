"""How `--fastest` scales over a node's cores: actors beside threads, their memory, and larger nodes on paper.

Each actor is one process on its own copy of a signing clip, with networks of DWPose's size.
"""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median

from benchmarks.support.clips import FPS, signing_clip
from benchmarks.support.contenders import ON_OPENVINO, RAYJOBS_FASTEST, Trial
from benchmarks.support.harness import cores, digits, in_turns, new_parser, print_table, report
from benchmarks.support.networks import add_input_options, real_size_pair
from rayjobs.engine.actors.shares import Node, cpu_share
from rayjobs.extract.job import actor_bytes
from rayjobs.pose.options import CPU_PROVIDERS, FASTEST

NODES = ((16, 64, 1), (32, 32, 2), (64, 256, 2), (128, 64, 2), (128, 512, 8))
"""Cores, GB of memory, and NUMA nodes."""


def one_actor(trial: Trial) -> tuple[float, float]:
    """Its frames a second and its peak in MB."""
    rate = trial.rate(RAYJOBS_FASTEST + (ON_OPENVINO if trial.provider == "openvino" else ""))
    return rate, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e6


def side_by_side(trial: Trial, actors: int, peaks_mb: list[float]) -> float:
    with ProcessPoolExecutor(actors) as processes:
        rates, peaks = zip(*processes.map(one_actor, [trial] * actors), strict=True)
    peaks_mb.append(max(peaks))
    return sum(rates)


def node_of(core_count: int, gb: int, numa_count: int) -> Node:
    each = core_count // numa_count
    numa_nodes = tuple(tuple(range(first, first + each)) for first in range(0, core_count, each))
    return Node("", "", core_count, 0, gb * 10**9, numa_nodes)


def main() -> None:
    parser = new_parser(__doc__)
    add_input_options(parser, provider=False)
    parser.add_argument("--provider", choices=CPU_PROVIDERS, default="openvino", help="for every actor")
    parser.add_argument("--seconds", type=int, default=16, help="the clip's length")
    options = parser.parse_args()

    pair, clip = real_size_pair(options.standin), signing_clip(540, 720, options.seconds, options.clip)
    trial = partial(Trial, pair, clip, options.seconds * FPS, options.provider)
    splits = [(cores() // threads, threads) for threads in range(1, cores() + 1) if cores() % threads == 0]
    layouts = {f"{actors} x {threads}": (actors, threads) for actors, threads in ((1, 1), *splits)}
    peaks_mb: dict[str, list[float]] = {name: [] for name in layouts}
    contenders = {
        name: partial(side_by_side, trial(threads), actors, peaks_mb[name])
        for name, (actors, threads) in layouts.items()
    }
    rates = in_turns(contenders, options.rounds)
    title = f"Actors x threads, {pair.label}, {options.provider}"
    report("cpu_actors", title, "frames/s", rates, baselines=["1 x 1"])

    weight_bytes = pair.detector.stat().st_size + pair.pose.stat().st_size
    allowed = partial(actor_bytes, options.provider, weight_bytes, FASTEST.detect_every)
    rows = [[name, digits(max(peaks_mb[name])), digits(allowed(layouts[name][1]) / 1e6)] for name in layouts]
    print_table("An actor's memory in MB", [["", "peak", "allowed for"], *rows])

    core_rate = min(median(rates[name]) / (actors * threads) for name, (actors, threads) in layouts.items())
    rows = [["cores", "GB", "NUMA nodes", "actors", "threads", "GB allowed for", "frames/s"]]
    for node in NODES:
        actors, threads, *_ = cpu_share(node_of(*node), allowed)
        figures = actors * allowed(threads) / 1e9, actors * threads * core_rate
        rows.append([*map(str, (*node, actors, threads)), *map(digits, figures)])
    print_table(f"On paper, at the lowest rate of a core above ({digits(core_rate)} frames/s)", rows)


if __name__ == "__main__":
    main()
