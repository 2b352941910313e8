"""A lane that runs as a cluster's job, seen from the login node."""

import signal

from rayjobs.cluster.following import follow
from rayjobs.cluster.registry import find_cluster
from rayjobs.cluster.routing import submit


def run_attached(arguments: list[str], cluster_id: str | None) -> int:
    """The lane's exit status. Unlike an extraction, it ends on Ctrl-C, and with a cancelled CI step."""
    job = submit(arguments, name="ssim", cluster=cluster_id)

    def stop(number: int, _: object) -> None:
        if cluster := find_cluster(job.cluster.id):
            job.stop(cluster)
        signal.signal(number, before[number])  # A second one does not wait for the summary.

    before = {int(number): signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in before:
        signal.signal(number, stop)
    return follow(job)
