"""The settings that made a dataset's results. A run with others is refused, so that none are mixed in."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from rayjobs.dataset import layout
from rayjobs.dataset.formats import signverse
from rayjobs.dataset.layout import Format
from rayjobs.dataset.provenance import MadeFrom, differences
from rayjobs.errors import UsageError
from rayjobs.pose.options import SOURCE_RATE, SOURCE_RATE_KEY, Sampling
from rayjobs.storage.leases import Leases
from rayjobs.storage.reading import exists
from rayjobs.storage.records import Amount, convert, note_once, read_record, write_record

_MARKERS_SAMPLED = 25

Settings = dict[str, Any]
"""format, model, model_hashes, fps, frame_stride, and the pose options."""


DEFAULTS = Sampling().settings | {"detector_channels": "rgb"}
"""A setting that a dataset did not record counts as this."""
_IN_EVERY_DIGEST = (
    "model_hashes fps frame_stride detect_resolution precision detect_every tight_detector decoder_scaling"
)


@dataclass
class _Recorded:
    """The settings whose types matter. A record has the others too."""

    version: int
    format: Format
    model: str | None = None
    model_hashes: dict[str, str] | None = None
    fps: Amount | Literal["source"] | None = None


def check(dataset: Path, wanted: Settings, is_shared: Callable[[], bool] = lambda: False) -> Settings:
    """Refuse `wanted` if the dataset has results with other settings. Gives them, with the format.

    A format of None becomes the dataset's own. `is_shared` tells whether another run is at work here.
    """
    layout.refuse_mapped(dataset)
    known = recorded(dataset)
    if _has_results(dataset):
        known = known or _from_markers(dataset, wanted)
    elif known and _differences(known, _with_format(wanted, {})) and not is_shared():
        known = {}  # Until a dataset has a result, a run may change its mind.
    settings = _with_format(wanted, known)
    if settings.get("fps") == SOURCE_RATE and settings["format"] is not Format.NATIVE:
        raise UsageError("--fps source needs the native format, since SignVerse files hold no times")
    if lines := _differences(known, settings):
        raise UsageError(
            f"{dataset} was made with other settings, and one dataset never mixes them:\n"
            + "".join(f"  {line}\n" for line in lines)
            + "Use the dataset's settings, or another --out."
        )
    return settings


def store(dataset: Path, settings: Settings, leases: Leases) -> None:
    """Have the dataset remember its settings, unless another run was first with other ones."""
    if (known := recorded(dataset)) and not _differences(known, settings):
        return
    with leases.alone():
        check(dataset, settings, leases.has_company)
        write_record(_path(dataset), settings, indent=1)


def recorded(dataset: Path) -> Settings:
    instead = "the settings are taken from the results"
    record = read_record(_path(dataset), dict[str, Any], instead)
    if record is None:
        return {}
    if convert(record, _Recorded) is None:
        note_once(f"{_path(dataset)} is damaged; {instead}")
        return {}
    return DEFAULTS | {name: value for name, value in record.items() if name != "version"}


def in_use(dataset: Path) -> Settings:
    """As recorded, or else as far as the results tell. Empty for a new dataset."""
    return recorded(dataset) or _from_markers(dataset, DEFAULTS)


def of_result(dataset: Path, video_id: str) -> Settings:
    """As far as its marker tells. SignVerse corpora have always held both of their forms."""
    marker = layout.read_marker(dataset, video_id) or {}
    settings = _from_marker(marker, ["model_hashes", "fps", *DEFAULTS])
    return {name: value for name, value in settings.items() if name != "format"}


def flag(name: str) -> str:
    return "--model" if name == "model_hashes" else f"--{name.replace('_', '-')}"


def shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(str(sha256)[:8] for sha256 in value.values())
    return str(value).removesuffix(".0")


def digest(settings: Settings) -> str:
    """Equal for settings that give the same poses, in every release: finished segments are named by it."""
    deciding = {
        name: value
        for name, value in settings.items()
        if name in _IN_EVERY_DIGEST.split() or value != DEFAULTS.get(name, value)
    }
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def _path(dataset: Path) -> Path:
    return layout.state_folder(dataset) / layout.SETTINGS_RECORD


def _has_results(dataset: Path) -> bool:
    """A folder that we may not look into may hold one."""
    for video_id in layout.video_ids(dataset):
        try:
            if exists(layout.result_folder(dataset, video_id) / layout.MARKER):
                return True
        except PermissionError:
            if video_id != "lost+found":
                return True
    return False


def _with_format(wanted: Settings, known: Settings) -> Settings:
    asked, own = wanted["format"], known.get("format")
    # "signverse" names both of its forms.
    is_left_open = asked is None or (asked, own) == (Format.SIGNVERSE, Format.SIGNVERSE_PER_FRAME)
    return wanted | {"format": Format((own if is_left_open else asked) or Format.NATIVE)}


def _differences(known: Settings, wanted: Settings) -> list[str]:
    def text(settings: Settings, name: str) -> str:
        value = shown(settings[name])
        return f"{settings.get('model', 'another')} ({value})" if name == "model_hashes" else value

    def made_from(settings: Settings) -> MadeFrom:
        names = [name for name in wanted if name != "model"]
        return MadeFrom(
            settings={name: _comparable(settings[name]) if name in settings else None for name in names}
        )

    return [
        f"{flag(name)}: the dataset has {text(known, name)}, this run {text(wanted, name)}"
        for name, _, _ in differences(made_from(known), made_from(wanted))
    ]


def _comparable(value: Any) -> str:
    """24 and 24.0 are one rate."""
    return json.dumps(float(value) if isinstance(value, int) else value, sort_keys=True)


def _from_markers(dataset: Path, wanted: Settings) -> Settings:
    """What most results say of themselves, in an old corpus or a copy that lacks the state folder."""
    sample = islice(layout.completed_ids(dataset), _MARKERS_SAMPLED)
    markers = filter(None, (layout.read_marker(dataset, video_id) for video_id in sample))
    votes = Counter(json.dumps(_from_marker(marker, wanted), sort_keys=True) for marker in markers)
    return json.loads(votes.most_common(1)[0][0]) if votes else {}


def _from_marker(marker: dict[str, str], wanted: Iterable[str]) -> Settings:
    format = layout.format_of(marker)
    texts = {name.removeprefix("optimized_"): text for name, text in marker.items()}
    told = {name: _parsed(texts[name]) for name in wanted if name in texts} | {"format": format}
    if format is Format.NATIVE:
        return DEFAULTS | told | ({"fps": SOURCE_RATE} if SOURCE_RATE_KEY in marker else {})
    stride = {"frame_stride": signverse.marker_stride(marker)} if "frame_stride" in told else {}
    # The old pipeline had these two options before its markers named them, so they may have been anything.
    known = {name: DEFAULTS[name] for name in DEFAULTS.keys() - {"frame_stride", "detect_resolution"}}
    return known | told | stride


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
