"""Loading a model onto a device, and warming it up on pictures in which it finds people."""

from collections.abc import Callable
from dataclasses import dataclass

from rayjobs.errors import RayjobsError
from rayjobs.models.catalogue import Model
from rayjobs.pose.appearance import Appearance
from rayjobs.pose.drawn_people import drawn_people
from rayjobs.pose.dwpose import DWPose
from rayjobs.pose.family import Family
from rayjobs.pose.frames import FrameReader
from rayjobs.pose.ops.operations import size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.pipeline import Pipeline
from rayjobs.pose.runtime.acceleration import CHECKED_BATCHES
from rayjobs.pose.runtime.runtime import Runtime, starting

_WARM_UP_PICTURES = 2 * CHECKED_BATCHES  # for each of a network's two copies


@dataclass(frozen=True)
class LoadedModel:
    runtime: Runtime
    reader: FrameReader
    pipeline: Pipeline


def load_or_fall_back(load: Callable[[str], LoadedModel], provider: str, precision: str) -> LoadedModel:
    """For a provider that "auto" chose. In fp32, a network that OpenVINO can't run goes to ONNX Runtime."""
    if provider != "openvino" or precision != "fp32":
        return load(provider)
    try:
        return load(provider)
    except RayjobsError as error:
        cause = str(error).removesuffix("; try --provider cpu")
    loaded = load("cpu")
    loaded.runtime.note(f"{cause}; using ONNX Runtime")
    return loaded


def load_model(
    model: Model,
    options: PoseOptions,
    provider: str,
    batch_size: int,
    threads: int,
    decoder: str = "host",
    layout: str = "auto",
) -> LoadedModel:
    model.check_channels(options.detector_channels)
    with starting(provider, batch_size, threads, options.precision, layout) as runtime:
        family = _load_family(model, runtime, options)
        reader = FrameReader(runtime, family.working_size, options, decoder)
        appearance = Appearance(runtime.device, runtime.operations)
        # Each network is checked on its first batches, before there is real work.
        if runtime.provider != "cpu":
            every_frame = Pipeline(family, runtime.device, batch_size, 1, appearance)
            for image in map(drawn_people, range(_WARM_UP_PICTURES if runtime.on_gpu else 1)):
                list(every_frame.stream([(1, reader.prepare(image, size_of(image)))]))
    pipeline = Pipeline(
        family, runtime.device, batch_size, options.detect_every, appearance, options.adaptive_detection
    )
    return LoadedModel(runtime, reader, pipeline)


def _load_family(model: Model, runtime: Runtime, options: PoseOptions) -> Family:
    if model.family == "holistic":
        from rayjobs.pose.holistic import Holistic

        return Holistic(model, runtime, options)
    return DWPose(model, runtime, options)
