import av
import numpy as np
import pytest

from rayjobs import draw, load
from rayjobs.corpus.render import Look
from rayjobs.dataset.layout import Format
from rayjobs.export.videos import VIDEOS, Export, ExportSummary
from rayjobs.video.reader import read_every_frame
from tests.support.commands import rayjobs
from tests.support.poses import HEIGHT, WIDTH, people_at, store, store_old
from tests.support.scenes import interpreter
from tests.support.videos import make_video

WALKER = [people_at((80 + 30 * k, 120, 200)) for k in range(6)]


def greys(path, count, size=(HEIGHT, WIDTH)):
    """Frame k is all of the level 10 k."""
    return make_video(path, [np.full((*size, 3), 10 * k, np.uint8) for k in range(1, count + 1)])


def backgrounds(path):
    return [round(frame[-8:, :8].mean() / 10) for frame in read_every_frame(path)]


@pytest.mark.parametrize("format", Format)
def test_skeletons_follow_the_source_through_a_stride(tmp_path, format):
    source = greys(tmp_path / "far" / "away.mp4", 17)
    folder = store(tmp_path / "dataset", "clip", WALKER, format, stride=3, source=source)
    done = rayjobs("render", folder)
    assert (done.returncode, done.stdout) == (0, f"{folder}/skeletons.mp4\n"), done.stderr
    with av.open(folder / "skeletons.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.codec_context.name, stream.codec_context.pix_fmt) == ("h264", "yuv420p")
        assert stream.average_rate == 8
    assert backgrounds(folder / "skeletons.mp4") == [1, 4, 7, 10, 13, 16]
    for people, frame in zip(WALKER, read_every_frame(folder / "skeletons.mp4"), strict=True):
        _, columns = np.nonzero(np.ptp(frame, axis=-1) > 60)
        assert columns.mean() == pytest.approx(people.keypoints[0, 0, 0], abs=3)


def test_a_moved_source(tmp_path):
    folder = store(tmp_path / "dataset", "clip", WALKER, source=tmp_path / "gone.mp4")
    done = rayjobs("render", folder, "--out", tmp_path / "black.mp4")
    assert done.returncode == 0
    assert "gone.mp4; drawing on black" in done.stderr
    assert backgrounds(tmp_path / "black.mp4") == [0] * 6

    greys(tmp_path / "archive" / "clip.MKV", 6, size=(120, 160))
    assert rayjobs("render", folder, "--source", tmp_path / "archive").returncode == 0
    assert backgrounds(folder / "skeletons.mp4") == [1, 2, 3, 4, 5, 6]


def test_an_old_corpus_finds_its_raw_video(tmp_path):
    folder = store_old(tmp_path / "dataset", "clip", WALKER)
    greys(tmp_path / "raw_video" / "clip.mp4", 5)
    assert rayjobs("render", ".", cwd=folder).returncode == 0
    assert backgrounds(folder / "skeletons.mp4") == [1, 2, 3, 4, 5, 5]
    assert rayjobs("render", folder / "npz" / "poses.npz", "--black").returncode == 0
    assert backgrounds(folder / "skeletons.mp4") == [0] * 6


def test_mistakes_are_explained_and_lose_nothing(tmp_path, render):
    source = greys(tmp_path / "short.mp4", 2)
    folder, before = store(tmp_path / "dataset", "clip", WALKER, source=source), source.read_bytes()
    for arguments, status, cause in [
        ([folder], 1, "ends before frame 3"),
        ([folder, "--out", source], 2, "that is the source"),
        ([folder, "--out", source, "--black"], 2, "that is the source"),
        ([folder, "--source", tmp_path / "nowhere.mp4"], 2, "no such file"),
        ([folder, "--out", folder / "npz" / "poses.npz"], 2, "must end in .mp4"),
        ([folder.parent, "--out", source], 2, "name one video"),
    ]:
        assert cause in render(*arguments, status=status)
    assert source.read_bytes() == before
    assert [path.name for path in folder.iterdir()] == ["npz"]


def test_conditioning_videos_have_an_exact_picture_for_each_frame(tmp_path):
    dataset = store(tmp_path / "dataset", "news", interpreter()).parent
    store(dataset, "gaps", stride=3)
    out = tmp_path / "dataset-dwpose"
    done = rayjobs("render", dataset, "--style", "dwpose", "--lossless", "--size", "161x121", "--stretch")
    assert (done.returncode, done.stdout) == (0, f"{out}\n"), done.stderr
    for name in ("news", "gaps"):
        expected = [draw(frame, (161, 121)) for frame in load(dataset / name)]
        np.testing.assert_array_equal(list(read_every_frame(out / f"{name}.mp4")), expected)

    (out / "gaps.mp4").unlink()
    done = rayjobs("render", dataset, "--style", "dwpose", "--lossless", "--size", "161x121", "--stretch")
    assert "1 video rendered, 1 already there" in done.stderr
    rayjobs("render", dataset, "--style=dwpose", "--person=signer", "--where=people == 2", check=True)
    pictures = np.array(list(read_every_frame(out / "news.mp4")))
    assert pictures.shape == (60, HEIGHT, WIDTH, 3)
    assert pictures[:, :, :200].max() < 30
    assert np.flatnonzero(pictures.max(axis=(1, 2, 3)) < 60).tolist() == list(range(20, 44))


def test_conditioning_videos_never_replace_the_sources(tmp_path):
    source = greys(tmp_path / "videos" / "clip.mp4", 6)
    dataset, before = store(tmp_path / "dataset", "clip", WALKER).parent, source.read_bytes()
    done = rayjobs("render", dataset, "--style", "wan", "--out", source.parent)
    assert (done.returncode, "may be a source video" in done.stderr, source.read_bytes()) == (1, True, before)


def test_conditioning_videos_are_drawn_on_ray(tmp_path, shared_ray, capsys):
    dataset = store(tmp_path / "dataset", "clip", WALKER).parent
    job = Export(dataset, tmp_path / "out", VIDEOS, "signer", Look("wan"))
    assert list(job.run(["clip"], ExportSummary(), on_ray=True)) == []
    assert len(list(read_every_frame(job.out / "clip.mp4"))) == len(WALKER)
    assert "1 without a face video: the result does not record" in capsys.readouterr().err
