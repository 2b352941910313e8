"""`rayjobs.Estimator`: a model for pictures and single videos, with the command's presets."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Literal, overload

import numpy as np

from rayjobs.console import in_notebook, with_progress
from rayjobs.dataset.poses import Poses
from rayjobs.extract.options import DEFAULT_MODEL, rate_of, require_count
from rayjobs.extract.request import Request
from rayjobs.extract.settling import lowest_precision_here
from rayjobs.extract.single_video import poses_of_video
from rayjobs.models.catalogue import Model
from rayjobs.people import People
from rayjobs.pose.estimator import FrameEstimator
from rayjobs.pose.ops.operations import size_of
from rayjobs.pose.options import (
    Channels,
    PoseOptions,
    Precision,
    Provider,
    Sampling,
    preset_of,
    usual_batch_size,
    with_changes,
)
from rayjobs.video.images import AnyImage, PeopleInImage, as_rgb, is_one_image


class Estimator(FrameEstimator):
    """A pose model, loaded and ready for pictures and single videos. It runs in this process, without Ray.

    A model that is not in the cache is fetched first. A GPU is used or raises an error: nothing falls back
    to the CPU.

    Args:
        model: "dwpose", "holistic", or a folder with two networks.
        fast: As `--fast`: `detect_every=8`, `tight_detector` and `decoder_scaling`.
        fastest: As `--fastest`: `fast` with `adaptive_detection` and `detect_every=64`, in the lowest
            precision that this machine has. An option that is given beside a preset wins.
        provider: "cuda", "tensorrt", "cpu" or "openvino". "auto" takes the first visible GPU if there is
            one, and else OpenVINO if it is installed.
        batch_size: Frames, and people, that a network takes at once: 16, or 32 under `fastest`.
        threads: How many cores to use. By default it takes all that this process may use.
        detect_resolution: The shorter side of the working image, in pixels.
        precision: "fp32" by default; "fp16" or "fp16-all" on a GPU; or "bf16" under OpenVINO.
        detect_every: Detect people in every N-th frame of a video, and interpolate their boxes in between.
        tight_detector: Detect on the smallest rectangle that holds the picture, not on a padded square.
        decoder_scaling: Let a video's decoder scale its frames.
        adaptive_detection: Detect more often where the scene changes.
        detector_channels: "rgb" or "bgr", if the detector's own order is not to be used. Your pictures are
            RGB either way.

    Attributes:
        provider: The provider that is in use.
        options: The options that are in force, after the preset.
        warnings: Each faster way that was asked for and given up, in words.

    Example:
        >>> model = rayjobs.Estimator("holistic", fast=True)
        >>> model.options.detect_every
        8
    """

    def __init__(
        self,
        model: str | Path | Model = DEFAULT_MODEL,
        *,
        fast: bool = False,
        fastest: bool = False,
        provider: Provider = "auto",
        batch_size: int | None = None,
        threads: int | None = None,
        detect_resolution: int = PoseOptions.detect_resolution,
        precision: Precision | None = None,
        detect_every: int | None = None,
        tight_detector: bool | None = None,
        decoder_scaling: bool | None = None,
        adaptive_detection: bool | None = None,
        detector_channels: Channels | None = None,
    ) -> None:
        preset = preset_of(fast, fastest)
        if fastest and precision is None:
            precision = lowest_precision_here(provider)
        options = with_changes(
            preset,
            detect_resolution=detect_resolution,
            precision=precision,
            detect_every=detect_every,
            tight_detector=tight_detector,
            decoder_scaling=decoder_scaling,
            adaptive_detection=adaptive_detection,
            detector_channels=detector_channels,
        )
        if batch_size is None:
            batch_size = usual_batch_size(preset)
        super().__init__(model, provider=provider, batch_size=batch_size, threads=threads, **asdict(options))

    def __repr__(self) -> str:
        usual = asdict(PoseOptions())
        changed = (
            f"{name}={value!r}" for name, value in asdict(self.options).items() if value != usual[name]
        )
        return f"<Estimator {', '.join([f'{self.model.name!r} on {self.provider}', *changed])}>"

    @overload
    def __call__(self, frames: AnyImage) -> People: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, frames: Iterable[AnyImage]) -> list[People]: ...
    def __call__(self, frames: "AnyImage | Iterable[AnyImage]") -> People | list[People]:
        """Find the people in a picture, or in each of several.

        Files and PIL images are read as the command reads them: turned upright by their EXIF, with grey and
        16-bit pixels converted, and with transparency dropped.

        Args:
            frames: A path, a PIL image, or an array of (height, width, 3) uint8 in RGB order. An array may
                also be grey, RGBA or uint16. Several arrays are taken for consecutive frames of a video, so
                a preset interpolates between them. Several paths or PIL images are separate pictures.

        Returns:
            `People`, in pixels of the upright picture. For several pictures, a list with one for each.

        Raises:
            RayjobsError: A file can't be read, or a value is not a picture.

        Example:
            >>> people = model("photo.jpg")
            >>> people.left_hand.shape
            (1, 21, 3)
            >>> [len(people) for people in model(["photo.jpg", "photo.jpg"])]
            [1, 1]
        """
        if is_one_image(frames):
            image = as_rgb(frames)
            (people,) = self.people_in([image])
            return PeopleInImage.of(people, size_of(image), image if in_notebook() else None)
        assert isinstance(frames, Iterable)
        images = with_progress(frames, "estimated", "pictures") if isinstance(frames, Sequence) else frames
        found: list[People] = []
        for are_arrays, group in groupby(images, lambda image: isinstance(image, np.ndarray)):
            if are_arrays or self.options.detect_every == 1:
                found += self._people_in_run(group)
            else:
                found += (people for image in group for people in self._people_in_run([image]))
        return found

    def video(
        self,
        path: str | os.PathLike[str],
        fps: float | Literal["source"] = 24,
        *,
        frame_stride: int = 1,
        progress: bool = True,
    ) -> Poses:
        """Extract one video's poses, with its tracks and cuts.

        The result equals what `rayjobs extract` stores with the same options on the same hardware, to the
        bit. Nothing is kept on disk. For many videos, or to resume a long one, use `extract_poses`.

        Args:
            path: A video, an image, or a folder of frames.
            fps: The rate at which frames are taken, or "source" for each of the video's own frames.
            frame_stride: Keep frames 1, 1 + N, and so on, under their own numbers.
            progress: Whether to show progress on standard error, if the call takes more than a second.

        Returns:
            `Poses`, as `load` gives them.

        Raises:
            VideoError: The file is missing, cut short or damaged.

        Example:
            >>> poses = model.video("videos/walk.mp4", fps=24)
            >>> poses.track().shape, poses.cuts
            ((12, 133, 3), [])
        """
        require_count("frame_stride", frame_stride)
        channels = self.options.detector_channels or self.model.traits.detector_channels
        options = with_changes(self.options, detector_channels=channels)
        sampling = Sampling(rate_of(fps), int(frame_stride), options)
        request = Request(Path(), self.model, sampling=sampling)
        return poses_of_video(Path(path), request, self._loaded, self._threads, progress)

    def _people_in_run(self, images: Iterable[object]) -> list[People]:
        sizes = []

        def read() -> Iterator[np.ndarray]:
            for image in map(as_rgb, images):
                sizes.append(size_of(image))
                yield image

        found = self.people_in(read())
        return [PeopleInImage.of(people, size) for people, size in zip(found, sizes, strict=True)]
