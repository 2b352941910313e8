"""Loading a model onto a device, and warming it up."""

from dataclasses import dataclass

from rayjobs.models.catalogue import Model
from rayjobs.pose.acceleration import CHECKED_BATCHES
from rayjobs.pose.drawn_people import drawn_people
from rayjobs.pose.dwpose import DWPose
from rayjobs.pose.family import Family
from rayjobs.pose.frames import FrameReader
from rayjobs.pose.operations import size_of
from rayjobs.pose.options import PoseOptions
from rayjobs.pose.pipeline import Pipeline
from rayjobs.pose.runtime import Runtime, starting


@dataclass(frozen=True)
class LoadedModel:
    runtime: Runtime
    reader: FrameReader
    pipeline: Pipeline


def load_model(
    model: Model, options: PoseOptions, provider: str, batch_size: int, threads: int, decoder: str = "host"
) -> LoadedModel:
    with starting(provider, batch_size, threads) as runtime:
        family = _load_family(model, runtime, options)
        reader = FrameReader(runtime, family.working_size, options, decoder)
        if runtime.on_gpu:  # Each network is checked on its first batches, best before there is real work.
            every_frame = Pipeline(family, runtime.device, batch_size, detect_every=1)
            for image in map(drawn_people, range(CHECKED_BATCHES)):
                list(every_frame.stream([(1, reader.prepare(image, size_of(image)))]))
    return LoadedModel(runtime, reader, Pipeline(family, runtime.device, batch_size, options.detect_every))


def _load_family(model: Model, runtime: Runtime, options: PoseOptions) -> Family:
    if model.family == "holistic":
        from rayjobs.pose.holistic import Holistic

        return Holistic(model, runtime, options)
    return DWPose(model, runtime, options)
