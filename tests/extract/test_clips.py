"""Clips, images and the source's own rate, through the command."""

import json
import re
import shlex
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest

from rayjobs import Corpus, load, read_frames
from rayjobs.errors import UsageError
from tests.support.commands import rayjobs
from tests.support.corpora import QUICK, SIZE, events, make_clip, results, status_of, stray_files
from tests.support.markers import walking_frames
from tests.support.videos import make_video

DOCS = (Path(__file__).parents[2] / "docs/tables.md").read_text()
COMMANDS = dict(re.findall(r"\| ([\w-]+) \| `rayjobs (extract [^`]*)` \|", DOCS))
YOUTUBE_ID = "-aBcDeFgHiJ"
URL = f"https://www.youtube.com/watch?v={YOUTUBE_ID}"
SIGN = {"video_id": "007", "url": URL, "fps": 24, "frame_start": 7, "frame_end": 12}
# Each corpus's table, the file that its downloader writes, and the result's id, frames and text.
CORPORA = {
    "How2Sign": (
        "VIDEO_ID\tVIDEO_NAME\tSENTENCE_ID\tSENTENCE_NAME\tSTART_REALIGNED\tEND_REALIGNED\tSENTENCE\n"
        '-y\t-yt\t-y_0\t-y_0-rgb\t0.25\t0.5\t"Hi\n',
        "-yt.mp4",
        ("-y_0-rgb", 6, '"Hi'),
    ),
    "OpenASL": (
        "vid\tyid\tstart\tend\traw-text\tgloss\n-yt-00:00:00.250\t-yt\t00:00:00.250\t00:00:00.500\tHi\t\n",
        "-yt.mp4",
        ("-yt-00:00:00.250", 6, "Hi"),
    ),
    "Kinetics": (
        "label,youtube_id,time_start,time_end,split\nwaving hand,-yt,417,427,train\n",
        "waving hand/-yt_000417_000427.mp4",
        ("-yt_417-427", 30, "waving hand"),
    ),
    "PHOENIX": (
        "name|video|start|end|speaker|orth|translation\nday-1|day-1/1/*.png|-1|-1|S1|REGEN|es regnet\n",
        "unused.mp4",
        ("day-1", 3, "es regnet"),
    ),
    "mmaction2": ("waving/-yt.mp4 3\n", "waving/-yt.mp4", ("waving__-yt", 30, "3")),
    "WLASL": (json.dumps([{"gloss": "tea", "instances": [SIGN]}]), f"{YOUTUBE_ID}.mp4", ("007", 6, "tea")),
    "MS-ASL": (
        json.dumps(
            [{"url": URL, "start_time": 0.25, "end_time": 0.5, "start": 6, "signer_id": 1, "text": "tea"}]
        ),
        f"{YOUTUBE_ID}.mp4",
        (f"{YOUTUBE_ID}_0.25-0.5", 6, "tea"),
    ),
}


@pytest.mark.parametrize("corpus", COMMANDS)
def test_the_docs_command_for_each_corpus(tmp_path, shared_ray, marker_model, corpus):
    table, file, (video_id, frames, text) = CORPORA[corpus]
    make_clip(tmp_path / "raw_videos" / file, 30)
    (tmp_path / "frames/day-1").mkdir(parents=True)
    for number, frame in enumerate(walking_frames(3, 1, SIZE)):
        cv2.imwrite(str(tmp_path / f"frames/day-1/images{number}.png"), frame[..., ::-1])
    words = shlex.split(COMMANDS[corpus])
    (tmp_path / words[1]).write_text(table)

    rayjobs(
        *words, "--model", marker_model, "--workers", 1, *QUICK, cwd=tmp_path, env=shared_ray.env, check=True
    )

    poses = load(tmp_path / "dataset" / video_id)
    assert (len(poses), len(poses.boxes), poses.meta.text) == (frames, frames, text)


def test_clips_equal_the_whole_and_bad_ones_fail_alone(tmp_path, extract):
    video, out, table = (
        make_video(tmp_path / "a.mp4", walking_frames(125, 2, SIZE), 25),
        tmp_path / "out",
        tmp_path / "m.csv",
    )
    rows = [
        "a,,0,inf,",
        "a,one,1.01,2.5,Hi",
        "a,last,4.5,5.5,",
        "a,,3,2,",
        "a,late,9,10,",
        "a,long,4,7,",
        "a,tiny,.01,.02,",
    ]
    table.write_text("\n".join(["video,clip_id,start,end,text", *rows]))

    done = extract(table, out, "--segment-frames", 16, "--delete-source", status=1)

    whole, one = load(out / "a"), load(out / "one")
    assert np.array_equal(one.keypoints, whole.keypoints[2 * 25 : 2 * 60]) and len(load(out / "last")) == 12
    assert one.frame_index.tolist() == [*range(1, 36)] and np.array_equal(one.times, whole.times[25:60])
    assert (one.meta.source, one.meta.clip.start_s, one.meta.clip.end_s, one.meta.text) == (
        str(video),
        1.01,
        2.5,
        "Hi",
    )
    for cause, line in (
        ("ends before it starts", 5),
        ("past the end", 6),
        ("past the end", 7),
        ("no frame", 8),
    ):
        assert re.search(rf"{cause}.*(\n .*)*manifest line {line}", done.stdout)
    assert video.exists() and "a.mp4 was kept: its clip" in done.stderr
    assert [status_of(out)[key] for key in ("ok", "failed")] == [3, 4]
    rayjobs("verify", out, check=True)
    rayjobs("export", out, "--to", "signverse", "--out", tmp_path / "old", check=True)
    assert load(tmp_path / "old/one").meta == one.meta
    drawn = rayjobs("render", out / "one", check=True).stdout.strip()
    shown = [image.astype(int) for _, image in read_frames(drawn)]
    distances = [
        np.median(abs(shown[0] - image).sum(2)[image.max(2) > 99]) for _, image in read_frames(video)
    ]
    assert len(shown) == 35 and distances[25] < distances[0]

    table.write_text("video,clip_id,start,end\na,one,1,2\n")
    assert "holds seconds 1.01-2.5, not seconds 1-2" in extract(table, out, status=1).stdout
    table.write_text("video,clip_id,start,end\na,one,1.01,2.5\na,late,0,1\na,long,4,5\n")
    done = extract(table, out, "--delete-source")
    assert "2 extracted, 1 already complete" in done.stdout
    assert video.exists() and "a.mp4 was kept: its clips leave out the part from second 1" in done.stderr


def test_a_source_is_deleted_only_once_its_clips_cover_it(tmp_path, extract):
    videos = [make_clip(tmp_path / f"{name}.mp4", 24) for name in ("start", "end", "all")]
    table, out = tmp_path / "clips.csv", tmp_path / "out"
    table.write_text("video,start,end\nstart,0,0.5\nend,0.5,1\nall,0,0.5\nall,0.25,1\n")

    said = extract(table, out, "--delete-source").stderr

    assert [video.exists() for video in videos] == [True, True, False]
    assert "start.mp4 was kept: its clips leave out the part from second 0.5" in said
    assert "end.mp4 was kept: its clips leave out the part from second 0" in said
    assert "4 already complete" in extract(table, out).stdout


def test_new_times_under_an_old_id_are_refused_everywhere(tmp_path, extract):
    video, table, out = make_clip(tmp_path / "a.mp4", 24), tmp_path / "clips.csv", tmp_path / "out"
    table.write_text("video,clip_id,start,end,text\na,one,0,0.5,Old\n")
    extract(table, out)
    rayjobs("export", out, "--to=parquet", check=True)
    table.write_text("video,clip_id,start,end,text\na,one,0.5,1,New\n")
    video.unlink()

    for corpus in (out, tmp_path / "out-parquet"):
        with pytest.raises(UsageError, match=r"holds seconds 0-0.5 of a, and line 2 .* 0.5-1 .* --force"):
            Corpus(corpus, clips=table)
    assert rayjobs("export", out, "--to=parquet", "--clips", table, "--out", tmp_path / "new").returncode == 2
    assert "holds seconds 0-0.5, not seconds 0.5-1" in extract(table, out, status=1).stdout
    assert load(out / "one").meta.text == "Old"


@pytest.mark.parametrize("format", ["native", "signverse", "signverse-per-frame"])
def test_a_new_text_is_taken_without_new_poses(tmp_path, extract, format):
    video, table, out = make_clip(tmp_path / "a.mp4", 6), tmp_path / "clips.csv", tmp_path / "out"
    table.write_text("video,start,end,text\na,0,0.2,Old\n")
    extract(table, out, "--format", format)
    rayjobs("export", out, "--to=parquet", check=True)
    before = load(out / "a_0-0.2")
    table.write_text(f"video,start,end,text\na,0,0.2,Ça va{'!' * 5000}\n")
    video.unlink()

    assert "1 complete result got a new text" in extract(table, out).stdout

    after = load(out / "a_0-0.2")
    assert after.meta.text.startswith("Ça va!") and replace(after.meta, text="Old") == before.meta
    assert np.array_equal(after.keypoints, before.keypoints) and len(events(out, "segment")) == 1
    assert "new text" not in extract(table, out).stdout and rayjobs("verify", out).returncode == 0
    rayjobs("export", out, "--to=parquet", check=True)
    assert Corpus(tmp_path / "out-parquet")[0]["text"] == after.meta.text


def test_the_source_rate_keeps_each_frame_and_its_time(tmp_path, extract):
    times_s = [Fraction(n, 50) + Fraction(n // 10, 2) for n in range(40)]
    frames, out = walking_frames(40, 1, SIZE), tmp_path / "out"
    make_video(tmp_path / "uneven.mp4", frames, 50, times_s=times_s)
    make_video(tmp_path / "even.mp4", frames, 30)
    cv2.imwrite(str(tmp_path / "photo.png"), frames[0][..., ::-1])
    (tmp_path / "m.csv").write_text(
        "video,start,end\nuneven,0,inf\neven,0,inf\nphoto.png,0,inf\nuneven,0.5,1.5\n"
    )

    extract(tmp_path / "m.csv", out, "--fps", "source", "--segment-frames", 9)

    uneven, even, clip = (load(out / name) for name in ("uneven", "even", "uneven_0.5-1.5"))
    assert np.allclose(uneven.times, np.array(times_s, float)) and np.allclose(even.times, np.arange(40) / 30)
    assert np.abs(uneven.keypoints - even.keypoints).max() < 1 and even.meta.fps == 30
    assert np.array_equal(clip.keypoints, uneven.keypoints[10:25]) and clip.times[0] == 0.7
    assert load(out / "photo").times.tolist() == [0] and len(events(out, "segment")) > 10
    assert stray_files(out) == [] and rayjobs("verify", out).returncode == 0
    assert "the dataset has source, this run 24" in extract(tmp_path / "m.csv", out, status=2).stderr
    rayjobs("export", out, "--to", "native", "--out", tmp_path / "copy", check=True)
    assert results(tmp_path / "copy") == results(out)
    assert "4 already complete" in extract(tmp_path / "m.csv", tmp_path / "copy", "--fps", "source").stdout
    drawn = rayjobs("render", out / "uneven_0.5-1.5", check=True).stdout.strip()
    assert len(list(read_frames(drawn, "source"))) == 15
