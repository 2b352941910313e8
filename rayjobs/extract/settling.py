"""The options that a run leaves open: a dataset goes on with those that it began with."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from rayjobs.dataset import settings
from rayjobs.dataset.layout import Format
from rayjobs.engine.driver import Session
from rayjobs.extract.request import Hardware, Request
from rayjobs.hardware import has_bf16, visible_gpus
from rayjobs.pose.options import CPU_PROVIDERS, Precision, Provider, best_cpu_provider


@contextmanager
def settle(request: Request, session: Session) -> Iterator[tuple[Request, Session]]:
    """Choose the detector's channels, the provider for CPUs, and the precision of `--fastest`.

    It gives the session to use from then on too, since the cluster may have been asked.
    """
    in_use = settings.in_use(request.dataset)
    if not request.sampling.options.detector_channels:
        is_signverse = request.format in (Format.SIGNVERSE, Format.SIGNVERSE_PER_FRAME)
        usual = "rgb" if is_signverse else request.model.traits.detector_channels
        # Until it has a result, a dataset may be given another model or format.
        is_alike = in_use.get("model_hashes") in (None, request.model.hashes)
        is_alike &= request.format is None or is_signverse == (in_use.get("format") != Format.NATIVE)
        known = in_use.get("detector_channels") if is_alike else None
        request = request.with_options(detector_channels=known or usual)
    # A SignVerse corpus is held to that pipeline's results, which are ONNX Runtime's.
    if (request.format or in_use.get("format", Format.NATIVE)) == Format.NATIVE:
        on_cpus = best_cpu_provider(in_use.get("precision", request.sampling.options.precision))
        request = replace(request, hardware=replace(request.hardware, auto_on_cpus=on_cpus))
    if not request.lowers_precision:
        yield request.with_precision(request.sampling.options.precision), session
    elif known := in_use.get("precision"):
        yield request.with_precision(known), session
    else:
        with session():
            yield request.with_precision(lowest_precision(request.hardware)), nullcontext


def lowest_precision(hardware: Hardware) -> Precision:
    """That every node at work can give. Needs Ray."""
    from rayjobs.cluster.workers import GpuWorkers
    from rayjobs.engine.actors.pool import living_machines, most_gpus_on_a_node

    has_gpus = hardware.provider not in CPU_PROVIDERS and (
        most_gpus_on_a_node() > 0 or GpuWorkers().are_expected(running_too=True)
    )
    return _lowest_precision(hardware, has_gpus, {one.has_bf16 for one in living_machines()} == {True})


def lowest_precision_here(provider: Provider) -> Precision:
    """That which a new dataset would get if this machine were the whole cluster."""
    hardware = Hardware(provider, auto_on_cpus=best_cpu_provider("fp32"))
    return _lowest_precision(hardware, provider not in CPU_PROVIDERS and bool(visible_gpus()), has_bf16())


def _lowest_precision(hardware: Hardware, uses_gpus: bool, cpus_have_bf16: bool) -> Precision:
    if hardware.cpu_provider:
        return "fp32"
    if uses_gpus:
        return "fp16-all"
    provider = hardware.auto_on_cpus if hardware.provider == "auto" else hardware.provider
    return "bf16" if provider == "openvino" and cpus_have_bf16 else "fp32"
