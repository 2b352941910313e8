"""Loading a model onto a device, and warming it up on pictures in which it finds people."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class LoadedModel:
    runtime: Runtime
    reader: FrameReader
    pipeline: Pipeline


def load_model(
    model: Model, options: PoseOptions, provider: str, batch_size: int, threads: int, decoder: str = "host"
) -> LoadedModel:
    model.check_channels(options.detector_channels)
    with starting(provider, batch_size, threads, options.precision) as runtime:
        family = _load_family(model, runtime, options)
        reader = FrameReader(runtime, family.working_size, options, decoder)
        appearance = Appearance(runtime.device, runtime.operations)
        if (
            runtime.provider != "cpu"
        ):  # Each network is checked on its first batches, before there is real work.
            every_frame = Pipeline(family, runtime.device, batch_size, 1, appearance)
            for image in map(drawn_people, range(CHECKED_BATCHES if runtime.on_gpu else 1)):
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
