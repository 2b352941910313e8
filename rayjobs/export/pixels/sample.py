"""One sample's files, written as its source's frames come by."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import PIL.Image

from rayjobs.corpus.framing import Boxes, crop_boxes, faces_camera
from rayjobs.corpus.samples.person import only, rows_of
from rayjobs.corpus.samples.sources import Item, Preparation, Results, points_of
from rayjobs.corpus.track_cleaning import cleaned
from rayjobs.dataset.formats.archive import BadResult
from rayjobs.dataset.poses import frame_of_row
from rayjobs.export.pixels.contents import (
    AUDIO,
    CONDITIONING,
    JSON,
    PERSON,
    POSE,
    REFERENCE,
    SAMPLE_VERSION,
    Contents,
)
from rayjobs.people import Floats
from rayjobs.video.conditioning import LEAST_DRAWN, draw
from rayjobs.video.cropping import SHARPNESS_SIZE, cut, sharpness
from rayjobs.video.excerpts import silence, write_flac
from rayjobs.video.pictures import Image
from rayjobs.video.writer import QUICK_X264, Encoder

_JPEG_QUALITY = 95


class _Crop(NamedTuple):
    size: tuple[int, int]
    boxes: Boxes

    def of(self, image: Image, frame: int) -> Image:
        return cut(image, self.boxes[frame].tolist(), self.size)

    @property
    def described(self) -> dict[str, Any]:
        return {"size": self.size, "boxes": self.boxes.tolist()}


class SampleWriter:
    """Give `add` each of the sample's frames, then call `finish`; and `close` in any case."""

    def __init__(
        self, dataset: Path, item: Item, preparation: Preparation, contents: Contents, folder: Path
    ) -> None:
        self.item = item
        self.folder = folder
        self._contents = contents
        self._points = points_of(preparation.parts)
        results = Results(dataset, replace(preparation.with_a_person(), parts=None))
        poses = results.poses(item)
        rows = rows_of(poses, results.person_of(item))
        if not len(rows):
            raise BadResult(dataset / item.result, "nobody is in these frames")
        self._sample = results.sample(item, poses)
        pose, cuts, meta = self._sample["pose"], self._sample["cuts"], poses.meta
        person_boxes = np.zeros((len(pose), 4), np.float32)
        person_boxes[frame_of_row(poses)[rows]] = poses.boxes[rows]

        def crop(name: str, size: tuple[int, int]) -> _Crop:
            return _Crop(size, crop_boxes(name, pose, size, meta, cuts, person_boxes))

        self._crops = {name: crop(name, size) for name, size in contents.crops.items()}
        whole_size = max(round(meta.width * meta.pixel_ratio), 1), meta.height
        whole = _Crop(whole_size, np.tile([0.0, 0.0, meta.width, meta.height], (len(pose), 1)))
        self._view = self._crops.get(PERSON, whole)
        """What the poses, the drawing and the reference picture are in."""
        self._face = crop("face", SHARPNESS_SIZE)
        self._pose = _inside(pose, self._view)
        if contents.style:  # Filled points have the score 0, and must be drawn all the same.
            shown = cleaned(only(poses, rows), preparation.cleaning, LEAST_DRAWN.get(contents.style, 0.0))
            self._drawn = _inside(shown.track(), self._view)
        # 0 without the person, 1 with them, and 2 where they face the camera.
        self._fitness = person_boxes.any(axis=1).astype(int) + faces_camera(pose)
        self._is_candidate = self._fitness == self._fitness.max()
        self._reference: tuple[float, int, Image] | None = None
        self._frames = 0
        self._times_s = poses.times.tolist() if poses.has_variable_rate else None
        self._open = ExitStack()
        self._encoders: dict[str, Encoder] = {}

    @property
    def is_whole(self) -> bool:
        return self._frames == len(self._pose)

    @property
    def span_s(self) -> tuple[float, float]:
        """From its first frame to the end of its last, in the source's time."""
        times = self._sample["times"]
        return float(times[0]), float(times[-1] + 1 / self._sample["fps"])

    def add(self, image: Image) -> None:
        frame = self._frames
        for name, crop in self._crops.items():
            self._encode(name, crop.of(image, frame))
        if self._contents.style:
            self._encode(CONDITIONING, draw(self._drawn[frame], self._view.size, self._contents.style))
        if self._is_candidate[frame]:
            judged = self._face if self._face.boxes[frame].any() else self._view._replace(size=SHARPNESS_SIZE)
            sharp = sharpness(judged.of(image, frame))
            if self._reference is None or sharp > self._reference[0]:
                self._reference = sharp, frame, self._view.of(image, frame)
        self._frames += 1

    def finish(self, sound: Floats | None) -> None:
        """`sound` is that of `span_s`, if it is wanted and the source has any."""
        assert self.is_whole and self._reference
        _, reference_frame, reference = self._reference
        for encoder in self._encoders.values():
            encoder.finish()
        PIL.Image.fromarray(reference).save(self.folder / REFERENCE, quality=_JPEG_QUALITY)
        np.save(self.folder / POSE, self._pose.take(self._points, axis=1))
        if self._contents.audio:  # `datasets` wants the same members in every sample.
            start_s, end_s = self.span_s
            write_flac(self.folder / AUDIO, silence(end_s - start_s) if sound is None else sound)
        described = {
            "version": SAMPLE_VERSION,
            **{name: value for name, value in self._sample.items() if name not in ("pose", "times")},
            "frames": self._frames,
            "times": self._sample["times"].round(6).tolist(),
            "reference_frame": reference_frame,
            "reference_faces_camera": bool(self._fitness[reference_frame] == 2),
            "has_audio": sound is not None,
            "pose_crop": self._view.described,
            "crops": {name: crop.described for name, crop in self._crops.items()},
        }
        (self.folder / JSON).write_text(json.dumps(described))

    def close(self) -> None:
        self._open.close()

    def _encode(self, name: str, image: Image) -> None:
        if name not in self._encoders:
            size = image.shape[1], image.shape[0]
            # The engine keeps every core busy with a shard of its own.
            encoder = Encoder(
                self.folder / f"{name}.mp4",
                size,
                self._sample["fps"],
                keep_size=True,
                times_s=self._times_s,
                threads=1,
                x264=QUICK_X264,
            )
            self._encoders[name] = self._open.enter_context(closing(encoder))
        self._encoders[name].add(image)


def _inside(pose: Floats, crop: _Crop) -> Floats:
    """In the crop's pixels. A missing point stays (0, 0, 0)."""
    corners, sizes = crop.boxes[:, None, :2], crop.boxes[:, None, 2:]
    is_there = pose.any(axis=-1, keepdims=True) & (sizes > 0)
    moved = pose.copy()
    moved[..., :2] = np.where(
        is_there, (pose[..., :2] - corners) * crop.size / np.where(sizes > 0, sizes, 1), 0
    )
    return moved
