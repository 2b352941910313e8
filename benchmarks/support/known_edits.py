"""Edits of real footage whose cuts and people are known, with all that only looks like a cut."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from benchmarks.support.clips import FPS, pose2sim_clips
from benchmarks.support.edits import lively_clips
from rayjobs.video.reader import read_frames

WIDTH, HEIGHT = 640, 360
TRANSITIONS = {"cut": 9, "jump cut": 3, "dissolve": 3, "fade": 2, "title card": 2}
DISTRACTIONS = ("flash", "fast pan", "caption", None)


@dataclass
class Footage:
    """One shot of a video, or a photo. Footage of two casts has no person in common."""

    path: Path
    cast: str
    numbers: range = range(1, 200)
    box: Sequence[float] | None = None  # of the person in a photo

    @cached_property
    def frames(self) -> list[np.ndarray]:
        frames = read_frames(self.path, FPS, start=self.numbers.start, stop=self.numbers.stop)
        images = [self._around_person(image) if self.box else image for _, image in frames]
        scale = min(1, 1.5 * HEIGHT / len(images[0]))
        return [cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for image in images]

    def frame(self, position: int) -> np.ndarray:
        """It plays forwards and backwards."""
        position %= 2 * len(self.frames)
        return self.frames[min(position, 2 * len(self.frames) - 1 - position)]

    def _around_person(self, image: np.ndarray) -> np.ndarray:
        """So that everybody stands in the same place, at the same size."""
        left, top, width, height = self.box
        size = round(1.2 * height * WIDTH / HEIGHT), round(1.2 * height)
        return cv2.getRectSubPix(image, size, (left + width / 2, top + height / 2))


@dataclass
class Shot:
    footage: Footage
    position: int
    length: int
    zoom: float
    distraction: str | None

    def images(self, extra: int = 0) -> Iterator[np.ndarray]:
        middle = self.length // 2
        for step in range(self.length + extra):
            source = self.footage.frame(self.position + step)
            zoom = self.zoom * (1 + 0.001 * step * bool(self.footage.box))
            if self.distraction == "fast pan":
                moments = np.clip((step - middle + np.linspace(0, 0.5, 4)) / 8, 0, 1)  # blurred by motion
                views = [_view(source, 1.7, 3 * at**2 - 2 * at**3) for at in np.unique(moments)]
                image = np.mean(views, axis=0, dtype=np.float32).astype(np.uint8)
            else:
                image = _view(source, zoom, 0.5)
            if self.distraction == "flash" and 0 <= step - middle <= self.length % 3:
                image = cv2.convertScaleAbs(image, alpha=1.6, beta=90 / (1 + step - middle))
            if self.distraction == "caption" and middle <= step < self.length - 4:
                cv2.rectangle(image, (40, 275), (600, 340), (245, 245, 235), cv2.FILLED)
                cv2.putText(
                    image, "A caption appears", (70, 320), cv2.FONT_HERSHEY_SIMPLEX, 1.2, (0, 0, 90), 3
                )
            yield image


@dataclass
class Edit:
    """Iterate over `images` first. Frames are numbered from 1.

    Attributes:
        cuts: Each transition's kind, and the first and the last frame that may stand for it.
        casts: Of each frame, or None within a transition.
        returns: How many frames precede the start and the end of each jump cut and title card.
            Those beside a fast pan, which frames people anew, are left out.
    """

    footage: Sequence[Footage]
    seed: int
    shots: int = 30
    cuts: list[tuple[str, int, int]] = field(default_factory=list)
    casts: list[str | None] = field(default_factory=list)
    returns: list[tuple[int, int]] = field(default_factory=list)

    def images(self) -> Iterator[np.ndarray]:
        choices = random.Random(self.seed)
        self.cuts, self.casts, self.returns = [], [], []
        shot = _new_shot(choices, choices.choice(self.footage))
        for _ in range(self.shots):
            (kind,) = choices.choices(list(TRANSITIONS), list(TRANSITIONS.values()))
            length = choices.randint(6, 30)
            following = self._following(choices, shot, kind)
            images = list(shot.images(extra=length))
            self.casts += [shot.footage.cast] * shot.length
            yield from images[: shot.length]
            lead_in = replace(following, position=following.position - length, distraction=None)
            if following.distraction == "fast pan":
                lead_in = replace(lead_in, length=4 * length, distraction="fast pan")
            between = _transition(kind, images[shot.length :], lead_in)
            first, last = len(self.casts) + 1, len(self.casts) + 1 + len(between)
            spans = [(first, first), (last, last)] if kind == "title card" else [(first, last)]
            self.cuts += [(kind, *span) for span in spans]
            if following.footage is shot.footage and "fast pan" not in (
                shot.distraction,
                following.distraction,
            ):
                self.returns.append((first - 1, last - 1))
            self.casts += [None] * len(between)
            yield from between
            shot = following
        self.casts += [shot.footage.cast] * shot.length
        yield from shot.images()

    def _following(self, choices: random.Random, shot: Shot, kind: str) -> Shot:
        if kind not in ("jump cut", "title card"):
            return _new_shot(
                choices, choices.choice([one for one in self.footage if one is not shot.footage])
            )
        # A still subject shows a jump only if the framing changes too, which editors see to.
        zoom = (
            shot.zoom if choices.random() < 0.5 and not shot.footage.box else 1.25 if shot.zoom < 1.15 else 1
        )
        position = shot.position + shot.length + max(FPS // 2, len(shot.footage.frames) // 2)
        return replace(_new_shot(choices, shot.footage), position=position, zoom=zoom)


def _new_shot(choices: random.Random, footage: Footage) -> Shot:
    length = choices.choice([8, 16, *range(24, 72, 5)])
    distraction = choices.choice(DISTRACTIONS) if length >= 2 * FPS - 10 else None
    return Shot(footage, choices.randrange(400), length, choices.uniform(1, 1.1), distraction)


def _transition(kind: str, outgoing: list[np.ndarray], incoming: Shot) -> list[np.ndarray]:
    count = len(outgoing)
    if kind == "title card":
        card = np.full((HEIGHT, WIDTH, 3), (20, 30, 70), np.uint8)
        return (
            [cv2.putText(card, "Part two", (190, 195), cv2.FONT_HERSHEY_SIMPLEX, 2, (255,) * 3, 4)]
            * 2
            * count
        )
    if kind not in ("dissolve", "fade"):
        return []
    images = []
    for step, (old, new) in enumerate(zip(outgoing, incoming.images(extra=count), strict=False), 1):
        share = step / (count + 1)
        weights = (1 - share, share) if kind == "dissolve" else (max(1 - 2 * share, 0), max(2 * share - 1, 0))
        images.append(cv2.addWeighted(old, weights[0], new, weights[1], 0))
    return images


def _view(image: np.ndarray, zoom: float, across: float) -> np.ndarray:
    """Upright footage gets bars, unless the view pans across it."""
    height, width = image.shape[:2]
    scale = zoom * (HEIGHT / height if across == 0.5 else max(HEIGHT / height, WIDTH / width))
    shift = (WIDTH - scale * width) * across, (HEIGHT - scale * height) / 2
    return cv2.warpAffine(image, np.array([[scale, 0, shift[0]], [0, scale, shift[1]]]), (WIDTH, HEIGHT))


def tuning_footage(signer: Path | None, coco: Path | None) -> list[Footage]:
    """On which the rules were chosen."""
    talker, athletes, street = lively_clips()
    return [
        Footage(talker, "talker"),
        Footage(athletes, "athletes"),
        *(Footage(street, "street", range(*shot)) for shot in ((30, 74), (74, 133), (133, 181), (181, 233))),
        *(Footage(clip, "gym") for clip in pose2sim_clips("SinglePerson", "MultiPerson")[::2]),
        *([Footage(signer, "signer")] if signer else []),
        *_photos(coco)[0::2],
    ]


def held_out_footage(opencv_samples: Path, coco: Path | None) -> list[Footage]:
    film = opencv_samples / "Megamind.avi"
    shots = {(3, 100): "woman", (100, 156): "man", (156, 202): "woman", (202, 271): "man"}
    return [
        *(Footage(film, cast, range(*shot)) for shot, cast in shots.items()),
        *(Footage(opencv_samples / "vtest.avi", "walkers", range(at, at + 200)) for at in (1, 1200)),
        Footage(opencv_samples / "tree.avi", "nobody", range(500, 700)),
        *_photos(coco)[1::2],
    ]


def _photos(coco: Path | None) -> list[Footage]:
    """The largest well-labelled person of each."""
    if coco is None:
        return []
    labels = json.loads(next(coco.glob("*.json")).read_text())
    people = sorted(
        (one for one in labels["annotations"] if one["num_keypoints"] >= 8), key=lambda one: one["area"]
    )
    boxes = {one["image_id"]: one["bbox"] for one in people}
    paths = {one["id"]: coco / one["file_name"] for one in labels["images"] if one["id"] in boxes}
    glances = {
        number: cv2.resize(cv2.imread(str(path)), (8, 8), None, 0, 0, cv2.INTER_AREA)
        for number, path in paths.items()
    }

    def cast(number: int) -> str:
        """COCO has some photos twice."""
        return str(min(other for other in paths if cv2.absdiff(glances[number], glances[other]).mean() < 8))

    return [Footage(paths[number], cast(number), range(1, 2), boxes[number]) for number in sorted(paths)]
