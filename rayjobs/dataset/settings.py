"""The settings that made a dataset's results. A run with others is refused, so that none are mixed in."""

import hashlib
import json
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from rayjobs.dataset import layout
from rayjobs.dataset.formats import signverse
from rayjobs.dataset.layout import Format
from rayjobs.errors import UsageError
from rayjobs.files import temporary_name, write_text_atomically
from rayjobs.pose.options import Sampling

VERSION = 1
_MARKERS_SAMPLED = 25

Settings = dict[str, Any]
"""format, model, model_hashes, fps, frame_stride, and the pose options."""


DEFAULTS = Sampling().settings
"""A setting that a dataset did not record counts as this."""
_IN_EVERY_DIGEST = (
    "model_hashes fps frame_stride detect_resolution precision detect_every tight_detector decoder_scaling"
)


def check(dataset: Path, wanted: Settings, is_shared: bool = False) -> Settings:
    """Refuse `wanted` if the dataset has results with other settings. Gives them, with the format.

    A format of None becomes the dataset's own. `is_shared` says that another run is at work here.
    """
    layout.refuse_mapped(dataset)
    known = (_read(_path(dataset)) or _from_markers(dataset, wanted)) if _is_bound(dataset, is_shared) else {}
    settings = wanted | {"format": _format(wanted["format"], known.get("format"))}
    _refuse_differences(dataset, known, settings)
    return settings


def propose(dataset: Path, wanted: Settings, is_shared: bool) -> Settings:
    """Check `wanted`, and forget settings that nothing was made with."""
    if not _is_bound(dataset, is_shared):
        _path(dataset).unlink(missing_ok=True)
    return check(dataset, wanted, is_shared)


def store(dataset: Path, settings: Settings) -> None:
    """Have the dataset remember its settings, unless another run was first with other ones."""
    if not _path(dataset).exists():
        _create_unless_present(_path(dataset), json.dumps({"version": VERSION, **settings}, indent=1))
    _refuse_differences(dataset, _read(_path(dataset)), settings)


def digest(settings: Settings) -> str:
    """Equal for settings that give the same poses, in every release: finished segments are named by it."""
    deciding = {
        name: value
        for name, value in settings.items()
        if name in _IN_EVERY_DIGEST.split() or value != DEFAULTS.get(name, value)
    }
    return hashlib.sha256(json.dumps(deciding, sort_keys=True).encode()).hexdigest()


def _path(dataset: Path) -> Path:
    return layout.state_folder(dataset) / "recipe.json"


def _is_bound(dataset: Path, is_shared: bool) -> bool:
    """Until a dataset has a result, a run may change its mind."""
    return is_shared or next(layout.completed_ids(dataset), None) is not None


def _format(wanted: str | None, known: str | None) -> Format:
    # "signverse" names both of its forms.
    is_left_open = wanted is None or (wanted, known) == (Format.SIGNVERSE, Format.SIGNVERSE_PER_FRAME)
    return Format((known if is_left_open else wanted) or Format.NATIVE)


def _refuse_differences(dataset: Path, known: Settings, wanted: Settings) -> None:
    differences = [
        _difference(name, known, wanted)
        for name in wanted
        if name != "model" and name in known and known[name] != wanted[name]
    ]
    if differences:
        raise UsageError(
            f"{dataset} was made with other settings, and one dataset never mixes them:\n"
            + "".join(f"  {line}\n" for line in differences)
            + "Use the dataset's settings, or another --out."
        )


def _difference(name: str, known: Settings, wanted: Settings) -> str:
    def shown(settings: Settings) -> str:
        if name != "model_hashes":
            return str(settings[name]).removesuffix(".0")
        return f"{settings['model']} ({', '.join(sha256[:8] for sha256 in settings[name].values())})"

    flag = "model" if name == "model_hashes" else name.replace("_", "-")
    return f"--{flag}: the dataset has {shown(known)}, this run {shown(wanted)}"


def _read(path: Path) -> Settings:
    try:
        settings: Settings = json.loads(path.read_bytes())
        is_newer = settings.pop("version") > VERSION
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{path}: damaged; delete it, and it is rebuilt from the results") from None
    if is_newer:
        raise UsageError(f"{path}: written by a newer rayjobs; upgrade to add to this dataset")
    return DEFAULTS | settings


def _create_unless_present(path: Path, text: str) -> None:
    draft = temporary_name(path)
    write_text_atomically(draft, text)
    with suppress(FileExistsError):
        path.hardlink_to(draft)
    draft.unlink()


def _from_markers(dataset: Path, wanted: Settings) -> Settings:
    """What most results say of themselves, in an old corpus or a copy that lacks the state folder."""
    sample = islice(layout.completed_ids(dataset), _MARKERS_SAMPLED)
    markers = filter(None, (layout.read_marker(dataset, video_id) for video_id in sample))
    votes = Counter(json.dumps(_from_marker(marker, wanted), sort_keys=True) for marker in markers)
    return json.loads(votes.most_common(1)[0][0]) if votes else {}


def _from_marker(marker: dict[str, str], wanted: Settings) -> Settings:
    format = layout.format_of(marker)
    texts = {name.removeprefix("optimized_"): text for name, text in marker.items()}
    recorded = {name: _parsed(texts[name]) for name in wanted if name in texts} | {"format": format}
    if format is Format.NATIVE:
        return DEFAULTS | recorded
    stride = {"frame_stride": signverse.marker_stride(marker)} if "frame_stride" in recorded else {}
    # The old pipeline had these two options before its markers named them, so they may have been anything.
    known = {name: DEFAULTS[name] for name in DEFAULTS.keys() - {"frame_stride", "detect_resolution"}}
    return known | recorded | stride


def _parsed(text: str) -> Any:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
