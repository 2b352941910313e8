"""How a pair of networks differs from DWPose's, where its tensors don't tell."""

import hashlib
import tomllib
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text
from rayjobs.settings import MAX_FILE_BYTES, suggestion

FILE_NAME = "model.toml"
RTMW_PEAK_SCALE = 10.0
"""RTMW is trained towards peaks ten times as high as DWPose's: mmpose's `label_beta` over its `beta`."""

_Side = Annotated[int, msgspec.Meta(ge=32, le=4096, multiple_of=32)]


class Traits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The keys of model.toml. A size is a width and a height, and counts only if the network has none."""

    detector_channels: Literal["rgb", "bgr"] = "bgr"
    pose_channels: Literal["rgb", "bgr"] = "rgb"
    detector_size: tuple[_Side, _Side] = (640, 640)
    pose_size: tuple[_Side, _Side] = (288, 384)
    peak_scale: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None

    @property
    def hashes(self) -> dict[str, str]:
        """For a dataset to record beside the networks'. The detector's channels are a setting apart."""
        own = msgspec.structs.replace(self, detector_channels="bgr")
        own = msgspec.structs.replace(own, peak_scale=None) if own.peak_scale == 1 else own
        return {} if own == Traits() else {"traits": hashlib.sha256(msgspec.json.encode(own)).hexdigest()}


def read_traits(folder: Path, pose_file: Path) -> Traits:
    """Return what the folder's model.toml says, or else what the pose network's name does."""
    path = folder / FILE_NAME
    stated = {"peak_scale": RTMW_PEAK_SCALE} if pose_file.name.startswith("rtmw") else {}
    try:
        stated |= tomllib.loads(read_typed_text(path, MAX_FILE_BYTES)) if path.exists() else {}
        for key in stated.keys() - set(Traits.__struct_fields__):
            raise UsageError(f"{path}: unknown key '{key}'{suggestion(key, Traits.__struct_fields__)}")
        return msgspec.convert(stated, Traits)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}") from None
