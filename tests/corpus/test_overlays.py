"""`render` without a style: a dataset's overlays, their labels, images, and --start and --end."""

import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from rayjobs import draw, load
from rayjobs.corpus.render import Look, drawn_frames
from rayjobs.dataset.clips import Clip
from rayjobs.export.videos import VIDEOS, Export, ExportSummary
from rayjobs.inputs.manifest import read_manifest
from rayjobs.people import People
from rayjobs.video.draw import TRACK_COLOURS
from rayjobs.video.labels import CUT_COLOUR
from rayjobs.video.reader import probe, read_every_frame
from tests.support.archives import pack
from tests.support.commands import run_in_process
from tests.support.poses import people_at
from tests.support.renders import poses_from, store_from
from tests.support.videos import make_numbered_video, make_video, number_of, numbered_frames

UNEVEN_S = [Fraction(n, 50) + Fraction(n // 10, 2) for n in range(40)]


def small_person(_):
    """Below the stripes of a numbered frame."""
    return people_at((120, 80, 24))


def numbers(path):
    return [number_of(frame) for frame in read_every_frame(path)]


def names(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.fixture
def dataset(tmp_path):
    """Videos a to e, of 2 to 6 frames."""
    for count, name in enumerate("abcde", 2):
        source = make_numbered_video(tmp_path / f"far/{name}.mp4", count)
        store_from(tmp_path / "dataset", name, source, small_person)
    return tmp_path / "dataset"


def test_a_dataset_is_drawn_once_for_each_set_of_options(tmp_path, dataset, render):
    out = tmp_path / "dataset-overlays"
    assert "5 videos rendered" in render(dataset)
    assert [numbers(out / f"{name}.mp4") for name in "ae"] == [[0, 1], [0, 1, 2, 3, 4, 5]]

    (out / "b.mp4").unlink()
    store_from(dataset, "c", make_numbered_video(tmp_path / "far/c.mp4", 1), small_person)
    shutil.rmtree(dataset / "d")
    (tmp_path / "far/e.mp4").rename(tmp_path / "e.keep")
    assert "2 videos rendered, 2 already there, 1 no longer wanted" in render(dataset)
    assert names(out) == ["a.mp4", "b.mp4", "c.mp4", "e.mp4"] and numbers(out / "c.mp4") == [0]

    for option in ("--no-labels", "--end=0.04", "--smooth=3", "--person=largest", "--lossless", "--black"):
        assert "1 video rendered" in render(dataset, "--where=id == 'a'", option)
        assert "0 videos rendered" in render(dataset, "--where=id == 'a'", option)
        assert "1 video rendered" in render(dataset, "--where=id == 'a'")


def test_a_sample_is_repeatable_and_removes_only_what_is_outdated(tmp_path, dataset, render):
    out = tmp_path / "dataset-overlays"
    render(dataset, "--sample=2")
    assert names(out) == ["c.mp4", "d.mp4"]  # by SHA-256, so on any machine
    assert "1 video rendered, 2 already there" in render(dataset, "--sample=3")
    assert "1 video rendered" in render(dataset, "--sample=1", "--where=id in ('a', 'e')")
    assert names(out) == ["b.mp4", "c.mp4", "d.mp4", "e.mp4"]

    store_from(dataset, "b", tmp_path / "far/b.mp4", small_person)
    render(dataset, "--sample=1")
    assert names(out) == ["c.mp4", "d.mp4", "e.mp4"]
    render(dataset, "--sample=1", "--style=dwpose", "--out", out)
    assert names(out) == ["d.mp4"]


def test_a_dataset_is_never_drawn_over_another_video(tmp_path, dataset, render):
    (tmp_path / "far").rename(tmp_path / "moved")
    make_video(tmp_path / "far/a.mp4", numbered_frames(2, first=7))
    said = render(dataset, "--where=frames < 4", status=1)
    assert "a: not rendered: the source has changed" in said
    assert "b: not rendered: the source is no longer" in said and "--source" in said
    assert names(tmp_path / "dataset-overlays") == []
    assert "may not fit" in render(dataset / "a")

    render(dataset, "--where=frames < 4", "--source", tmp_path / "moved")
    assert numbers(tmp_path / "dataset-overlays/a.mp4") == [0, 1]


def test_overlays_are_drawn_on_ray(tmp_path, dataset, shared_ray):
    job = Export(dataset, tmp_path / "out", VIDEOS, None, Look(span=Clip("", 0.1, 1)))
    assert [video_id for video_id, _ in job.run(["a", "e"], ExportSummary(), on_ray=True)] == ["a"]
    assert numbers(job.out / "e.mp4") == [3, 4, 5]


def test_labels_give_the_frame_the_track_and_the_cut():
    frames = [people_at((80, 140, 120), (240, 140, 120))] * 20
    poses = poses_from(frames, cuts=[4])
    plain = list(drawn_frames(poses, None, Look(labels=False)))
    drawn = list(drawn_frames(poses, None, Look()))

    marked = [number for number, picture in enumerate(drawn, 1) if (picture[1, -2] == CUT_COLOUR).all()]
    assert marked == [*range(4, 16)]
    assert [tuple(drawn[0][79, x]) for x in (80, 240)] == list(TRACK_COLOURS[:2])
    assert len({picture[:20, :160].tobytes() for picture in drawn}) == len(frames)
    assert not plain[3][:80].any()


def test_labels_fit_any_picture():
    people = people_at((4, 4, 6), (-500, 9000, 6))
    people.boxes[0] = np.nan
    for picture in drawn_frames(poses_from([people] * 2, cuts=[2], width=8, height=8), None, Look()):
        assert picture.shape == (8, 8, 3)


@pytest.mark.parametrize(
    ("name", "video", "result", "expected"),
    [
        ("steady.mp4", {}, {}, range(18, 30)),
        ("stream.ts", {}, {}, range(18, 30)),
        ("strided.mp4", {}, {"stride": 4}, [20, 24, 28]),
        ("faster.mp4", {"fps": 48}, {}, [36, 38]),
        ("clip.mp4", {}, {"clip": Clip("clip", 0.5, 1.1)}, range(18, 27)),
        ("uneven.mp4", {"fps": 50, "times_s": UNEVEN_S}, {"fps": None}, range(13, 20)),
        (
            "uneven.mp4",
            {"fps": 50, "times_s": UNEVEN_S},
            {"fps": None, "clip": Clip("u", 0.8, 2)},
            range(15, 20),
        ),
        ("anamorphic.mp4", {"pixel_ratio": Fraction(4, 3)}, {}, range(18, 30)),
        ("rotated.mp4", {"rotation": 90}, {}, range(18, 30)),
        ("member.tar", {}, {}, range(18, 30)),
    ],
)
def test_start_and_end_are_the_sources_times(tmp_path, render, name, video, result, expected):
    frames = [np.rot90(frame, -video.get("rotation", 0) // 90) for frame in numbered_frames(40)]
    source = make_video(tmp_path / name.replace(".tar", ".mp4"), frames, **video)
    if name.endswith(".tar"):
        source = pack(tmp_path / name, {"x/member.mp4": source.read_bytes()}) / "x/member.mp4"
        (tmp_path / "member.mp4").unlink()
    folder = store_from(tmp_path / "dataset", "one", source, small_person, **result)

    render(folder, "--start=0.75", "--end=0:01.25")
    render(folder.parent, "--start=750ms", "--end=1250ms")
    for drawn in (folder / "skeletons.mp4", tmp_path / "dataset-overlays/one.mp4"):
        assert numbers(drawn) == list(expected)
        assert probe(drawn).pixel_ratio == pytest.approx(video.get("pixel_ratio", 1))
    times = load(folder).times
    times = times[(times >= 0.75) & (times < 1.25)]
    with av.open(drawn) as container:
        assert [frame.time for frame in container.decode()] == pytest.approx(times - times[0], abs=1e-4)


def test_a_part_has_the_pictures_of_the_whole(tmp_path, render):
    source = make_numbered_video(tmp_path / "a.mp4", 12)
    folder = store_from(
        tmp_path / "dataset", "a", source, lambda number: people_at((20 + 9 * number, 70, 40))
    )

    def pictures(*options):
        render(folder, "--lossless", "--out", tmp_path / "part.mp4", *options)
        return list(read_every_frame(tmp_path / "part.mp4"))

    for style in ([], ["--style=dwpose"]):
        whole = pictures(*style)
        np.testing.assert_array_equal(pictures(*style, "--start=0.25"), whole[6:])
        np.testing.assert_array_equal(pictures(*style, "--end=0.25"), whole[:6])


def test_mistaken_options_are_explained(tmp_path, render):
    source = make_numbered_video(tmp_path / "a.avi", 30)
    folder = store_from(tmp_path / "dataset", "a", source, small_person, clip=Clip("a", 1, 1.25))
    for options, cause in [
        (["--end=0.2"], "from second 1.000 to 1.208 of the source"),
        (["--start=2", "--end=1"], "ends before it starts"),
        (["--start=soon"], "--start soon: the clip's start is not a time"),
        (["--start=-1"], "not a time"),
        (["--start=1,200"], "type 1.200 or 1200"),
        (["--start=500ms", "--end=1500"], "give it to both"),
        (["--sample=2"], "this is one result"),
        (["--out", tmp_path / "a.png"], "must end in .mp4"),
        (["--out", tmp_path / "a.mp4"], "would be taken for its source"),
    ]:
        assert cause in render(folder, *options, status=2)
    assert "takes a folder" in render(folder.parent, "--out", tmp_path / "all.mp4", status=2)
    assert names(tmp_path) == ["a.avi", "dataset"] and names(folder) == ["npz"]
    assert "a: not rendered: no frame lies" in render(folder.parent, "--start=5", status=1)
    assert "would be taken for its source" in render(folder.parent, "--out", tmp_path, status=1)


def test_an_images_result_is_a_png(tmp_path, render):
    photo = tmp_path / "photos/photo.png"
    photo.parent.mkdir()
    Image.new("RGB", (161, 121), (10, 90, 30)).save(photo)
    folder = store_from(tmp_path / "dataset", "photo", photo, lambda _: people_at((80, 70, 90)))
    dataset = folder.parent
    before = photo.read_bytes()

    render(folder)
    render(dataset)
    drawn = np.asarray(Image.open(folder / "skeletons.png"))
    np.testing.assert_array_equal(drawn, Image.open(tmp_path / "dataset-overlays/photo.png"))
    assert drawn.shape == (121, 161, 3) and tuple(drawn[0, 0]) == (10, 90, 30)
    assert (drawn == TRACK_COLOURS[0]).all(axis=-1).any()
    assert "1 already there" in render(dataset)

    render(dataset, "--style=wan")
    assert names(tmp_path / "dataset-wan") == ["photo.face.png", "photo.png"]
    expected = draw(load(folder).frame(1), (161, 121), style="wan")
    np.testing.assert_array_equal(Image.open(tmp_path / "dataset-wan/photo.png"), expected)
    render(dataset, "--style=dwpose", "--out", tmp_path / "dataset-wan")
    assert names(tmp_path / "dataset-wan") == ["photo.png"]
    render(folder, "--out", tmp_path / "photo.mp4")
    assert len(list(read_every_frame(tmp_path / "photo.mp4"))) == 1

    assert "that is the source" in render(dataset, "--out", photo.parent, status=1)
    theirs = shutil.copy(photo, tmp_path / "theirs.png")
    assert "may be a source" in render(folder, "--out", theirs, status=2)
    assert photo.read_bytes() == before

    store_from(dataset, "photo", make_numbered_video(tmp_path / "film.mp4", 2), small_person)
    render(dataset)
    assert names(tmp_path / "dataset-overlays") == ["photo.mp4"]


def test_overlays_are_never_taken_for_videos(tmp_path, render):
    videos = tmp_path / "videos"
    dataset = tmp_path / "dataset"
    store_from(dataset, "a", make_numbered_video(videos / "in/a.mp4", 2), lambda _: People.nobody())
    make_numbered_video(videos / "in/other.avi", 2)
    Image.new("RGB", (32, 32)).save(tmp_path / "photo.jpg")
    store_from(dataset, "photo", tmp_path / "photo.jpg", small_person)

    def found():
        return sorted(entry.video_id for entry in read_manifest(videos, recursive=True, image_folders=True))

    render(dataset, "--out", videos)
    render(dataset, "--out", videos / "pictures", "--where=id == 'photo'")
    for name in ("top.mp4", "in/look.mp4", "in/other.mp4"):
        render(dataset / "a", "--out", videos / name)
    assert found() == ["in__a", "in__other"]
    assert read_manifest(videos / "in")[1].path == str(videos / "in/other.avi")

    for interrupt_at in range(1, 20):
        option = "--black" if interrupt_at % 2 else "--no-labels"
        status = run_in_process(["render", dataset, option, "--out", videos / "stopped"], interrupt_at)
        assert found() == ["in__a", "in__other"]
        if status == 0:
            break
    assert interrupt_at > 2 and status == 0

    make_numbered_video(videos / "in/look.mp4", 2)
    assert found() == ["in__a", "in__look", "in__other"]
