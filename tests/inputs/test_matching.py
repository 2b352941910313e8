"""One rule attaches rows and captions to videos, among files and among a dataset's results."""

import json
import unicodedata
import warnings
from pathlib import Path

import pytest

from rayjobs import Corpus
from rayjobs.errors import UsageError
from rayjobs.inputs.manifest import read_manifest
from tests.support.commands import rayjobs
from tests.support.poses import store
from tests.support.scenes import signer

CUE = "1\n00:00:00,000 --> 00:00:00,250\n{}\n"
NFD = unicodedata.normalize("NFD", "Zoë")


@pytest.fixture
def extracted(tmp_path):
    """Makes videos with these paths, and results with the ids that `extract` would give them."""

    def make(*names, recursive=True):
        for name in names:
            (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "videos" / name).write_text(name)
        for entry in read_manifest(tmp_path / "videos", recursive=recursive):
            store(tmp_path / "dataset", entry.video_id, signer(12), source=entry.path)

    return make


def in_both(folder, name):
    """The id that a row's `name` finds among the files, and among the results."""
    (folder / "m.csv").write_text(f"video,start,end\n{name},0,0.25\n")
    found = []
    for look_up in (
        lambda: [
            entry.clip.video
            for entry in read_manifest(folder / "m.csv", [folder / "videos"], recursive=True)
            if entry.path and Path(entry.path).exists()
        ],
        lambda: [sample["video"] for sample in Corpus(folder / "dataset", clips=folder / "m.csv")],
    ):
        try:
            with warnings.catch_warnings(action="ignore"):
                found.append(look_up())
        except UsageError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize(
    ("name", "video"),
    [
        ("a/take.mp4", "a__take"),
        ("b/take", "b__take"),
        ("./b/take.mp4", "b__take"),
        ("B/Take.MP4", "b__take"),
        ("a__take", "a__take"),
        ("only", "a__only"),
        ("lesson 1.2", "lesson 1.2"),
        ("lesson 1.2.mp4", "lesson 1.2"),
        ("lesson 1", "lesson 1"),
        ("LESSON 1", "lesson 1"),
        ("Zoë", NFD),
        ("Case", "Case"),
        ("c/take.mp4", None),
        ("c/lesson 1.mp4", None),
        ("lesson 1.3", None),
    ],
)
def test_a_name_finds_the_same_video_everywhere(tmp_path, extracted, name, video):
    extracted("a/take.mp4", "b/take.mp4", "a/only.mp4", "lesson 1.mp4", "lesson 1.2.mp4")
    extracted(f"{NFD}.mp4", "Case.mp4", "case.mp4")
    assert in_both(tmp_path, name) == [[video] if video else []] * 2


@pytest.mark.parametrize(
    ("name", "first", "second"), [("take", "a.{1,2}take", "b.{1,2}take"), ("CASE", "Case", "case")]
)
def test_two_candidates_are_both_named(tmp_path, extracted, name, first, second):
    extracted("a/take.mp4", "b/take.mp4", "Case.mp4", "case.mp4")
    for message in in_both(tmp_path, name):
        with pytest.raises(
            UsageError, match=rf"m\.csv, line 2: '{name}' could be \S*{first}\S* or \S*{second}"
        ):
            raise UsageError(message)


def test_captions_stay_with_their_own_videos(tmp_path, extracted):
    stems = ["a/take", "b/take", "take", "lesson 1", "lesson 1.2"]
    extracted(*(f"{stem}.mp4" for stem in stems))
    for folder in ("videos", "elsewhere"):
        for stem in [*stems, "c/take", "lesson 1.3"]:
            (tmp_path / folder / stem).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / folder / f"{stem}.en.srt").write_text(CUE.format(stem))
        with pytest.warns(UserWarning, match="2 left out"):
            corpus = Corpus(tmp_path / "dataset", captions=tmp_path / folder)
        assert {one["video"]: one["text"] for one in corpus} == {one.replace("/", "__"): one for one in stems}
        assert sorted(corpus.skipped) == [
            f"{tmp_path}/{folder}/{name}.en.srt" for name in ("c/take", "lesson 1.3")
        ]


@pytest.mark.parametrize(
    "url",
    [
        "https://www.youtube.com/watch?v=Ab-dEf_hIj0",
        "www.youtube.com/watch?list=x&v=Ab-dEf_hIj0&t=4",
        "https://youtu.be/Ab-dEf_hIj0?t=4",
        "https://youtube.com/shorts/Ab-dEf_hIj0",
    ],
)
def test_a_url_names_the_file_of_its_id(read, tmp_path, url):
    (tmp_path / "Ab-dEf_hIj0.mp4").touch()
    row = {
        "url": url,
        "start_time": 1.5,
        "end_time": 2,
        "start": 45,
        "end": 60,
        "signer_id": 3,
        "text": "tea",
    }
    (entry,) = read(json.dumps([row]), "m.json")
    assert (entry.path, entry.clip.span, entry.text) == (f"{tmp_path}/Ab-dEf_hIj0.mp4", "1.5-2", "tea")


@pytest.mark.parametrize("url", ["s3://bucket/a.mp4", "https://example.org/a.mp4"])
def test_other_urls_are_said_not_to_be_supported(read, tmp_path, url):
    first, second = read(f"{url}\nb\n", "m.txt")
    assert "not supported" in first.fault and first.path is None and not second.fault
    for arguments in ([Path(url)], [tmp_path / "m.txt", [Path(url)]]):
        with pytest.raises(UsageError, match="not supported"):
            read_manifest(*arguments)


def test_renders_are_not_taken_for_videos(tmp_path, extracted):
    extracted("a/take.mp4")
    videos = tmp_path / "videos"
    (tmp_path / "dataset").rename(videos / "dataset")
    rayjobs("render", videos / "dataset/a__take", "--black", check=True)
    rayjobs("render", videos / "dataset", "--style", "dwpose", "--out", videos / "drawn", check=True)

    assert len(list(videos.rglob("*.mp4"))) == 3
    assert [entry.video_id for entry in read_manifest(videos, recursive=True)] == ["a__take"]


def test_stats_are_a_manifest(tmp_path, extracted):
    extracted("-dash.mp4", "=sum.mp4", "0012.mp4", "a/take.mp4")
    (tmp_path / "m.csv").write_text(rayjobs("stats", tmp_path / "dataset", check=True).stdout)

    again = read_manifest(tmp_path / "m.csv", [tmp_path / "videos"], recursive=True)

    whole = read_manifest(tmp_path / "videos", recursive=True)
    assert sorted((one.video_id, one.path) for one in again) == sorted(
        (one.video_id, one.path) for one in whole
    )
    assert len(Corpus(tmp_path / "dataset", clips=tmp_path / "m.csv")) == 4
