import pickle
import subprocess
import sys

import numpy as np
import pytest

import rayjobs
from rayjobs import Corpus
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.dataset.layout import Format
from rayjobs.errors import RayjobsError, UsageError
from rayjobs.people import People
from tests.support.poses import HEIGHT, WIDTH, people_at, rewrite, store, store_old
from tests.support.scenes import interpreter, last_person, signer, signing, title_card

TALK = signer(72)


@pytest.fixture
def dataset(tmp_path):
    store(tmp_path / "dataset", "short", signer(5))
    return store(tmp_path / "dataset", "talk", TALK).parent


def test_samples_by_index_and_by_id(dataset):
    corpus = pickle.loads(pickle.dumps(Corpus(str(dataset))))
    assert (len(corpus), corpus.ids, "talk" in corpus) == (2, ["short", "talk"], True)
    assert [corpus[key]["id"] for key in (0, -1, np.int64(1), "short")] == ["short", "talk", "talk", "short"]
    sample = corpus["talk"]
    np.testing.assert_array_equal(sample.pop("pose"), last_person(TALK), strict=True)
    np.testing.assert_allclose(sample.pop("times"), np.arange(72) / 24)
    about = {"fps": 24, "text": "", "video": "talk", "start": 0, "end": 3, "width": WIDTH, "height": HEIGHT}
    assert sample == {"id": "talk", "pixel_ratio": 1, "cuts": [], **about}
    with pytest.raises(IndexError):
        corpus[2]
    with pytest.raises(KeyError):
        corpus["other"]


def test_batches_are_padded_and_masked(dataset):
    batch = rayjobs.collate(list(Corpus(dataset, parts=("right_hand", "body"))))
    assert (batch["id"], batch["mask"].sum(axis=1).tolist()) == (["short", "talk"], [5, 72])
    np.testing.assert_array_equal(batch["pose"][1], last_person(TALK)[:, np.r_[112:133, :17]], strict=True)
    assert not batch["pose"][~batch["mask"]].any()


@pytest.mark.parametrize("per_frame", [False, True])
def test_an_old_corpus_gives_the_same_hands(tmp_path, per_frame):
    store_old(tmp_path, "talk", TALK[:12], per_frame=per_frame)
    (tmp_path / "clips.csv").write_text("video,start,end\ntalk,0.125,0.25\n")
    (sample,) = Corpus(tmp_path, clips=tmp_path / "clips.csv", parts="left_hand,right_hand")
    np.testing.assert_allclose(sample["pose"], last_person(TALK[3:6])[:, 91:], atol=1e-3)


def test_reading_imports_nothing_heavy(dataset):
    script = f"import sys, rayjobs; rayjobs.collate([*rayjobs.Corpus({str(dataset)!r})]); print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert modules & {"numpy", "torch", "ray", "onnxruntime", "cupy", "cv2", "av", "typer"} == {"numpy"}


def test_a_table_cuts_whole_videos(dataset, tmp_path):
    table = tmp_path / "sentences.tsv"
    rows = ['talk\tb\t1,5\t00:02.000\t"Well, no', "talk.mp4\ta\t0\t0.51\tYes", "talk\tlate\t5\t6\t"]
    rows += ["talk\tback\t2\t1\t", "gone\tlost\t0\t1\t"]
    table.write_text("\n".join(["FILM\tNAME\tFROM\tTO\tSAYS", *rows]), "utf-16")
    with pytest.warns(UserWarning, match="3 left out"):
        corpus = Corpus(dataset, clips=table, columns="video=FILM,clip=NAME,start=FROM,end=TO,text=SAYS")
    assert [(one["id"], one["text"], one["start"]) for one in corpus] == [
        ("b", '"Well, no', 1.5),
        ("a", "Yes", 0),
    ]
    np.testing.assert_array_equal(corpus["b"]["pose"], last_person(TALK[36:48]))
    np.testing.assert_array_equal(corpus["a"]["pose"], last_person(TALK[:13]))
    assert sorted(corpus.skipped) == [
        f"{id} (manifest line {n})" for id, n in (("back", 5), ("late", 4), ("lost", 6))
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts a process's reads")
def test_a_short_clip_reads_little_of_a_long_result(tmp_path):
    def bytes_read():
        with open("/proc/self/io") as counts:  # noqa: PTH123
            return int(counts.readline().split()[1])

    path = store(tmp_path, "long", TALK * 60, length=500) / "npz" / "poses.npz"
    (tmp_path / "clips.csv").write_text("video,start,end\nlong,171,172\n")
    Corpus(tmp_path, clips=tmp_path / "clips.csv")[0]  # Imports read too.
    before = bytes_read()
    np.testing.assert_array_equal(
        Corpus(tmp_path, clips=tmp_path / "clips.csv")[0]["pose"], last_person(TALK[:24])
    )
    assert bytes_read() - before < path.stat().st_size / 10


VTT = """WEBVTT
Kind: captions

NOTE by hand

intro
00:00.500 --> 00:01.000 align:start
<v Ann>Fish &amp; <i>chips</i>
to go

00:00:02.000 --> 00:00:02.250
1 < 2
"""
SRT = "1\n00:00:00,500 --> 00:00:01,000\n{\\an8}Fish & <i>chips</i>\nto go\n \n"
SRT += "2\n00:00:02,000 --> 00:00:02,250\n1 < 2"
ROLLING = """WEBVTT

00:00:00.500 --> 00:00:01.000 align:start position:0%
\x20
Fish<00:00:00.600><c> &amp; chips to go</c>

00:00:01.000 --> 00:00:01.010 align:start position:0%
Fish &amp; chips to go
\x20

00:00:02.000 --> 00:00:02.250 align:start position:0%
Fish &amp; chips to go
1<00:00:02.100><c> &lt; 2</c>
"""


@pytest.mark.parametrize(
    ("name", "text"), [("talk.en.vtt", VTT), ("talk.SRT", SRT), ("A title [talk].en.vtt", ROLLING)]
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_captions_cut_whole_videos(dataset, tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    first, second = Corpus(dataset, captions=tmp_path)
    assert (first["text"], second["text"], second["video"]) == ("Fish & chips to go", "1 < 2", "talk")
    np.testing.assert_array_equal(first["pose"], last_person(TALK[12:24]))
    np.testing.assert_array_equal(second["pose"], last_person(TALK[48:54]))


def test_two_languages_need_a_pattern(dataset, tmp_path):
    (tmp_path / "talk.en.vtt").write_text(VTT)
    (tmp_path / "talk.de.vtt").write_text(VTT.replace("Fish", "Fisch"))
    with pytest.raises(UsageError, match=r"both captions of 'talk'.*\*\.en\.vtt"):
        Corpus(dataset, captions=tmp_path)
    assert Corpus(dataset, captions=tmp_path / "*.de.vtt")[0]["text"].startswith("Fisch")


@pytest.mark.parametrize("person", [None, "largest", "signer"])
def test_a_title_card_does_not_split_the_signer(tmp_path, person):
    folder = store(tmp_path, "clip", title_card())
    assert np.count_nonzero(rayjobs.load(folder).track()[:, 0, 2]) == 29
    np.testing.assert_array_equal(Corpus(tmp_path, person=person)[0]["pose"], last_person(title_card()))


@pytest.mark.parametrize("format", [Format.NATIVE, Format.SIGNVERSE])
def test_the_interpreter_wins_over_a_large_speaker(tmp_path, format):
    store(tmp_path, "clip", interpreter(), format)

    def hands(person):
        return Corpus(tmp_path, person=person, parts="left_hand")[0]["pose"]

    expected = last_person(interpreter(), least=2)[:, 91:112]
    np.testing.assert_allclose(hands("signer"), expected, atol=1e-3)
    np.testing.assert_allclose(hands(lambda poses: poses.tracks[-1]), expected, atol=1e-3)
    assert (hands("largest")[:, 0, 0] < 200).all()
    assert [np.count_nonzero(hands(track)[:, 0, 2]) for track in (0, 1, 2)] == [60, 20, 16]
    for person in (9, lambda poses: 9):
        with pytest.raises(RayjobsError, match="clip: it has no track 9; its largest tracks are: 0, 1"):
            hands(person)


def test_someone_else_in_another_place_is_not_joined(tmp_path):
    frames = [signing(k, (60, 120, 100)) for k in range(30)] + [people_at((260, 120, 90))] * 30
    store(tmp_path, "clip", frames)
    assert np.flatnonzero(Corpus(tmp_path)[0]["pose"][:, 0, 2]).tolist() == list(range(30))


def test_short_gaps_are_filled_without_confidence(tmp_path):
    walk = [people_at((100 + 4 * k, 120, 200)) for k in range(14)]
    gaps = {0, 3, 4, 7, 8, 9, 13}
    store(tmp_path, "clip", [People.nobody() if k in gaps else one for k, one in enumerate(walk)])
    expected = last_person(walk)
    expected[[3, 4], :, 2] = expected[[0, 7, 8, 9, 13]] = 0
    for smooth in (0, 5):  # A steady walk is smooth already, up to its very ends.
        np.testing.assert_allclose(
            Corpus(tmp_path, fill_gaps=2, smooth=smooth)[0]["pose"], expected, atol=1e-3
        )


def test_smoothing_averages_places_and_leaves_scores(tmp_path):
    frames = [people_at((100 + 10 * (k == 4), 120, 200)) for k in range(9)]
    store(tmp_path, "clip", frames)
    pose = Corpus(tmp_path, smooth=5)[0]["pose"]
    np.testing.assert_allclose(pose[:, 0, 0], [100, 100, 102, 102, 102, 102, 102, 100, 100], atol=1e-3)
    np.testing.assert_array_equal(pose[..., 2], last_person(frames)[..., 2])


def test_normalising_removes_place_and_size_and_gives_no_nan(tmp_path):
    hidden, dot = people_at((160, 120, 200)), people_at((160, 120, 200))
    hidden.scores[:, 5:7], dot.keypoints[:] = 0.1, 7
    scenes = {
        "near": people_at((160, 120, 200)),
        "far": people_at((50, 60, 70)),
        "hidden": hidden,
        "dot": dot,
    }
    for name, people in (scenes | {"empty": People.nobody()}).items():
        store(tmp_path, name, [people] * 3)
    poses = {one["id"]: one["pose"] for one in Corpus(tmp_path, fill_gaps=3, smooth=5, normalize="shoulders")}
    np.testing.assert_allclose(poses["near"][0, 5:7, :2], [[0.5, 0], [-0.5, 0]], atol=1e-5)
    np.testing.assert_allclose(poses["near"], poses["far"], atol=1e-4)
    assert [np.abs(pose).max() < 10 for pose in poses.values()] == [True] * 5
    assert not poses["empty"].any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"person": "tallest"}, "must be largest, signer"),
        ({"person": "nowhere.py:choose"}, "no function at nowhere.py"),
        ({"parts": ["left hand"]}, "left_hand"),
        ({"parts": []}, "no part"),
        ({"smooth": 4}, "must be odd"),
        ({"fill_gaps": -1}, "fill_gaps"),
        ({"normalize": "hips"}, "'shoulders'"),
        ({"columns": "video=A"}, "none was given"),
        ({"clips": "a.csv", "captions": "b"}, "not both"),
        ({"clips": "absent.csv"}, "absent.csv"),
        ({"captions": "absent"}, "absent: no .vtt"),
    ],
)
def test_mistakes_are_explained(dataset, options, cause):
    with pytest.raises(UsageError, match=cause):
        Corpus(dataset, **options)


def test_a_bad_result_is_named(dataset):
    rewrite(dataset / "short", keypoints=lambda points: points * np.nan)
    with pytest.raises(RayjobsError, match=r"short.*not finite"):
        Corpus(dataset)["short"]


@pytest.mark.parametrize(("score", "y", "expected"), [(0.25, 130, 130), (0.25, 170, 100), (0.1, 130, 100)])
def test_a_point_that_was_nearly_seen_keeps_its_place_unless_it_strays(score, y, expected):
    xy = np.array([[[100, 100]], [[120, y]], [[140, 100]]], np.float32)
    pose = Cleaning(fill_gaps=1).apply(xy, np.array([[0.9], [score], [0.9]], np.float32))
    assert pose[1, 0].tolist() == [120, expected, 0]
