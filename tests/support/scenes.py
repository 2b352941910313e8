"""Made-up scenes in which it is known who the signer is."""

import numpy as np

from rayjobs.people import LEFT_HAND, LEFT_WRIST, RIGHT_HAND, RIGHT_WRIST, People
from tests.support.poses import people_at


def signing(frame, *places):
    """The last of these people moves their hands."""
    people = people_at(*places)
    swing = 0.12 * places[-1][2] * np.array([np.sin(frame / 2), np.cos(frame / 3) - 1], np.float32)
    for points in (LEFT_WRIST, RIGHT_WRIST, LEFT_HAND, RIGHT_HAND):
        people.keypoints[-1, points] += swing
    return people


def signer(count):
    return [signing(k, (160, 120, 200)) for k in range(count)]


def title_card():
    """A lone signer, hidden for a second."""
    return [People.nobody() if 29 <= k < 53 else people for k, people in enumerate(signer(77))]


def interpreter(count=60):
    """A large speaker who sways, and a small interpreter, who is away for a second."""
    speakers = [(110 + 12 * np.sin(k / 4), 120, 220) for k in range(count)]
    return [
        people_at(speaker) if 20 <= k < 44 else signing(k, speaker, (275, 180, 80))
        for k, speaker in enumerate(speakers)
    ]


def last_person(frames, least=1):
    """As a sample's pose: zeros where a frame has fewer people than that."""
    return np.stack(
        [
            np.c_[people.keypoints[-1], people.scores[-1]] if len(people) >= least else np.zeros((133, 3))
            for people in frames
        ]
    ).astype(np.float32)
