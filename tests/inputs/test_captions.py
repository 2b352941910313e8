"""Caption files as people and programs really save them."""

import pytest

from rayjobs import Corpus
from tests.support.poses import store
from tests.support.scenes import signer

CLEAN = """1
00:00:00,500 --> 00:00:01,000
Is a<b and c>d,
or not?

2
00:00:01,500 --> 00:00:02,000
<i>1984</i>

3
00:00:02,000 --> 00:00:02,750
It ends at
12
"""
RIGHT = [(0.5, 1, "Is a<b and c>d, or not?"), (1.5, 2, "1984"), (2, 2.75, "It ends at 12")]
AS_VTT = "WEBVTT\n\n" + CLEAN.replace(",5", ".5").replace(",0", ".0").replace(",7", ".7")
SAVED = {
    "clean.srt": CLEAN,
    "cr-cr-lf.srt": CLEAN.replace("\n", "\r\r\n"),
    "double-spaced.srt": CLEAN.replace("\n", "\n\n"),
    "blank-inside.srt": CLEAN.replace("d,\n", "d,\n\n"),
    "none-between.srt": CLEAN.replace("\n\n", "\n"),
    "short-arrow.srt": CLEAN.replace("-->", "->"),
    "points.srt": AS_VTT.removeprefix("WEBVTT\n\n"),
    "subrip-named.vtt": CLEAN,
    "clean.vtt": AS_VTT,
    "cr-cr-lf.vtt": AS_VTT.replace("\n", "\r\r\n"),
    "hundredths.vtt": AS_VTT.replace("0 -->", " -->").replace(".750", ".75"),
    "notes.vtt": AS_VTT.replace("\n2\n", "\nNOTE check\nthis\n\nNOTE\nand this\n").replace(
        "\n3\n", "\nlast\n"
    ),
}


@pytest.fixture
def read_captions(tmp_path):
    store(tmp_path / "dataset", "talk", signer(72))

    def corpus_of(text, suffix=".srt"):
        (tmp_path / f"talk{suffix}").write_bytes(text.encode())
        return Corpus(tmp_path / "dataset", captions=tmp_path)

    return corpus_of


def cues(corpus):
    return [(sample["start"], sample["end"], sample["text"]) for sample in corpus]


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_cues(read_captions, name):
    corpus = read_captions(SAVED[name], name[-4:])
    assert (cues(corpus), corpus.skipped) == (RIGHT, {})


def test_rolling_captions_give_each_line_once(read_captions):
    shown = [
        ("00,500", "00,990", " \nno"),
        ("00,990", "01,000", "no\n "),
        ("01,000", "01,990", "no\nno"),
        ("01,990", "02,000", "no\n "),
        ("02,000", "02,500", "no\nwell, yes"),
    ]
    blocks = (
        f"{n}\n00:00:{start} --> 00:00:{end}\n{text}\n" for n, (start, end, text) in enumerate(shown, 1)
    )
    assert cues(read_captions("\n".join(blocks))) == [
        (0.5, 0.99, "no"),
        (1, 1.99, "no"),
        (2, 2.5, "well, yes"),
    ]


def test_a_line_that_is_said_twice_is_not_taken_for_rolling(read_captions):
    text = "1\n00:00:00,500 --> 00:00:01,000\nno\n\n2\n00:00:01,000 --> 00:00:02,000\nno\nnever\n"
    assert cues(read_captions(text)) == [(0.5, 1, "no"), (1, 2, "no never")]


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ("00:00:O1,500 --> 00:00:02,000", "can't be read"),
        ("00:00:01,500 --> 00:00:01,000", "does not end after"),
    ],
)
def test_a_cue_that_cannot_be_read_is_listed_and_joins_no_other(read_captions, times, cause):
    with pytest.warns(UserWarning, match="1 left out"):
        corpus = read_captions(CLEAN.replace("00:00:01,500 --> 00:00:02,000", times))
    ((where, why),) = corpus.skipped.items()
    assert cues(corpus) == RIGHT[::2] and "talk.srt" in where and cause in why


@pytest.mark.parametrize("text", ["<html>Too many requests</html>", "WEBVTT\n", ""])
def test_a_file_without_cues_is_listed(read_captions, text):
    with pytest.warns(UserWarning, match="1 left out"):
        assert "has no cue" in str(read_captions(text).skipped)
