"""A video's skeletons as H.264, over its source or on black, or its conditioning video."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rayjobs.corpus.alignment import Reference, Transform, fit
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.source_videos import source_video
from rayjobs.corpus.track_cleaning import cleaned
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import refuse_as_output
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.errors import UsageError, VideoError
from rayjobs.storage.caches import refresh
from rayjobs.storage.reading import status_of
from rayjobs.video.conditioning import LEAST_DRAWN, draw
from rayjobs.video.draw import draw_skeletons
from rayjobs.video.reader import Image
from rayjobs.video.writer import was_written_here, write_video

FILE_NAME = "skeletons.mp4"
_MAX_PIXELS = 2**26


class Look(NamedTuple):
    style: str | None = None  # None: our own skeletons
    size: tuple[int, int] | None = None
    lossless: bool = False
    stretch: bool = False  # Fill a `size` of another shape, rather than fit into it.
    cleaning: Cleaning = Cleaning()
    reference: Reference | None = None  # the person to fit the poses to


_PLAIN = Look()


def render(poses: Poses, out: Path, source: Path | None, look: Look = _PLAIN) -> None:
    """Draw over `source`, or on black. With a stride, the rate drops so that the length stays true."""
    meta = poses.meta
    # Under any other name, it could be another result's source, or one that is yet to be extracted.
    check_place(meta, out, source, may_be_a_source=out.name != FILE_NAME)
    drawn = drawn_frames(poses, source, look)
    write_video(out, drawn, **encoding_of(poses, look))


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


def drawn_frames(poses: Poses, source: Path | None, look: Look) -> Iterator[Image]:
    meta = poses.meta
    if look.style:
        return _conditioning_frames(poses, look.style, look)
    poses = cleaned(poses, look.cleaning)
    black = np.zeros((meta.height, meta.width, 3), np.uint8)
    pictures = source_pictures(poses, source) if source else (black for _ in range(len(poses)))
    return (draw_skeletons(image, one, one.track_id) for one, image in zip(poses, pictures, strict=True))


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
    meta, wanted = poses.meta, set(poses.frame_index.tolist())
    size, stop = (meta.width, meta.height), max(wanted, default=0) + 1
    for index, picture in source_video(meta, source).read(1, stop, meta.frame_stride, size):
        if index in wanted:
            wanted.remove(index)
            yield picture
    # The FFmpeg that fed an old corpus can count one frame more at the very end.
    if wanted == {stop - 1} and len(poses) > 1:
        yield picture
    elif wanted:
        raise VideoError(source, f"ends before frame {min(wanted)} of the poses; is it the same video?")
