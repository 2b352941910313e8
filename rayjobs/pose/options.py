"""The settings that change a model's results."""

from dataclasses import asdict, dataclass, field, replace
from importlib.util import find_spec
from numbers import Integral
from typing import Any, Literal, TypeVar, get_args

from rayjobs.errors import UsageError

BATCH_SIZE = 8
NVDEC_THREADS = 4
"""Beside the host's, under `--decoder auto`. An A100 has five decoders, and an H100 seven."""
SOURCE_RATE = "source"
SOURCE_RATE_KEY = "source_rate"
"""In the settings of a result that holds the source's own frames."""
Provider = Literal["auto", "cuda", "tensorrt", "cpu", "openvino"]
CpuProvider = Literal["cpu", "openvino"]
Precision = Literal["fp32", "fp16", "fp16-all", "bf16"]
Channels = Literal["rgb", "bgr"]
Decoder = Literal["host", "nvdec", "auto"]
Layout = Literal["auto", "nchw", "nhwc"]
PROVIDERS, PRECISIONS = get_args(Provider), get_args(Precision)
CPU_PROVIDERS = get_args(CpuProvider)
Name = TypeVar("Name", bound=str)


@dataclass(frozen=True)
class PoseOptions:
    detect_resolution: int = 512
    """The short side of the working image, from which the detector's input and the crops are taken."""
    precision: Precision = "fp32"
    """`fp16` halves the detector alone, since fingers suffer in half precision; `fp16-all` every network.

    `bf16` is for every network, under OpenVINO.
    """
    detect_every: int = 1
    """Detect on every N-th frame, and interpolate between two detections that agree."""
    tight_detector: bool = False
    """Give the detector the smallest rectangle that holds the frame, not a padded square."""
    decoder_scaling: bool = False
    """Let the decoder's colour conversion make the working image."""
    adaptive_detection: bool = False
    """Detect at cuts, and trust a gap longer than FAST's only while the picture and the poses bear it out."""
    detector_channels: Channels | None = None
    """The order of the detector's input. None is the model's own, which for YOLOX is `bgr`."""

    def __post_init__(self) -> None:
        require_between("detect_resolution", self.detect_resolution, 64, 4096)
        require_between("detect_every", self.detect_every, 1, 256)
        require_one_of("precision", self.precision, PRECISIONS)
        if self.detector_channels is not None:
            require_one_of("detector_channels", self.detector_channels, get_args(Channels))

    @property
    def halves_detector(self) -> bool:
        return self.precision in ("fp16", "fp16-all")


@dataclass(frozen=True)
class Sampling:
    """Which frames are estimated, and how. With the model, these decide the result."""

    fps: float | None = 24
    """None takes each of the source's own frames once."""
    frame_stride: int = 1
    options: PoseOptions = field(default_factory=PoseOptions)

    @property
    def settings(self) -> dict[str, Any]:
        """As a result records them."""
        rate = {} if self.fps else {SOURCE_RATE_KEY: True}
        return {"frame_stride": self.frame_stride, **asdict(self.options), **rate}

    @property
    def alignment(self) -> int:
        """Segments start this many frames apart, or a multiple: on a frame that is kept and detected."""
        return self.frame_stride * self.options.detect_every


def detector_rows(batch_size: int, options: PoseOptions) -> int:
    """Of a GPU's batch. The presets detect a few frames at a time, and a GPU pays for the padding."""
    if options.detect_every == 1:
        return batch_size
    return max(batch_size // (8 if options.adaptive_detection else 2), 1)


def require_between(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UsageError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def require_one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


FAST = PoseOptions(detect_every=8, tight_detector=True, decoder_scaling=True)
FASTEST = replace(FAST, detect_every=64, adaptive_detection=True)
"""The command also lowers the precision, which depends on the hardware."""
PRESETS = {"": PoseOptions(), "--fast": FAST, "--fastest": FASTEST}


def preset_of(fast: bool, fastest: bool) -> PoseOptions:
    return FASTEST if fastest else FAST if fast else PoseOptions()


def with_changes(options: PoseOptions, **given: Any) -> PoseOptions:
    """A value of None leaves that option as it is."""
    return replace(options, **{name: value for name, value in given.items() if value is not None})


def usual_batch_size(preset: PoseOptions) -> int:
    """The command's. Under `--fastest` most of the work is on crops, and a few of those don't fill a GPU."""
    return 32 if preset is FASTEST else 16


def best_cpu_provider(precision: str) -> CpuProvider:
    """What "auto" means without a GPU."""
    return "openvino" if precision in ("fp32", "bf16") and find_spec("openvino") else "cpu"


def provider_for(asked: Name, precision: str) -> Name | Literal["openvino"]:
    """Only OpenVINO has bf16."""
    if precision == "bf16" and asked not in ("auto", "openvino"):
        raise UsageError(f"the precision bf16 needs --provider openvino, not {asked}")
    return "openvino" if precision == "bf16" else asked
