import csv
import io
import re
from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import rayjobs as api
from rayjobs.corpus.clips import pixels
from rayjobs.corpus.source_videos import CHANGED, GONE
from rayjobs.corpus.stats import COLUMNS
from rayjobs.dataset import layout
from rayjobs.dataset.clips import Clip
from rayjobs.dataset.formats.frames import Links
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.results import publish_result, write_result
from rayjobs.inputs.manifest import read_manifest
from rayjobs.people import FACE, LEFT_HAND, People
from rayjobs.video import decoding
from rayjobs.video.timeline import Timeline
from tests.support.commands import rayjobs, run_in_process
from tests.support.poses import HEIGHT, WIDTH, meta_for, people_at, segments, store_old
from tests.support.videos import make_video

MIDDLE, LEFT, SMALL = (160, 120, 200), (70, 120, 180), (270, 120, 100)


def store(dataset, video_id, shown, cuts=(), *, times=None, edit=None, clip=None, ratio=1.0, **meta):
    """Each frame of `shown` maps tracks to places. `cuts` count from 0. `edit` changes a frame's people."""
    frames = [people_at(*places.values()) if places else People.nobody() for places in shown]
    for position, people in enumerate(frames if edit else ()):
        edit(position, people)
    meta = replace(meta_for(video_id, len(frames), **meta), clip=clip, pixel_ratio=ratio)
    tracks = np.array([track for places in shown for track in places], np.int32)
    links = Links(tracks, 1 + meta.frame_stride * np.array(cuts, np.int32))
    folder = dataset / "new.tmp"
    folder.mkdir(parents=True)
    origin = Origin.of(meta.source) if meta.source else None
    chunks = segments(frames, stride=meta.frame_stride, length=1000)
    write_result(folder, meta, chunks, layout.Format.NATIVE, links=links, origin=origin, times=times)
    publish_result(folder, dataset, video_id)


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def run(dataset, capsys):
    """A command on the dataset. Its table is also saved."""

    def run_command(*options, command="clips", status=0):
        capsys.readouterr()
        ended = run_in_process([command, dataset, *options])
        out, err = capsys.readouterr()
        assert ended == status, err
        table = dataset.with_name(f"{command}.csv")
        table.write_text(out)
        return SimpleNamespace(rows=list(csv.DictReader(io.StringIO(out))), err=err, table=table)

    return run_command


def spans(done):
    return [(float(row["start"]), float(row["end"]), int(row["track"])) for row in done.rows]


def column(done, name):
    return [float(row[name]) for row in done.rows]


def summary(done):
    """Each line's seconds, with their sign. They must add up."""
    lines = re.findall(r"^(.) +0 h 00 min (\S+) s +\S+%  (.*)", done.err, re.MULTILINE)
    seconds = {label: -float(time) if sign == "-" else float(time) for sign, time, label in lines}
    *steps, kept = seconds.values()
    assert sum(steps) == pytest.approx(kept)
    return seconds


def test_each_shot_gives_its_own_main_person(dataset, run):
    shown = [{0: MIDDLE, 1: SMALL}] * 40 + [{2: LEFT}] * 30 + [{1: SMALL}] * 20 + [{1: SMALL}] * 20
    store(dataset, "edit", shown, [40, 70, 90], fps=10)
    done = run()
    assert list(done.rows[0])[:6] == ["video", "clip_id", "start", "end", "track", "frames"]
    assert spans(done) == [(0, 4, 0), (4, 7, 2), (7, 9, 1), (9, 11, 1)]
    assert spans(run("--person=dominant")) == [(0, 4, 0)]
    assert spans(run("--person=1")) == [(0, 4, 1), (7, 9, 1), (9, 11, 1)]
    assert "it has no track 9" in run("--person=9", status=1).err

    who = dataset.with_name("who.py")
    who.write_text("print('hello')\ndef smallest(poses):\n    print('hello')\n    return poses.tracks[-1]\n")
    assert [track for _, _, track in spans(run(f"--person={who}:smallest"))] == [1, 2, 1, 1]


def test_a_short_dropout_is_bridged_and_a_new_track_is_a_new_clip(dataset, run):
    here, away, back = [{0: MIDDLE}], [{}], [{1: MIDDLE}]
    store(
        dataset, "talk", away * 5 + here * 10 + away * 2 + here * 8 + away * 3 + here * 20 + back * 22, fps=10
    )
    done = run()
    assert spans(done) == [(0.5, 2.5, 0), (2.8, 4.8, 0), (4.8, 7, 1)]
    assert column(done, "person") == [0.9, 1, 1]
    assert spans(run("--bridge-seconds=0.3")) == [(0.5, 4.8, 0), (4.8, 7, 1)]


def test_a_long_stretch_is_split_where_it_rests(dataset, run):
    def wave(position, people):
        is_resting = any(abs(position - rest) <= 1 for rest in (10, 70, 150, 235))
        people.keypoints[:, LEFT_HAND] += 0 if is_resting else 20 * np.sin(position)

    store(dataset, "talk", [{0: MIDDLE}] * 240, fps=10, edit=wave)
    assert spans(run("--min-seconds=3", "--max-seconds=10")) == [(0, 7, 0), (7, 15, 0), (15, 24, 0)]
    assert column(run("--min-seconds=7.9", "--max-seconds=8.1"), "seconds") == pytest.approx(
        [8] * 3, abs=0.11
    )
    done = run("--min-seconds=5", "--max-seconds=5")
    assert column(done, "seconds") == [5] * 4
    assert summary(done)["shorter than --min-seconds"] == -4


UNEVEN = np.cumsum(np.random.default_rng(0).choice([0.0004, 1 / 30, 1 / 7], 90))
RATES = {
    "fixed": {"fps": 24},
    "ntsc": {"fps": 30000 / 1001},
    "stride": {"fps": 30000 / 1001, "stride": 3},
    "source": {"fps": 30000 / 1001, "times": np.arange(1, 91) * 1001 / 30000},
    "variable": {"fps": 17, "times": UNEVEN},
    "late last frame": {"fps": 9, "times": np.r_[UNEVEN[:-1], 10]},
}


@pytest.mark.parametrize("rate", RATES)
def test_the_times_select_exactly_the_clips_frames(dataset, run, rate):
    shown = [{k // 30: (100 + k, 120, 200)} if k != 30 else {} for k in range(90)]
    store(dataset, "talk", shown, [30, 60], **RATES[rate])
    done = run("--min-seconds=0")
    whole = api.load(dataset / "talk")
    corpus = api.Corpus(dataset, clips=done.table)
    assert [corpus[k]["times"].tolist() for k in range(len(corpus))] == [
        whole.times[frames].tolist() for frames in (slice(0, 30), slice(31, 60), slice(60, 90))
    ]
    measured = run("--clips", done.table, "--person=largest", command="stats")
    for own, other in zip(done.rows, measured.rows, strict=True):
        assert {name: other[name] for name in COLUMNS}.items() <= (own | {"id": own["clip_id"]}).items()
    if rate == "stride":  # The two frames before the cut were never looked at.
        assert Timeline(30000 / 1001).frames_before(float(done.rows[0]["end"])) == 88


def test_no_clip_ends_between_two_frames_with_one_time(dataset, run):
    times = np.r_[np.arange(20), np.arange(19, 39)] / 10
    store(dataset, "talk", [{k // 20: MIDDLE} for k in range(40)], [20], fps=10, times=times)
    done = run("--min-seconds=0")
    corpus = api.Corpus(dataset, clips=done.table)
    assert column(done, "frames") == [len(corpus[0]["pose"]), len(corpus[1]["pose"])] == [19, 19]


@pytest.mark.parametrize("times", [None, 12.51 + UNEVEN], ids=["fixed", "variable"])
def test_a_result_that_is_a_clip_gives_times_in_its_video(dataset, run, times):
    clip = Clip("talk", 12.51, 16.26 if times is None else times[-1] + 0.0002)
    store(dataset, "sentence", [{k // 45: MIDDLE} for k in range(90)], [45], clip=clip, times=times)
    done = run("--min-seconds=0")
    dataset.with_name("talk.mp4").touch()
    entries = read_manifest(done.table)
    assert [entry.video_id.partition("_")[0] for entry in entries] == ["sentence"] * 2
    assert {entry.path for entry in entries} == {str(dataset.with_name("talk.mp4"))}
    video = Timeline(24) if times is None else Timeline(17, 0, 92, np.r_[12.5, times, clip.end_s + 0.0001])
    parts = [video.clipped(entry.clip.start_s, entry.clip.end_s) for entry in entries]
    first = video.frames_before(12.51)
    assert [(part.skipped, part.count) for part in parts] == [(first, 45), (first + 45, 45)]
    corpus = api.Corpus(dataset, clips=done.table)
    own = api.load(dataset / "sentence").times.tolist()
    assert [corpus[k]["times"].tolist() for k in range(2)] == [own[:45], own[45:]]


AWKWARD_IDS = sorted(
    ["007", "7", "1.200", "face", "a.b", "a, b", "=1+1", "-x", "=it's", "#1", 'say "hi"', "é"]
)


def test_every_reader_takes_awkward_ids_back(dataset, run):
    for number, video_id in enumerate(AWKWARD_IDS):
        store(dataset, video_id, [{0: (100 + number, 120, 200)}] * 20, fps=10)
        dataset.with_name(f"{video_id}.mp4").touch()
    done = run()
    assert not any(cell.startswith(("=", "-")) for row in done.rows for cell in row.values())

    clip_ids = [f"{video_id}_0-2" for video_id in AWKWARD_IDS]
    entries = read_manifest(done.table)
    assert [(entry.video_id, entry.path, entry.clip) for entry in entries] == [
        (clip_id, str(dataset.with_name(f"{video_id}.mp4")), Clip(video_id, 0, 2))
        for clip_id, video_id in zip(clip_ids, AWKWARD_IDS, strict=True)
    ]
    run("--to=parquet", "--clips", done.table, command="export")
    figures = run("--clips", done.table, command="stats")
    for corpus in (
        api.Corpus(dataset, clips=done.table),
        api.Corpus(dataset, clips=figures.table),
        api.Corpus(dataset.with_name("dataset-parquet")),
    ):
        assert [corpus[one]["pose"][0, 0, 0] for one in clip_ids] == list(range(100, 100 + len(clip_ids)))


def test_a_result_that_cannot_be_used_fails_alone(dataset, run):
    for video_id in ("good", "good ", "torn"):
        store(dataset, video_id, [{0: MIDDLE}] * 20, fps=10)
    layout.poses_file(dataset, "torn").write_bytes(b"PK")
    done = run(status=1)
    assert [row["video"] for row in done.rows] == ["good"]
    assert "no table can hold its id" in done.err and "\n  torn\n" in done.err


def test_clips_follow_the_cues(dataset, run):
    store(dataset, "talk", [{0: MIDDLE}] * 100 + [{1: LEFT}] * 60 + [{}] * 40, [100], fps=10)
    store(dataset, "silent", [{0: MIDDLE}] * 30, fps=10)
    cues = {
        (0, 2): "- Well, yes.",
        (1, 3): "=SUM(A1)",
        (2, 8): "too long",
        (7, 10.2): "a little late",
        (9, 12): "across",
        (12, 13): "short",
        (15, 18): "gone",
    }
    blocks = (f"00:{start:06.3f} --> 00:{end:06.3f}\n{text}\n\n" for (start, end), text in cues.items())
    dataset.with_name("talk.vtt").write_text("WEBVTT\n\n" + "".join(blocks))
    done = run("--captions", dataset.parent, "--max-seconds=5")
    assert list(done.rows[0])[4:6] == ["track", "text"]
    assert spans(done) == [(0, 2, 0), (1, 3, 0), (7, 10, 0)]
    assert not any(row["text"].startswith(("-", "=")) for row in done.rows)
    corpus = api.Corpus(dataset, clips=done.table)
    assert [corpus[k]["text"] for k in range(3)] == ["- Well, yes.", "=SUM(A1)", "a little late"]
    assert summary(done) == {
        "in 2 results": 23,
        "outside the cues": -7,
        "counted again, where cues overlap": 4.2,
        "cues across a cut": -3.2,
        "without the chosen person": -3,
        "longer than --max-seconds": -6,
        "shorter than --min-seconds": -1,
        "in 3 clips": 7,
    }


def test_the_summary_gives_each_rule_what_it_took(dataset, run):
    shown = (
        [{0: MIDDLE, 1: SMALL}] * 20 + [{2: SMALL}] * 30 + [{}] * 5 + [{3: MIDDLE}] * 15 + [{4: MIDDLE}] * 40
    )
    store(dataset, "edit", shown, [20, 50, 70], fps=10)
    done = run("--where", "people == 1 and (person_height > 150 and hands > 0.8) and (track > 9 or face)")
    assert spans(done) == [(7, 11, 4)]
    assert summary(done) == {
        "in 1 result": 11,
        "without the chosen person": -0.5,
        "shorter than --min-seconds": -1.5,
        "not meeting people == 1": -2,
        "not meeting person_height > 150": -3,
        "not meeting hands > 0.8": 0,
        "not meeting track > 9 or face": 0,
        "in 1 clip": 4,
    }
    assert "there is no column 'text'" in run("--where", "'a' in text", status=2).err
    assert "is above --max-seconds" in run("--min-seconds=61", status=2).err


def test_results_without_cuts_are_told_apart(dataset, run):
    store_old(dataset, "old", [people_at(MIDDLE)] * 48)
    store(dataset, "new", [{0: MIDDLE}] * 48)
    done = run()
    assert column(done, "cuts_checked") == [1, 0]
    assert "cuts were not looked for in 1 result (old)" in done.err


def test_the_figures_of_the_poses(dataset, run):
    def turn_away(position, people):
        if position < 5:
            people.keypoints[..., 0] = 2 * MIDDLE[0] - people.keypoints[..., 0]

    def squeeze(position, people):
        people.keypoints[..., 0] /= 2
        people.boxes[:, ::2] /= 2

    walk = [{0: (100 + 5 * k, 120, 200)} for k in range(20)]
    store(dataset, "still", [{0: MIDDLE}] * 20, fps=10)
    store(dataset, "walk", walk, fps=10)
    store(dataset, "anamorphic", walk, fps=10, edit=squeeze, ratio=2)
    store(dataset, "turning", [{0: MIDDLE}] * 20, fps=10, edit=turn_away)
    store(
        dataset, "edges", [{0: (160, 200, 200)}] * 10 + [{0: (30, 120, 200)}] * 5 + [{0: MIDDLE}] * 5, fps=10
    )
    rows = {row["video"]: row for row in run().rows}

    def figures(video, *names):
        return [float(rows[video][name]) for name in names]

    sizes = ("person_height", "shoulder_width", "face_size")
    assert figures("still", *sizes, "movement", "facing", "cut_by_edge") == [200, 48, 20, 0, 1, 0]
    for video in ("walk", "anamorphic"):
        assert figures(video, *sizes, "movement") == pytest.approx(
            [200, 48, 20, 50 / (200 * 88) ** 0.5], 1e-3
        )
    assert figures("turning", "facing") == [0.75]
    assert figures("edges", "cut_by_edge", "cut_by_top_or_side") == [0.75, 0.25]


def film(path):
    """Four shots of 2 s: sharp all over, blurred at the face, blurred at the hands, and dark."""
    sharp = np.random.default_rng(0).integers(60, 200, (HEIGHT, WIDTH, 1), np.uint8).repeat(3, axis=2)
    blurred = cv2.GaussianBlur(sharp, (0, 0), 4)
    shots = sharp, np.vstack([blurred[:80], sharp[80:]]), np.vstack([sharp[:80], blurred[80:]]), sharp // 10
    return make_video(path, (shot for shot in shots for _ in range(10)), 5, keyframe_every=10)


def store_film(dataset, video_id, source):
    store(dataset, video_id, [{0: MIDDLE}] * 40, [10, 20, 30], fps=5, source=source)


def test_the_figures_of_the_pictures(dataset, run, monkeypatch):
    source = film(dataset.with_name("film.mp4"))
    store_film(dataset, "film", source)
    done = run("--pixels")
    assert column(done, "brightness") == pytest.approx([130, 130, 130, 12.5], abs=2)
    faces, hands = column(done, "face_sharpness"), column(done, "hand_sharpness")
    assert min(faces[0], faces[2]) > 10 * faces[1] and min(hands[0], hands[1]) > 10 * hands[2]

    seeks = []

    def noting(path, from_s, *rest):
        seeks.append(from_s)
        return decoding.timed_frames(path, from_s, *rest)

    monkeypatch.setattr("rayjobs.video.reader.timed_frames", noting)
    assert "brightness" not in run().rows[0] and not seeks
    done = run("--where", "brightness > 50 and start > 3")
    assert spans(done) == [(4, 6, 0)]
    assert seeks == [Fraction(21, 5), Fraction(31, 5)]
    assert list(summary(done).items())[1:3] == [
        ("not meeting start > 3", -4),
        ("not meeting brightness > 50", -2),
    ]


def test_results_that_are_clips_share_their_video(dataset, run, monkeypatch):
    source = film(dataset.with_name("film.mp4"))
    for start in (0, 6):
        store(
            dataset,
            f"at{start}",
            [{0: MIDDLE}] * 10,
            fps=5,
            source=source,
            clip=Clip("film", start, start + 2),
        )
    opened = []
    source_video = pixels.source_video
    monkeypatch.setattr(pixels, "source_video", lambda *given: opened.append(given) or source_video(*given))
    assert column(run("--pixels"), "brightness") == pytest.approx([130, 12.5], abs=2)
    assert len(opened) == 1


def test_the_pictures_edge_is_no_sharp_edge_and_a_brief_hand_is_found(dataset, run):
    def hide(position, people):
        people.scores[:, LEFT_HAND.start :] *= position == 0
        people.keypoints[:, FACE, 1] -= 30

    grey = np.full((HEIGHT, WIDTH, 3), 200, np.uint8)
    grey[80:] = np.random.default_rng(0).integers(0, 256, (HEIGHT - 80, WIDTH, 1))
    source = make_video(dataset.with_name("grey.mp4"), [grey] * 10, 5)
    store(dataset, "grey", [{0: MIDDLE}] * 10, fps=5, source=source, edit=hide)
    done = run("--pixels")
    assert column(done, "face_sharpness") == [0] and column(done, "hand_sharpness")[0] > 10


def test_a_source_that_has_gone_or_changed_is_an_error_for_its_clips(dataset, run):
    source = film(dataset.with_name("same.mp4"))
    for name in ("same", "gone", "changed"):
        source.with_stem(name).write_bytes(source.read_bytes())
        store_film(dataset, name, source.with_stem(name))
    source.with_stem("gone").unlink()
    make_video(source.with_stem("changed"), [np.full((HEIGHT, WIDTH, 3), 99, np.uint8)] * 40, 5)
    done = run("--pixels", status=1)
    assert [row["video"] for row in done.rows] == ["same"] * 4
    assert f"4 left out: {GONE}\n  gone_0-2" in done.err
    assert f"4 left out: {CHANGED}\n  changed_0-2" in done.err
    assert summary(done)["their video could not be read"] == -16
    assert len(run().rows) == 12


def test_ray_gives_the_same_table(dataset, run, shared_ray):
    source = film(dataset.with_name("film.mp4"))
    for name in "ba":
        store(dataset, name, [{0: MIDDLE, 1: SMALL}] * 40, [10, 20, 30], fps=5, source=source)
    dataset.with_name("who.py").write_text(
        "def smallest(poses):\n    print('hello')\n    return poses.tracks[-1]\n"
    )
    where = "--where=brightness > 50 and start > 1"
    options = where, "--person=who.py:smallest", "--cluster=any"
    done = rayjobs("clips", "dataset", *options, env=shared_ray.env, cwd=dataset.parent)
    assert done.returncode == 0 and "on Ray" in done.stderr, done.stderr
    assert done.stdout == run(where, "--person=1").table.read_text()
    assert len(done.stdout.splitlines()) == 5
