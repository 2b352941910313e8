"""The SignVerse pipeline's two forms: one poses.npz a video, or one file a frame.

That pipeline mixes up the hands of a frame's people. Files written here do not, and say so in their
note, which leaves their arrays and keys just as old readers expect them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset import layout
from rayjobs.dataset.formats.archive import Archive, BadResult, archive_writer, open_archive
from rayjobs.dataset.formats.frames import Finish, PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.formats.payloads import from_payloads, to_payloads
from rayjobs.dataset.formats.pickles import BadPickle, Payload, read_payloads, write_payloads
from rayjobs.dataset.poses import Poses, poses_of
from rayjobs.dataset.tracks import Tracker
from rayjobs.storage.records import Count, convert

_SOUND_HANDS = {"hands": "on their owners"}
_DETECT_RESOLUTION = 512
_FEW_FRAMES = 1000
MAX_TEXT = 4000  # characters: a zip's comment holds 64 KiB, and JSON spends up to 12 bytes on one
MAX_CUTS = 2000
_CUTS_KEY = "shot_lengths_1"
_TRANSITIONS_KEY = "transition_steps_1"
PLAIN_SETTINGS = {
    "precision": "fp32",
    "detect_every": 1,
    "tight_detector": False,
    "decoder_scaling": False,
    "adaptive_detection": False,
    "detector_channels": "rgb",
}


def _first_note(meta: Meta, finish: Finish) -> dict[str, Any]:
    """For a result's first file, since the format has no place for the model, the source or the cuts."""
    links, note = finish()
    note = {**_SOUND_HANDS, "meta": replace(meta, text=meta.text[:MAX_TEXT]).stored, **note}
    ends = np.zeros(0, np.int32) if links.transitions is None else links.transitions.ravel()
    if links.cuts is not None and len(links.cuts) + len(ends) <= MAX_CUTS:
        note[_CUTS_KEY] = np.diff(links.cuts, prepend=0).tolist()  # The shots' lengths have fewer digits.
        note[_TRANSITIONS_KEY] = np.diff(ends, prepend=0).tolist()
    return note


def marker_fields(meta: Meta, per_frame: bool) -> dict[str, str]:
    """The old pipeline's keys, and any setting that takes the result beyond what that pipeline does."""
    beyond = {name: meta.settings.get(name, plain) for name, plain in PLAIN_SETTINGS.items()}
    return {
        "output_mode": layout.PER_FRAME_MODE if per_frame else layout.SINGLE_FILE_MODE,
        "decode_mode": "stream",
        "optimized_mode": "True",
        "optimized_detect_resolution": str(meta.settings.get("detect_resolution", _DETECT_RESOLUTION)),
        "optimized_frame_stride": str(meta.frame_stride),
        **{name: str(value) for name, value in beyond.items() if value != PLAIN_SETTINGS[name]},
    }


def write(
    folder: Path, meta: Meta, chunks: Iterable[PoseFrames], finish: Finish, times: object = None
) -> None:
    count = len(meta.kept_frames)
    with archive_writer(folder / layout.POSES, count <= _FEW_FRAMES) as archive:
        archive.add("video_id", meta.video_id)
        # The old pipeline has whole rates only. Rounding any other would put every frame at a wrong time.
        archive.add("fps", np.int32(meta.fps) if meta.fps == int(meta.fps) else np.float64(meta.fps))
        archive.add("total_frames", np.int32(meta.total_frames))
        archive.add("frame_widths", np.full(count, meta.width, np.int32))
        archive.add("frame_heights", np.full(count, meta.height, np.int32))
        archive.add("frame_indices", np.array(meta.kept_frames, np.int32))
        with archive.member("frame_payloads", (count,), object) as stream:
            write_payloads(stream, count, _payloads(meta, chunks))
        archive.set_note(_first_note(meta, finish))


def write_per_frame(
    folder: Path, meta: Meta, chunks: Iterable[PoseFrames], finish: Finish, times: object = None
) -> None:
    def save(index: int, payload: Payload, own_note: Mapping[str, Any]) -> None:
        with archive_writer(folder / layout.frame_file_name(index), is_small=True) as archive:
            archive.set_note(own_note)
            for name, array in payload.items():
                archive.add(name, array)

    frames = zip(meta.kept_frames, _payloads(meta, chunks), strict=True)
    first = next(frames)
    for index, payload in frames:
        save(index, payload, _SOUND_HANDS)
    save(*first, _first_note(meta, finish))


def _payloads(meta: Meta, chunks: Iterable[PoseFrames]) -> Iterator[Payload]:
    """The format has no place for tracks or times."""
    for frames in chunks:
        yield from to_payloads(frames, meta.width, meta.height)


def read(archive: Archive, marker: Mapping[str, str]) -> Poses:
    path, (_, data) = archive.path, archive.member("frame_payloads")
    try:
        payloads = read_payloads(data)
    except BadPickle as error:
        raise BadResult(path, f"'frame_payloads' {error}") from None
    for name in ("frame_widths", "frame_heights"):
        if archive.array(name).shape != (len(payloads),):
            raise BadResult(path, f"'{name}' does not have one value for each of the {len(payloads)} frames")
    fields = {
        "video_id": str(archive.array("video_id")),
        "fps": archive.number("fps"),
        "total_frames": archive.number("total_frames"),
    }
    indices = _frame_indices(archive, len(payloads), marker)
    notes = [archive.note] * len(payloads)
    return _poses(path, fields, marker, indices, payloads, notes)


def _frame_indices(archive: Archive, count: int, marker: Mapping[str, str]) -> NDArray[np.int32]:
    """Some of the old pipeline's modes leave the numbers out, and some list each twice."""
    indices = archive.array("frame_indices")
    if indices.size == 0:
        stride = 1 if count == archive.number("total_frames") else marker_stride(marker)
        return 1 + stride * np.arange(count, dtype=np.int32)
    if indices.shape == (2 * count,):
        indices = np.unique(indices)
    if indices.shape != (count,) or indices.dtype.kind not in "iu":
        raise BadResult(archive.path, f"'frame_indices' does not number the {count} frames")
    return indices.astype(np.int32)


def read_per_frame(folder: Path, marker: Mapping[str, str]) -> Poses:
    if not {"fps", "frames"} <= marker.keys():
        raise BadResult(folder, f"unfinished: no {layout.MARKER} gives the rate and the number of frames")
    paths, payloads, notes = layout.frame_files(folder), [], []
    for path in paths:
        with open_archive(path) as archive:
            payloads.append({name: archive.array(name) for name in archive.names})
            notes.append(archive.note)
    fields = {
        "video_id": marker.get("video_id", folder.parent.name),
        "fps": marker["fps"],
        "total_frames": marker["frames"],
    }
    indices = np.array([int(path.stem) for path in paths], np.int32)
    return _poses(folder, fields, marker, indices, payloads, notes)


def marker_stride(marker: Mapping[str, str]) -> int:
    """The old pipeline records a stride in every mode, but obeys it only in this one."""
    obeyed = marker.get("optimized_mode") != "False" and marker.get("decode_mode", "stream") == "stream"
    return (_whole_number(marker.get("optimized_frame_stride")) or 1) if obeyed else 1


def _whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


def _poses(
    path: Path,
    fields: dict[str, Any],
    marker: Mapping[str, str],
    indices: NDArray[np.int32],
    payloads: Sequence[Payload],
    notes: Sequence[dict[str, Any]],
) -> Poses:
    if not payloads:
        raise BadResult(path, "holds no frames")
    settings = {
        "frame_stride": int(np.gcd.reduce(np.diff(indices))) or marker_stride(marker),
        "detect_resolution": _whole_number(marker.get("optimized_detect_resolution")) or _DETECT_RESOLUTION,
    }
    size = {"width": payloads[0].get("frame_width"), "height": payloads[0].get("frame_height")}
    noted = notes[0].get("meta")
    origin = noted if isinstance(noted, dict) else {"model": "dwpose", "settings": settings}
    meta = Meta.parse({**origin, **fields, **size}, path)
    try:
        frames = from_payloads(indices, payloads, meta.width, meta.height, ["hands" not in n for n in notes])
    except ValueError as error:
        raise BadResult(path, str(error)) from None
    if problem := frames.problem():
        raise BadResult(path, problem)
    lengths = convert(notes[0].get(_CUTS_KEY), list[Count])
    cuts = None if lengths is None else np.cumsum(lengths).astype(np.int32)
    steps = convert(notes[0].get(_TRANSITIONS_KEY), list[int])
    transitions = np.cumsum(steps).astype(np.int32).reshape(-1, 2) if steps and len(steps) % 2 == 0 else None
    track_id = Tracker(meta.fps, meta.frame_stride).link(frames)
    return poses_of(meta, frames, track_id, cuts=cuts, transitions=transitions)
