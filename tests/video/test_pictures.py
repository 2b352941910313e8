"""Images as Pillow shows them, pixels that are not square, and uneven times."""

import csv
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from rayjobs import Corpus, load, read_frames
from rayjobs.errors import VideoError
from tests.support.commands import rayjobs
from tests.support.corpora import SIZE
from tests.support.markers import walking_frames
from tests.support.videos import cut_short, make_video, number_of, numbered_frames

_ORIENTATION = 0x0112


def picture():
    return Image.fromarray(next(numbered_frames(1, first=5)))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff", "avif"])
def test_an_image_is_turned_as_its_exif_says(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[_ORIENTATION] = orientation
    picture().save(tmp_path / f"a.{suffix}", exif=exif)
    ((_, image),) = read_frames(tmp_path / f"a.{suffix}")
    with Image.open(tmp_path / f"a.{suffix}") as saved:
        np.testing.assert_array_equal(image, ImageOps.exif_transpose(saved).convert("RGB"))
    assert image.shape[:2] == ((160, 96) if orientation > 4 else (96, 160))


@pytest.mark.parametrize("name", ["CMYK.jpg", "L.jpg", "P.png", "LA.png", "1.bmp", "RGBA.webp"])
def test_any_colour_mode_gives_rgb(tmp_path, name):
    picture().convert(name.split(".")[0]).save(tmp_path / name)
    assert [number_of(image) for _, image in read_frames(tmp_path / name)] == [5]


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.full((32, 32), 100 * 257, np.uint16)).save(tmp_path / "a.png")
    assert np.unique(next(read_frames(tmp_path / "a.png"))[1]).tolist() == [100]


@pytest.mark.parametrize("suffix", ["webp", "png", "gif", "avif"])
def test_an_animation_is_a_video(tmp_path, suffix):
    first, *others = map(Image.fromarray, numbered_frames(4))
    first.save(tmp_path / f"a.{suffix}", save_all=True, append_images=others, duration=[200, 100, 100, 100])

    def numbers(fps):
        return [number_of(image) for _, image in read_frames(tmp_path / f"a.{suffix}", fps)]

    assert (numbers("source"), numbers(10)) == ([0, 1, 2, 3], [0, 0, 1, 2, 3])


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_cut_image_is_an_error(tmp_path, suffix):
    picture().save(tmp_path / f"a.{suffix}")
    with pytest.raises(VideoError, match=rf"a\.{suffix}: "):
        list(read_frames(cut_short(tmp_path / f"a.{suffix}")))


def shape_and_times(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        return stream.display_aspect_ratio, [frame.time for frame in container.decode(stream)]


def test_the_shape_and_the_times_of_a_source_survive(tmp_path, extract):
    times_s = [Fraction(n, 50) + Fraction(n // 4, 2) for n in range(12)]
    frames = walking_frames(12, 1, SIZE)
    make_video(tmp_path / "videos/wide.mp4", frames, pixel_ratio=Fraction(4, 3))
    make_video(tmp_path / "videos/square.mp4", frames)
    make_video(tmp_path / "videos/uneven.mp4", frames, 50, times_s=times_s)
    out = tmp_path / "out"
    extract(tmp_path / "videos", out, "--fps", "source")

    assert load(out / "wide").meta.pixel_ratio == pytest.approx(4 / 3)
    rayjobs("render", out, "--style", "dwpose", "--out", tmp_path / "drawn", check=True)
    for name in ("wide", "uneven"):
        rayjobs("render", out / name, check=True)
        shape, times = shape_and_times(tmp_path / f"videos/{name}.mp4")
        for drawn in (out / name / "skeletons.mp4", tmp_path / f"drawn/{name}.mp4"):
            assert shape_and_times(drawn)[1] == pytest.approx(times, abs=1e-4)
            assert name == "uneven" or shape_and_times(drawn)[0] == shape == Fraction(16, 9)

    rows = {row["id"]: row for row in csv.DictReader(rayjobs("stats", out).stdout.splitlines())}
    assert float(times_s[-1]) < float(rows["uneven"]["seconds"]) < times_s[-1] + 0.15

    rayjobs("export", out, "--to", "parquet", check=True)
    for place in (out, tmp_path / "out-parquet"):
        corpus = Corpus(place, normalize="shoulders", parts="body")
        wide, square = (np.ptp(corpus[name]["pose"][0, :, :2], axis=0) for name in ("wide", "square"))
        assert wide[0] / wide[1] == pytest.approx(4 / 3 * square[0] / square[1], rel=0.01)
