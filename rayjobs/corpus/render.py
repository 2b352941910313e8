"""A result's overlay, over its source or on black, or its conditioning video. An image's is a PNG."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayjobs.corpus.alignment import Reference, Transform, fit
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.track_cleaning import cleaned, cut_positions
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import refuse_as_output
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.dataset.source import source_video
from rayjobs.errors import UsageError, VideoError
from rayjobs.files import is_image_name, is_video_name
from rayjobs.inputs.rendered import note_overlay
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import real_path, status_of
from rayjobs.storage.writing import make_folder
from rayjobs.video.conditioning import LEAST_DRAWN, draw
from rayjobs.video.draw import draw_skeletons
from rayjobs.video.labels import label_cut, label_frame, label_tracks
from rayjobs.video.reader import Image
from rayjobs.video.writer import PNG, was_written_here, write_picture, write_video

FILE_NAME = "skeletons.mp4"
_MAX_PIXELS = 2**26
_CUT_SHOWN_S = 0.5  # On one frame alone, nobody would see the mark.


class Look(NamedTuple):
    style: str | None = None  # None: our own skeletons
    size: tuple[int, int] | None = None
    lossless: bool = False
    stretch: bool = False  # Fill a `size` of another shape, rather than fit into it.
    cleaning: Cleaning = Cleaning()
    reference: Reference | None = None  # the person to fit the poses to
    span: Clip | None = None  # of --start and --end; the caller cuts the poses to it
    black: bool = False  # an overlay without its source
    labels: bool = True  # an overlay's frame numbers, track ids and cuts


_PLAIN = Look()


def render(poses: Poses, out: Path, source: Path | None, look: Look = _PLAIN) -> None:
    """Draw over `source`, or on black. With a stride, the rate drops so that the length stays true."""
    meta = poses.meta
    # Under any other name, it could be another result's source, or one that is yet to be extracted.
    check_place(meta, out, source, may_be_a_source=out.name != FILE_NAME)
    if not look.style:
        check_overlay_name(meta, out)
    write_drawing(out, drawn_frames(poses, source, look), encoding_of(poses, look))
    if not look.style:
        note_overlay(out)


def write_drawing(out: Path, frames: Iterator[Image], encoding: dict[str, Any]) -> None:
    """A video, or under a PNG's name the only frame."""
    if out.suffix.lower() == PNG:
        (picture,) = frames
        make_folder(out.absolute().parent)
        write_picture(out, picture)
    else:
        write_video(out, frames, **encoding)


def is_still(meta: Meta) -> bool:
    """Whether it is the result of one image."""
    return meta.total_frames == 1 and is_image_name(meta.source)


def overlay_folder(dataset: Path) -> Path:
    """Where a dataset's overlays go by default."""
    return Path(f"{real_path(dataset)}-overlays")


def encoding_of(poses: Poses, look: Look) -> dict[str, Any]:
    """The writer's arguments that give a drawing its source's shape and times. A `size` has square pixels."""
    meta = poses.meta
    return {
        "fps": meta.fps / meta.frame_stride,
        "lossless": look.lossless,
        "keep_size": bool(look.style),
        "pixel_ratio": 1.0 if look.size or look.reference else meta.pixel_ratio,
        "times_s": poses.times.tolist() if poses.has_variable_rate else None,
    }


def check_place(meta: Meta, out: Path, source: Path | None, may_be_a_source: bool) -> None:
    """Raises UsageError unless that result can be drawn, and into `out` without a loss."""
    refresh(out)
    originals = (path for path in (source, meta.source) if path and os.access(path, os.F_OK))
    if out.exists() and any(map(out.samefile, originals)):
        raise UsageError(f"{out}: that is the source video; choose another --out")
    refuse_as_output(out)
    status = status_of(out)
    if status and status.st_size and may_be_a_source and not was_written_here(out):
        raise UsageError(f"{out}: exists, and may be a source video; delete it, or choose another --out")
    if meta.width * meta.height > _MAX_PIXELS:
        raise UsageError(f"{meta.video_id}: {meta.width}x{meta.height} is too large to draw")


def check_overlay_name(meta: Meta, out: Path) -> None:
    """As clip.mp4 beside clip.avi, it would be the video that a manifest's "clip" means."""
    source = Path(meta.source)
    is_namesake = is_video_name(source.name) and out.stem == source.stem and out.name != source.name
    if is_namesake and real_path(out.absolute().parent) == real_path(source.parent):
        raise UsageError(f"{out}: would be taken for its source, {source.name}; choose another --out")


def drawn_frames(poses: Poses, source: Path | None, look: Look) -> Iterator[Image]:
    meta = poses.meta
    if look.style:
        return _conditioning_frames(poses, look.style, look)
    poses = cleaned(poses, look.cleaning)
    black = np.zeros((meta.height, meta.width, 3), np.uint8)
    pictures = source_pictures(poses, source) if source else (black for _ in range(len(poses)))
    drawn = (draw_skeletons(image, one, one.track_id) for one, image in zip(poses, pictures, strict=True))
    return _labelled(poses, drawn) if look.labels else drawn


def _labelled(poses: Poses, drawn: Iterator[Image]) -> Iterator[Image]:
    times = poses.times.tolist()
    cuts = set(cut_positions(poses))
    last_cut = None
    for position, (frame, picture) in enumerate(zip(poses, drawn, strict=True)):
        if position in cuts:
            last_cut = position
        label_tracks(picture, frame.boxes, frame.track_id.tolist())
        if not is_still(poses.meta):
            label_frame(picture, frame.index, times[position])
        if last_cut is not None and times[position] - times[last_cut] < _CUT_SHOWN_S:
            label_cut(picture, int(poses.frame_index[last_cut]))
        yield picture


def fitted_size(size: tuple[int, int], pixel_ratio: float, canvas: tuple[int, int]) -> tuple[int, int]:
    """The largest that a picture can be on the canvas, in the shape in which it is shown."""
    shown = np.array([size[0] * pixel_ratio, size[1]])
    exact = shown * (canvas / shown).min()
    if (canvas - exact).max() < 1:  # 854x480 is the usual way to say 16:9.
        return canvas
    return max(round(exact[0]), 1), max(round(exact[1]), 1)


def _conditioning_frames(poses: Poses, style: str, look: Look) -> Iterator[Image]:
    """The scene is the source's picture, or the reference. It lies in the middle of the canvas."""
    meta = poses.meta
    if look.reference:
        scene = look.reference.size
        pixel_ratio = 1.0
        into_scene = fit(poses, look.reference)
    else:
        scene = (meta.width, meta.height)
        pixel_ratio = meta.pixel_ratio
        into_scene = Transform(np.ones(2), np.zeros(2))
    canvas = look.size or scene
    width, height = fitted_size(scene, pixel_ratio, canvas) if look.size and not look.stretch else canvas
    left = (canvas[0] - width) // 2
    top = (canvas[1] - height) // 2
    zoom = np.divide((width, height), scene)
    onto_canvas = Transform(into_scene.scale * zoom, into_scene.offset * zoom + (left, top))

    def drawing_of(frame: Frame) -> Image:
        points = frame.keypoints * onto_canvas.scale + onto_canvas.offset
        points[~frame.keypoints.any(axis=-1)] = 0  # That is how the styles know a missing point.
        picture = draw(np.dstack([points, frame.scores]), canvas, style)
        # A limb that leaves the scene ends at its edge, as it does in the padded source.
        picture[:top] = picture[top + height :] = picture[:, :left] = picture[:, left + width :] = 0
        return picture

    return map(drawing_of, cleaned(poses, look.cleaning, LEAST_DRAWN.get(style, 0.0)))


def source_pictures(poses: Poses, source: Path) -> Iterator[Image]:
    """The picture of each of the result's frames, at the size of its poses."""
    meta = poses.meta
    wanted = set(poses.frame_index.tolist())
    start = min(wanted, default=1)
    stop = max(wanted, default=0) + 1
    size = (meta.width, meta.height)
    for index, picture in source_video(meta, source).read(start, stop, meta.frame_stride, size):
        if index in wanted:
            wanted.remove(index)
            yield picture
    # The FFmpeg that fed an old corpus can count one frame more at the very end.
    if wanted == {stop - 1} and len(poses) > 1:
        yield picture
    elif wanted:
        raise VideoError(source, f"ends before frame {min(wanted)} of the poses; is it the same video?")
