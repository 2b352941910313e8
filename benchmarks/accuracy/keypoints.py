"""AP by part, through pycocotools."""

import contextlib
import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from benchmarks.support.harness import print_table, say
from benchmarks.support.product import options_for
from rayjobs import Estimator, read_frames
from rayjobs.people import BODY, CONFIDENT, PARTS, POINT_COUNT, People
from rayjobs.pose.options import PoseOptions

FIELDS = ("keypoints", "foot_kpts", "face_kpts", "lefthand_kpts", "righthand_kpts")
# How far COCO-WholeBody's annotators disagreed on each point, in thousandths of a person's size.
_BODY = "26 25 25 35 35 79 79 72 72 62 62 107 107 87 87 89 89 68 66 66 92 94 94"
_FACE = """42 43 44 43 40 35 31 25 20 23 29 32 37 38 43 41 45 13 12 11 11 12 12 11 11 13 15 9 7 7 7 12 9 8
    16 10 17 11 9 11 9 7 13 8 11 12 10 34 8 8 9 8 8 7 10 8 9 9 9 7 7 8 11 8 8 8 10 8"""
_HAND = "29 22 35 37 47 26 25 24 35 18 24 22 26 17 21 21 32 20 19 22 31"
SIGMAS = np.array(f"{_BODY} {_FACE} {_HAND} {_HAND}".split(), float) / 1000
WHOLE = slice(0, POINT_COUNT)
WELL_LABELLED = 5  # body points


def print_accuracy(folder: Path, models: Sequence[str], provider: str) -> None:
    labels = read_labels(folder)
    paths = {path.name: path for path in folder.rglob("*")}
    images = {one["id"]: paths.get(Path(one["file_name"]).name) for one in labels["images"]}
    images = {number: path for number, path in images.items() if path}
    parts = (
        {**PARTS, "whole": WHOLE}
        if any(FIELDS[1] in one for one in labels["annotations"])
        else {"body": BODY}
    )
    rows = [["model", "mode", *(f"AP, {name}" for name in parts), "people found", "other people"]]
    for model in models:
        for mode, options in _modes(model, provider):
            say(f"{model} {mode}")
            estimator = Estimator(model, provider=provider, **asdict(options))
            found = {number: estimator(next(read_frames(path))[1]) for number, path in images.items()}
            precisions = (f"{average_precision(labels, found, part):.1f}" for part in parts.values())
            matched, labelled, others = count_found(labels, found)
            rows.append([Path(model).name, mode, *precisions, f"{matched} of {labelled}", str(others)])
    print_table(f"Accuracy on {len(images)} of {len(labels['images'])} labelled images", rows)


def _modes(model: str, provider: str) -> Iterator[tuple[str, PoseOptions]]:
    for preset in ("", "--fast", "--fastest"):
        yield preset or "default", options_for(preset, provider)
    if model != "holistic":
        yield "--detector-channels rgb", replace(options_for("", provider), detector_channels="rgb")


def read_labels(folder: Path) -> dict[str, Any]:
    found = sorted(folder.rglob("*.json"))
    if len(found) != 1:
        sys.exit(f"{folder} must hold one .json file of labels, not {len(found)}.")
    return json.loads(found[0].read_text())


def average_precision(labels: dict[str, Any], found: Mapping[int, People], part: slice) -> float:
    """In percent, over OKS from 0.5 to 0.95."""
    precision = _evaluated(labels, found, part).eval["precision"][:, :, 0, 0, 0]
    return 100 * float(precision.mean()) if precision.min() >= 0 else float("nan")


def count_found(labels: dict[str, Any], found: Mapping[int, People]) -> tuple[int, int, int]:
    """The well-labelled people with an OKS of 0.5 or more, all of them, and those who match nobody."""
    evaluation = _evaluated(labels, found, BODY, WELL_LABELLED)
    images = [one for one in evaluation.evalImgs if one and one["aRng"] == evaluation.params.areaRng[0]]
    matched = sum(((one["gtMatches"][0] > 0) & (one["gtIgnore"] == 0)).sum() for one in images)
    labelled = sum((one["gtIgnore"] == 0).sum() for one in images)
    return int(matched), int(labelled), int(sum((one["dtMatches"][0] == 0).sum() for one in images))


def _evaluated(labels: dict[str, Any], found: Mapping[int, People], part: slice, least: int = 1) -> COCOeval:
    """pycocotools knows one list of points, so each part in turn is given to it as that list."""
    truths = []
    for one in (one for one in labels["annotations"] if one["image_id"] in found and "keypoints" in one):
        points = np.reshape([value for field in FIELDS for value in one.get(field, [])], (-1, 3))[part]
        count = int((points[:, 2] > 0).sum())
        truths.append({**one, "keypoints": points.ravel(), "num_keypoints": count if count >= least else 0})
    answers = [
        _answer(number, people, row, part) for number, people in found.items() for row in range(len(people))
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(found, truths), _as_coco(found, answers), "keypoints")
        evaluation.params.kpt_oks_sigmas = SIGMAS[part]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


def _answer(image: int, people: People, row: int, part: slice) -> dict[str, Any]:
    scores, box = people.scores[row, part], people.boxes[row]
    confident = scores[scores > CONFIDENT]
    return {
        "image_id": image,
        "keypoints": np.c_[people.keypoints[row, part], scores].ravel(),
        "score": float(people.box_scores[row] * confident.sum() / max(len(confident), 1)),
        "area": float(np.prod(box[2:] - box[:2])),
    }


def _as_coco(images: Mapping[int, object], people: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": number} for number in images],
        "categories": [{"id": 1}],
        "annotations": [{**one, "id": number, "category_id": 1} for number, one in enumerate(people, 1)],
    }
    coco.createIndex()
    return coco
