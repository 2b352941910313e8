"""From sbatch to a ready three-node cluster, in the tests' Slurm lab, where all nodes share these cores."""

import sys
import tempfile
import time
from functools import partial

from benchmarks.support.harness import in_turns, new_parser, report
from tests.support.commands import wait_until
from tests.support.slurm_lab import CLUSTER_SCRIPT, SlurmLab, why_unavailable


def seconds_to_ready(lab: SlurmLab, node_count: int) -> float:
    """Ready means that every node is in, the Jobs API answers, and the address is published."""
    published = lab.folder / "published"
    started = time.perf_counter()
    job_id = lab.sbatch(
        f"--nodes={node_count}", "--gres=gpu:2", CLUSTER_SCRIPT, env={"RAYJOBS_HOME": published}
    )
    wait_until(lambda: any(published.glob("clusters/*/address.json")), "the cluster")
    seconds = time.perf_counter() - started
    lab.wait_for_log(job_id, f"{node_count} of {node_count} nodes")
    lab.cancel(job_id)
    return seconds


def main() -> None:
    rounds = new_parser(__doc__).parse_args().rounds
    if reason := why_unavailable():
        sys.exit(reason)
    with tempfile.TemporaryDirectory(prefix="lab-", dir="/tmp") as folder, SlurmLab(folder) as lab:
        contenders = {
            "one node": partial(seconds_to_ready, lab, 1),
            "three nodes": partial(seconds_to_ready, lab, 3),
        }
        samples = in_turns(contenders, rounds)
    report("cluster_start", "From sbatch to a ready cluster", "s", samples, lower_is_better=True)


if __name__ == "__main__":
    main()
