"""`render --style` for animating a picture: its size, alignment, cleaning and face video."""

import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from PIL import Image

from rayjobs import draw
from rayjobs.corpus import reference
from rayjobs.corpus.alignment import fit
from rayjobs.corpus.face_video import face_frames
from rayjobs.corpus.render import Look, drawn_frames
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.track_cleaning import cleaned
from rayjobs.dataset import layout, results
from rayjobs.dataset.layout import Format
from rayjobs.dataset.origin import Origin
from rayjobs.errors import UsageError
from rayjobs.inputs.rendered import rendered_among
from rayjobs.models.catalogue import resolve
from rayjobs.people import LEFT_HAND, LEFT_WRIST, RIGHT_WRIST, People
from rayjobs.video.reader import probe, read_every_frame
from tests.support.markers import Figure, draw_people
from tests.support.poses import HEIGHT, WIDTH, meta_for, people_at, segments, store, store_result
from tests.support.renders import poses_from
from tests.support.videos import make_video

WALKER = [people_at((100 + 20 * k, 120, 200)) for k in range(5)]
HIPS_DOWN = slice(11, 23)


def reference_to(people, size=(300, 500)):
    return reference.reference_in("picture.png", np.zeros((size[1], size[0], 3), np.uint8), people, {})


def as_array(people):
    return np.dstack([people.keypoints, people.scores])


def assert_looks_like(picture, expected):
    """A point that lies on a pixel's edge may be rounded either way."""
    assert picture.shape == expected.shape
    differs = (picture != expected).any(axis=-1)
    assert differs.sum() < 0.1 * expected.any(axis=-1).sum()


@pytest.mark.parametrize(
    ("size", "pixel_ratio", "scale", "offset"),
    [((160, 300), 1, (0.5, 0.5), (0, 90)), ((640, 240), 1.5, (1.5, 1), (80, 0))],
)
def test_a_size_keeps_the_persons_shape(size, pixel_ratio, scale, offset):
    people = people_at((150.3, 120.3, 200))
    people.keypoints[0, LEFT_HAND] = people.scores[0, LEFT_HAND] = 0
    (picture,) = drawn_frames(poses_from([people], pixel_ratio=pixel_ratio), None, Look("dwpose", size))
    moved = replace(people, keypoints=people.keypoints * np.array(scale) + offset)
    np.testing.assert_array_equal(picture, draw(as_array(moved), size))


def test_the_padding_stays_black():
    poses = poses_from([people_at((160, 230, 200))])
    (picture,) = drawn_frames(poses, None, Look("dwpose", (320, 480)))
    assert picture[359].any() and not picture[360:].any()


def test_only_drawings_that_were_stretched_are_made_again(tmp_path, render):
    dataset = store(tmp_path / "dataset", "same", WALKER).parent
    store_result(dataset, replace(meta_for("wide", 5), pixel_ratio=2), segments(WALKER), Format.NATIVE)
    command = dataset, "--style=dwpose", "--size=64x48"
    render(*command, "--stretch")
    lines = (tmp_path / "dataset-dwpose" / layout.EXPORT_LOG).read_text().splitlines()
    as_earlier_releases_wrote = {"look": "Look(style='dwpose', size=(64, 48), lossless=False)"}
    assert [json.loads(line)["settings"] for line in lines[1:]] == [as_earlier_releases_wrote] * 2

    assert "1 video rendered, 1 already there" in render(*command)
    assert next(read_every_frame(tmp_path / "dataset-dwpose/wide.mp4"))[:8].max() < 30
    assert "0 videos rendered" in render(*command)
    assert "2 videos rendered" in render(*command, "--smooth=3")
    assert "2 videos rendered" in render(*command, "--smooth=3", "--fill-gaps=2")


@pytest.mark.parametrize("pixel_ratio", [1, 2])
def test_the_fit_finds_a_known_transform(pixel_ratio):
    frames = [people_at((100 + 20 * k, 120, 200)) for k in range(5)]
    for people in frames:
        people.keypoints[..., 0] /= pixel_ratio
        people.keypoints[0, [LEFT_WRIST, RIGHT_WRIST]] = 5  # Arms don't count,
        people.keypoints[0, 15] = people.scores[0, 15] = 0  # nor does a joint that the video lacks,
    frames.append(people_at((30, 30, 40), (300, 30, 40)))  # nor a frame with two people,
    target = people_at((150, 260, 440))
    target.keypoints[0, 13] = target.scores[0, 13] = 0.1  # nor a joint that the picture lacks.

    scale, offset = fit(poses_from(frames, pixel_ratio=pixel_ratio), reference_to(target))
    np.testing.assert_allclose(scale, (2.2 * pixel_ratio, 2.2), rtol=1e-5)
    np.testing.assert_allclose(offset, (150 - 2.2 * 140, 260 - 2.2 * 120), atol=0.01)


def test_a_fit_that_would_mean_nothing_is_refused():
    head = people_at((160, 120, 200))
    head.scores[0, 5:] = 0
    for frames, cause in [
        ([People.nobody()], "shows nobody"),
        ([WALKER[0], *[people_at((80, 120, 200), (240, 120, 200))] * 2], "--person"),
        ([head], "must both show"),
        ([people_at((160, 20 + 50 * k, 40)) for k in range(5)], "no one scale"),
    ]:
        with pytest.raises(UsageError, match=cause):
            fit(poses_from(frames), reference_to(people_at((150, 260, 440))))
    with pytest.raises(UsageError, match="too little of the person"):
        reference_to(head)


def test_the_pictures_person_is_the_clearly_largest():
    people = people_at((40, 100, 150), (150, 260, 440))
    np.testing.assert_array_equal(reference_to(people).keypoints, people.keypoints[1])
    with pytest.raises(UsageError, match="2 people of about one size"):
        reference_to(people_at((40, 100, 150), (80, 260, 400), (220, 260, 440)))


def test_the_pictures_person_is_found_with_the_results_model(tmp_path, render, marker_model):
    figure = Figure(90, 150, 70, 120)
    Image.fromarray(draw_people([figure], (200, 260))).save(tmp_path / "picture.png")
    Image.fromarray(draw_people([], (200, 260))).save(tmp_path / "empty.png")
    small = Figure(240, 60, 35, 60)
    person = replace(WALKER[0], keypoints=np.float32([small.keypoints]))
    model = resolve(marker_model)
    meta = replace(meta_for("clip", 1), model=model.name, model_hashes=model.hashes)
    dataset = tmp_path / "dataset"
    store_result(dataset, meta, segments([person]), Format.NATIVE)
    store_result(
        dataset,
        replace(meta, video_id="other", model_hashes={"pose": "ab"}),
        segments([person]),
        Format.NATIVE,
    )
    store(dataset, "unknown", [person])
    aligned = "--style=dwpose", "--lossless", "--align-to", tmp_path / "picture.png"

    render(dataset / "clip", *aligned)
    (picture,) = read_every_frame(dataset / "clip/dwpose.mp4")
    rows, columns = np.nonzero(picture.any(axis=-1))
    assert picture.shape == (260, 200, 3)
    corners = [(columns.min() + 4, rows.min() + 4), (columns.max() - 4, rows.max() - 4)]
    np.testing.assert_allclose(corners, figure.markers, atol=2.5)

    assert "has changed since" in render(dataset / "other", *aligned, status=2)
    assert "with --model" in render(dataset / "unknown", *aligned, status=2)
    render(dataset / "unknown", *aligned, "--model", marker_model)
    assert "nobody was found" in render(dataset / "clip", *aligned[:-1], tmp_path / "empty.png", status=2)
    assert "no.png" in render(dataset / "clip", *aligned[:-1], tmp_path / "no.png", status=2)


def test_a_dataset_follows_its_picture(tmp_path, render, marker_model):
    person = replace(WALKER[0], keypoints=np.float32([Figure(240, 60, 35, 60).keypoints]))
    dataset = store(tmp_path / "dataset", "clip", [person]).parent
    store(dataset, "empty", [People.nobody()])
    picture = tmp_path / "picture.png"
    command = dataset, "--style=dwpose", "--align-to", picture, "--model", marker_model, "--size=100x200"

    def middle_with(figure):
        Image.fromarray(draw_people([figure], (200, 260))).save(picture)
        said = render(*command, status=1)
        assert "1 video rendered" in said and "empty: not rendered: the video shows nobody" in said
        (drawn,) = read_every_frame(tmp_path / "dataset-dwpose/clip.mp4")
        rows, columns = np.nonzero(drawn.max(axis=-1) > 100)
        return (columns.min() + columns.max()) / 2, (rows.min() + rows.max()) / 2

    for figure in (Figure(70, 150, 70, 120), Figure(130, 100, 70, 120)):
        np.testing.assert_allclose(middle_with(figure), figure.markers.mean(axis=0) / 2 + (0, 35), atol=2)
    assert "1 already there" in render(*command, status=1)


@pytest.mark.parametrize("style", [None, "dwpose", "mimicmotion", "wan"])
def test_filled_points_are_drawn(style):
    whole = [people_at((100.3 + 20 * k, 120.3, 200)) for k in range(4)]
    broken = [people_at((100.3 + 20 * k, 120.3, 200)) for k in range(4)]
    broken[1] = People.nobody()
    broken[2].scores[0, HIPS_DOWN] = 0.45 if style == "wan" else 0.1  # Wan draws from 0.5.
    broken[2].keypoints[0, HIPS_DOWN] = 9
    filled = drawn_frames(poses_from(broken), None, Look(style, cleaning=Cleaning(fill_gaps=2)))
    for picture, expected in zip(filled, drawn_frames(poses_from(whole), None, Look(style)), strict=True):
        assert_looks_like(picture, expected)


def test_cleaning_keeps_to_a_track_and_a_shot():
    frames = [people_at((60 + 9 * (k % 2), 120, 100), (250, 120 + k, 100)) for k in range(9)]
    frames[2] = frames[6] = People.nobody()
    poses = poses_from(frames, cuts=[7])
    cleaning = Cleaning(fill_gaps=1, smooth=3)
    clean = cleaned(poses, cleaning)
    assert [frame.track_id.tolist() for frame in clean] == [[0, 1]] * 6 + [[]] + [[0, 1]] * 2
    for track in (0, 1):
        pose = poses.track(track)
        expected = cleaning.apply(pose[..., :2].copy(), pose[..., 2], cuts=[6])
        np.testing.assert_array_equal(clean.track(track)[..., :2], expected[..., :2])
    assert clean.track(0)[4, 0, 0] == pytest.approx(66)


def film(path, frames, level=40):
    """Each frame has its own grey, and a red square on the middle of each face."""
    pictures = [np.full((HEIGHT, WIDTH, 3), level + 10 * k, np.uint8) for k in range(len(frames))]
    for picture, people in zip(pictures, frames, strict=True):
        for x, y in people.keypoints[:, 0].round().astype(int):
            picture[y - 2 : y + 2, x - 2 : x + 2] = (255, 0, 0)
    return make_video(path, pictures)


@pytest.fixture
def extracted(tmp_path, monkeypatch):
    """Stores a result that records its source, as an extraction does."""

    def make(video_id, frames, stride=1):
        source = film(tmp_path / "far" / f"{video_id}.mp4", frames)
        write = partial(results.write_result, origin=Origin.of(str(source)))
        with monkeypatch.context() as patch:
            patch.setattr("tests.support.poses.write_result", write)
            return store(tmp_path / "dataset", video_id, frames[::stride], stride=stride, source=source)

    return make


SWAYING = [people_at((150 + k, 120, 200)) for k in range(7)]


def test_the_face_video_has_the_drawings_frames(extracted, render):
    frames = [People.nobody() if k == 4 else people for k, people in enumerate(SWAYING)]
    folder = extracted("clip", frames, stride=2)
    assert "wan.face.mp4" in render(folder, "--style=wan", "--size=64x64")
    faces = list(read_every_frame(folder / "wan.face.mp4"))
    assert np.shape(faces) == (4, 512, 512, 3)
    assert probe(folder / "wan.face.mp4").fps == probe(folder / "wan.mp4").fps == 12
    assert [round(face[:20, :20].mean() / 10) for face in faces] == [4, 6, 0, 10]
    for face in (faces[0], faces[1], faces[3]):
        rows, columns = np.nonzero(face[..., 0] > face[..., 1].astype(int) + 60)
        assert (columns.mean(), rows.mean()) == pytest.approx((256, 270), abs=60)


def test_the_face_follows_whoever_is_in_the_shot(tmp_path):
    frames = [people_at((80, 120, 200))] * 2 + [people_at((240, 140, 150))] * 2
    poses = replace(poses_from(frames, cuts=[3]), track_id=np.int32([0, 0, 1, 1]))
    faces = list(face_frames(poses, film(tmp_path / "clip.mp4", frames), Look("wan")))
    assert [face[270, 256, 0] > face[270, 256, 1] + 60 for face in np.int32(faces)] == [True] * 4


def test_no_face_video_is_cut_from_another_source(tmp_path, extracted, render):
    folder = extracted("clip", SWAYING[:2])
    source = tmp_path / "far/clip.mp4"
    render(folder, "--style=wan")
    source.rename(tmp_path / "moved.mp4")
    assert "no face video: the source is no longer" in render(folder, "--style=wan")
    assert not (folder / "wan.face.mp4").exists()

    film(source, SWAYING[:2], level=90)
    (folder / "wan.mp4").unlink()
    assert "no face video: the source has changed" in render(folder, "--style=wan")
    assert "has changed" in render(folder, "--style=wan", "--source", source, status=1)
    assert [path.name for path in folder.glob("*.mp4")] == ["wan.mp4"]

    render(folder, "--style=wan", "--source", tmp_path / "moved.mp4")
    assert next(read_every_frame(folder / "wan.face.mp4"))[:20, :20].mean() == pytest.approx(40, abs=3)


def test_a_source_that_cannot_be_checked_must_be_named(tmp_path, render):
    source = film(tmp_path / "videos/clip.mp4", SWAYING[:2])
    folder = store(tmp_path / "dataset", "clip", SWAYING[:2], source=source)
    assert "does not record which file" in render(folder, "--style=wan")
    small = make_video(tmp_path / "small.mp4", [np.zeros((48, 64, 3), np.uint8)] * 2)
    assert "another size" in render(folder, "--style=wan", "--source", small, status=1)
    assert "The face video is" in render(folder, "--style=wan", "--source", source.parent)


def test_a_datasets_face_videos_are_done_by_the_same_rule(tmp_path, extracted, render):
    pair = [people_at((80, 120, 200), (240, 120, 150))] * 2
    for video_id, frames in [("a", SWAYING[:2]), ("b", SWAYING[:2]), ("pair", pair)]:
        dataset = extracted(video_id, frames).parent
    out = tmp_path / "dataset-wan"
    (tmp_path / "far/b.mp4").rename(tmp_path / "b.keep")

    def faces():
        return sorted(path.name.removesuffix(".face.mp4") for path in out.glob("*.face.mp4"))

    said = render(dataset, "--style=wan")
    assert "1 without a face video: the source is no longer" in said and "--person\n  pair" in said
    assert "3 videos rendered" in said and faces() == ["a"]
    assert rendered_among(out, {path.name for path in out.iterdir()}) == {
        "a.mp4",
        "a.face.mp4",
        "b.mp4",
        "pair.mp4",
    }

    drawn_at = (out / "b.mp4").stat().st_mtime_ns
    (tmp_path / "b.keep").rename(tmp_path / "far/b.mp4")
    (tmp_path / "far/a.mp4").unlink()
    assert "1 video rendered, 2 already there" in render(dataset, "--style=wan")
    assert faces() == ["a", "b"] and (out / "b.mp4").stat().st_mtime_ns == drawn_at

    render(dataset, "--style=wan", "--person=largest")
    assert faces() == ["b", "pair"]
    shutil.rmtree(dataset / "b")
    render(dataset, "--style=wan", "--person=largest")
    assert faces() == ["pair"]
    render(dataset, "--style=dwpose", "--out", out)
    assert faces() == []


def test_a_face_video_takes_no_other_files_place(tmp_path, extracted, render):
    for video_id in ("a", "a.face", "b"):
        dataset = extracted(video_id, SWAYING[:2]).parent
    theirs = film(tmp_path / "out/b.face.mp4", SWAYING[:2])
    before = theirs.read_bytes()
    said = render(dataset, "--style=wan", "--out", theirs.parent, status=1)
    assert "a result has the name that it would get\n  a\n" in said
    assert probe(tmp_path / "out/a.face.mp4").width == WIDTH
    assert "may be a source" in render(dataset / "b", "--style=wan", "-o", tmp_path / "out/b.mp4", status=2)
    assert "b: not rendered: its face video" in said and theirs.read_bytes() == before
