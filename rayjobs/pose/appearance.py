"""What is kept of the pixels: a thumbnail of each frame, and a signature of each person's looks."""

from collections.abc import Sequence
from itertools import accumulate, pairwise, product

import numpy as np
from numpy.typing import NDArray

from rayjobs.device import Array, Device
from rayjobs.people import BODY, CONFIDENT, SIGNATURE_PARTS, Floats, People, Signatures
from rayjobs.pose.ops.operations import THUMBNAIL_CELLS, Operations, size_of

_SAMPLES = 16  # of each part


def _sample_weights() -> Floats:
    """(parts, samples, 17): each place at which a colour is taken, as a mix of the body's points."""
    points = np.eye(BODY.stop)
    ears, shoulders, elbows, hips, knees, ankles = (points[left : left + 2] for left in (3, 5, 7, 11, 13, 15))
    head, neck, pelvis = ears.mean(axis=0), shoulders.mean(axis=0), hips.mean(axis=0)

    def patch(
        start: np.ndarray, end: np.ndarray, along: tuple[float, float], sides: np.ndarray
    ) -> np.ndarray:
        steps = product(np.linspace(*along, 4), np.linspace(-0.3, 0.3, 4))
        return np.array([start + far * (end - start) + aside * (sides[0] - sides[1]) for far, aside in steps])

    def limbs(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        return np.concatenate(
            [starts + far * (ends - starts) for far in np.linspace(0.2, 0.8, _SAMPLES // 2)]
        )

    parts = {
        "hair": patch(neck, head, (1.25, 1.5), ears),
        "face": patch(neck, head, (0.75, 1.1), ears),
        "chest": patch(neck, head, (-0.15, -0.8), shoulders),  # Not towards the hips, which may not show.
        "waist": patch(neck, pelvis, (0.5, 0.85), shoulders),
        "upper_arms": limbs(shoulders, elbows),
        "thighs": limbs(hips, knees),
        "shins": limbs(knees, ankles),
    }
    return np.array([parts[name] for name in SIGNATURE_PARTS], np.float32)


_WEIGHTS = _sample_weights().reshape(-1, BODY.stop)
_RESTS_ON = (_WEIGHTS != 0).astype(np.float32)


class Appearance:
    def __init__(self, device: Device, operations: Operations) -> None:
        self._device = device
        self._operations = operations

    def thumbnails(self, images: Sequence[Array]) -> Floats:
        """(N, 3, cells, cells), on the host."""
        thumbnails = self._device.empty((len(images), 3, THUMBNAIL_CELLS, THUMBNAIL_CELLS))
        self._operations.thumbnail(images, thumbnails)
        return self._device.download(thumbnails)[0]

    def signatures(self, images: Sequence[Array], people: Sequence[People]) -> list[Signatures]:
        """Of each image's people."""
        device = self._device
        counts = [len(group) for group in people]
        if not any(counts):
            return [np.zeros((0, len(SIGNATURE_PARTS), 3), np.uint8)] * len(people)
        owners = [image for image, count in zip(images, counts, strict=True) for _ in range(count)]
        places, is_seen = _sample_places(people, np.array([size_of(image) for image in owners], np.float32))
        (uploaded,) = device.upload(places)
        device.join_uploads()
        colours = device.empty((*is_seen.shape, 3), np.uint8)
        self._operations.pick_colours(owners, uploaded, colours)
        medians = _medians(device.download(colours)[0], is_seen)
        return [medians[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]


def _sample_places(
    people: Sequence[People], sizes: np.ndarray
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """(P, samples, 2) within each person's image, and whether each sample really lies on that person."""
    points = np.concatenate([group.keypoints[:, BODY] for group in people])
    is_unsure = np.concatenate([group.scores[:, BODY] for group in people]) <= CONFIDENT
    places = np.rint(_WEIGHTS @ points)
    is_seen = is_unsure.astype(np.float32) @ _RESTS_ON.T == 0
    inside = np.empty(places.shape, np.int32)
    for axis in range(2):  # NumPy is several times slower on a last axis of two.
        inside[..., axis] = places[..., axis].clip(0, sizes[:, axis, None] - 1)
        is_seen &= inside[..., axis] == places[..., axis]
    return inside, is_seen


def _medians(colours: NDArray[np.uint8], is_seen: NDArray[np.bool_]) -> Signatures:
    """A median leaves out the few samples that fall on a hand or on the background."""
    is_seen = is_seen.reshape(-1, len(SIGNATURE_PARTS), 1, _SAMPLES)
    counts = is_seen.sum(axis=-1, keepdims=True)
    # NumPy sorts fastest along the last axis, and has vector code for int32.
    levels = colours.reshape(-1, len(SIGNATURE_PARTS), _SAMPLES, 3).swapaxes(2, 3).astype(np.int32, order="C")
    levels |= ~is_seen * np.int32(255)
    levels.sort()
    medians = np.take_along_axis(levels, counts // 2, axis=-1).clip(1)  # since 0 stands for unseen
    return np.where(counts >= _SAMPLES // 2, medians, 0)[..., 0].astype(np.uint8)
