"""What each sample is asked to hold."""

from dataclasses import dataclass, field

from rayjobs.corpus.framing import CROPS

SAMPLE_VERSION = 1
PERSON = "person"
CONDITIONING = "conditioning"
JSON = "json"
POSE = "pose.npy"
REFERENCE = "reference.jpg"
AUDIO = "audio.flac"
MEMBERS = (JSON, POSE, REFERENCE, AUDIO, *(f"{name}.mp4" for name in (*CROPS, CONDITIONING)))
"""What can follow a sample's key and a dot."""


@dataclass(frozen=True)
class Contents:
    crops: dict[str, tuple[int, int]] = field(default_factory=dict)  # each one's width and height
    style: str | None = None
    audio: bool = False
