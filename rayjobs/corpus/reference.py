"""Finding the person in the picture that `render --align-to` names."""

import hashlib
import json
from pathlib import Path

import numpy as np

from rayjobs.corpus.alignment import TWO_LEVELS, Reference, shows_enough
from rayjobs.dataset.formats.meta import Meta
from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.models.catalogue import Model, resolve
from rayjobs.people import BODY, CONFIDENT, People, sizes_of
from rayjobs.pose.estimator import FrameEstimator
from rayjobs.video.pictures import Image
from rayjobs.video.stills import read_image

_CLEAR_LEAD = 2.0
"""Among several people, the picture is of the one whose box has this many times the area of any other."""


def find_reference(path: Path, meta: Meta, model: str | None = None) -> Reference:
    """Run `model` on the picture, or else the one that made the result which `meta` describes."""
    picture = _read_picture(path)
    if model is None:
        channels = meta.settings.get("detector_channels")
        estimator = FrameEstimator(_own_model(meta), provider="cpu", batch_size=1, detector_channels=channels)
    else:
        estimator = FrameEstimator(model, provider="cpu", batch_size=1)
    return reference_in(path, picture, estimator.people_in([picture])[0], estimator.model.hashes)


def reference_in(path: Path, picture: Image, people: People, model_hashes: dict[str, str]) -> Reference:
    row = _subject(path, people)
    if not shows_enough(people.keypoints[row], people.scores[row]):
        raise UsageError(f"{path}: too little of the person is seen; a scale takes {TWO_LEVELS}")
    height, width = picture.shape[:2]
    digest = hashlib.sha256(json.dumps([width, height, model_hashes], sort_keys=True).encode())
    digest.update(picture.tobytes())
    return Reference((width, height), people.keypoints[row], people.scores[row], digest.hexdigest()[:32])


def _read_picture(path: Path) -> Image:
    try:
        return np.asarray(read_image(path, path).to_ndarray(), np.uint8)
    except VideoError as error:
        raise UsageError(f"--align-to {error}") from None


def _own_model(meta: Meta) -> Model:
    advice = "Name a model for the picture with --model."
    try:
        model = resolve(meta.model)
    except RayjobsError as error:
        raise UsageError(f"the model that made the poses can't be used: {error}\n{advice}") from None
    if meta.model_hashes and model.hashes != meta.model_hashes:
        raise UsageError(f"the model {meta.model} has changed since it made the poses.\n{advice}")
    return model


def _subject(path: Path, people: People) -> int:
    """The row of the person whom the picture is of."""
    rows = np.flatnonzero((people.scores[:, BODY] > CONFIDENT).any(axis=1))
    if not len(rows):
        raise UsageError(f"{path}: nobody was found in the picture")
    areas = sizes_of(people.boxes[rows]) ** 2
    rivals = np.count_nonzero(areas * _CLEAR_LEAD > areas.max())
    if rivals > 1:
        raise UsageError(f"{path}: shows {rivals} people of about one size; crop it to the one to animate")
    return int(rows[areas.argmax()])
