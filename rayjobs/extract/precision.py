"""The one precision of a run. `--fastest` takes the dataset's, or else the lowest that the cluster has."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rayjobs.dataset import settings
from rayjobs.engine.driver import Session
from rayjobs.extract.request import Hardware, Request
from rayjobs.pose.options import Precision


@contextmanager
def settle_precision(request: Request, session: Session) -> Iterator[tuple[Request, Session]]:
    """With the session to use from then on, since the cluster may have been asked."""
    if not request.lowers_precision:
        yield request.with_precision(request.sampling.options.precision), session
    elif known := settings.in_use(request.dataset).get("precision"):
        yield request.with_precision(known), session
    else:
        with session():
            yield request.with_precision(lowest_precision(request.hardware)), nullcontext


def lowest_precision(hardware: Hardware) -> Precision:
    """That every node at work can give. Needs Ray."""
    from rayjobs.cluster.workers import GpuWorkers
    from rayjobs.engine.actors.pool import living_machines, most_gpus_on_a_node

    if hardware.cpu_provider or hardware.provider == "cpu":
        return "fp32"
    if hardware.provider == "openvino":
        return "bf16" if {machine.has_bf16 for machine in living_machines()} == {True} else "fp32"
    return "fp16" if most_gpus_on_a_node() or GpuWorkers().are_expected(running_too=True) else "fp32"
