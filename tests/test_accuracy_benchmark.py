"""The accuracy benchmark's own arithmetic, on labels in COCO-WholeBody's form."""

import numpy as np
import pytest

from benchmarks.accuracy.keypoints import FIELDS, WHOLE, average_precision, count_found
from rayjobs.people import LEFT_HAND, PARTS
from tests.support.poses import people_at


def test_a_wrong_hand_lowers_only_its_own_part_and_the_whole():
    people = people_at((80, 120, 200), (240, 120, 150))
    labels = {"annotations": []}
    for points, box in zip(people.keypoints, people.boxes, strict=True):
        rows = np.c_[points, np.full(133, 2)]
        parts = {
            field: rows[part].ravel().tolist() for field, part in zip(FIELDS, PARTS.values(), strict=True)
        }
        size = box[2:] - box[:2]
        labels["annotations"].append(
            {"image_id": 7, "iscrowd": 0, "bbox": [*box[:2], *size], "area": size.prod(), **parts}
        )
    people.keypoints[:, LEFT_HAND] += 40

    found = {name: average_precision(labels, {7: people}, part) for name, part in PARTS.items()}

    assert found == pytest.approx({"body": 100, "feet": 100, "face": 100, "left_hand": 0, "right_hand": 100})
    assert average_precision(labels, {7: people}, WHOLE) == pytest.approx(70)  # Its OKS is 112 / 133.
    assert count_found(labels, {7: people}) == (2, 2, 0)
