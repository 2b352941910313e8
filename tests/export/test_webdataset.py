"""Samples with pixels: every member has the same frames, and the poses lie on them."""

import io
import json
import os
import re
import signal
import tarfile
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import PIL.Image
import pytest

from rayjobs import draw
from rayjobs.dataset.layout import EXPORT_LOG
from rayjobs.export.pixels import sources
from rayjobs.video import reader
from tests.support.commands import require, run_in_process, start_rayjobs, wait_until
from tests.support.marked_videos import MARKED_POINTS, frame_of, marker_near, store_marked, walker
from tests.support.poses import contents
from tests.support.videos import damage_frame, make_numbered_video, overwrite_bytes

DOCS = Path(__file__).parents[2] / "docs" / "webdataset.md"
SIZES = {"person": (96, 128), "face": (48, 48), "left_hand": (48, 32), "right_hand": (32, 32)}
ALL_CROPS = [f"--crop={name}={width}x{height}" for name, (width, height) in SIZES.items()]
UNEVEN_TIMES = np.cumsum(np.random.default_rng(0).choice([0.02, 0.04, 0.07], 48)).round(3)


@pytest.fixture
def dataset(tmp_path):
    return tmp_path / "dataset"


def table(dataset, *clips):
    path = dataset.with_name("clips.csv")
    path.write_text("video,clip_id,start,end\n" + "".join(f"{','.join(map(str, clip))}\n" for clip in clips))
    return f"--clips={path}"


def export(dataset, *options, to="webdataset", out="out", status=0):
    out = dataset.with_name(out)
    assert run_in_process(["export", dataset, f"--to={to}", "--out", out, "--local", *options]) == status
    return out


def members(out):
    found = {}
    for path in sorted(out.glob("data/*.tar")):
        with tarfile.open(path) as shard:
            found |= {member.name: shard.extractfile(member).read() for member in shard}
    return found


def decoded(data):
    with av.open(io.BytesIO(data)) as container:
        frames = list(container.decode(video=0))
        assert container.streams.video[0].sample_aspect_ratio in (None, 1)
    return [frame.to_ndarray(format="rgb24") for frame in frames], [frame.time for frame in frames]


@pytest.mark.parametrize(
    ("how", "frames"),
    [
        ({}, range(12, 36)),
        ({"fps": 12}, range(12, 36, 2)),
        ({"fps": 24, "stride": 3}, range(12, 36, 3)),
        ({"rotation": 90}, range(12, 36)),
        ({"rotation": 180}, range(12, 36)),
        ({"pixel_ratio": Fraction(4, 3)}, range(12, 36)),
        ({"times_s": list(UNEVEN_TIMES - UNEVEN_TIMES[0])}, None),
    ],
    ids=["plain", "resampled", "stride", "turned", "upside down", "anamorphic", "variable rate"],
)
def test_every_member_has_the_clips_frames_and_the_poses_lie_on_them(dataset, how, frames):
    source = store_marked(dataset, "a", **how)
    found = members(export(dataset, table(dataset, ("a", "x", 0.5, 1.5)), *ALL_CROPS, "--style=dwpose"))
    about, pose = json.loads(found["x.json"]), np.load(io.BytesIO(found["x.pose.npy"]))
    frames = frames or [n for n, time_s in enumerate(how["times_s"]) if 0.5 <= time_s < 1.5]
    if "fps" in how:  # whichever the reader selects
        frames = [frame_of(image) for _, image in reader.read_frames(source, how["fps"])]
        frames = frames[how["fps"] // 2 : 3 * how["fps"] // 2 : how.get("stride", 1)]
    in_source = np.array([walker(frame).keypoints[0] for frame in frames])
    assert len(pose) == about["frames"] == len(frames)

    for name, size in SIZES.items():
        images, times = decoded(found[f"x.{name}.mp4"])
        boxes = np.array(about["crops"][name]["boxes"])
        assert [frame_of(image) for image in images] == list(frames) and images[0].shape[1::-1] == size
        np.testing.assert_allclose(times, np.subtract(about["times"], about["times"][0]), atol=1e-3)
        np.testing.assert_allclose(
            boxes[:, 2] * about["pixel_ratio"] / boxes[:, 3], size[0] / size[1], rtol=1e-3
        )
        places = (in_source[:, MARKED_POINTS[name]] - boxes[:, :2]) * size / boxes[:, 2:]
        if name == "person":
            np.testing.assert_allclose(pose[:, 0, :2], places, atol=0.01)
        for image, place, box in zip(images, places, boxes, strict=True):
            assert np.abs(marker_near(image, place, 10 * size[0] / box[2]) - place).max() < 1

    for image, own in zip(decoded(found["x.conditioning.mp4"])[0], pose, strict=True):
        expected = draw(own, SIZES["person"]).mean(axis=2)
        assert np.corrcoef(image.mean(axis=2).ravel(), expected.ravel())[0, 1] > 0.95


def test_the_reference_is_the_sharp_frame_and_without_a_person_crop_all_is_in_the_whole_picture(dataset):
    store_marked(dataset, "a", 12, sharp=[7])
    found = members(export(dataset))
    reference = np.asarray(PIL.Image.open(io.BytesIO(found["a.reference.jpg"])))
    assert sorted(found) == ["a.json", "a.pose.npy", "a.reference.jpg"]
    assert (frame_of(reference), json.loads(found["a.json"])["reference_frame"]) == (7, 7)
    np.testing.assert_allclose(
        np.load(io.BytesIO(found["a.pose.npy"]))[3, :, :2], walker(3).keypoints[0], atol=1e-3
    )


def test_no_frame_is_decoded_twice_and_a_long_gap_is_skipped(dataset, monkeypatch):
    store_marked(dataset, "a", keyframe_every=12)
    select, asked = reader.Video.select, []

    def watched(video, start, stop, *others):
        asked.append((start, stop))
        return select(video, start, stop, *others)

    monkeypatch.setattr(reader.Video, "select", watched)
    clips = [
        ("a", "late", 1.75, 2),
        ("a", "first", 0, 0.25),
        ("a", "overlaps", 0.125, 0.3),
        ("a", "near", 0.375, 0.5),
    ]
    found = members(export(dataset, table(dataset, *clips), *ALL_CROPS[:2]))
    assert asked == [(1, 13), (43, 49)]
    shown = {name: [*map(frame_of, decoded(found[f"{name}.face.mp4"])[0])] for _, name, _, _ in clips}
    assert shown == {
        "late": [*range(42, 48)],
        "first": [*range(6)],
        "overlaps": [*range(3, 8)],
        "near": [9, 10, 11],
    }


def test_a_source_that_is_gone_changed_or_damaged_fails_only_its_samples(dataset, capsys, monkeypatch):
    paths = {name: store_marked(dataset, name, 24) for name in ("gone", "changed", "good", "moved")}
    paths["gone"].unlink()
    make_numbered_video(paths["changed"], 24, width=320, height=240)
    elsewhere = dataset.with_name("elsewhere")
    elsewhere.mkdir()
    paths["moved"].rename(elsewhere / "moved.mp4")
    out = export(dataset, ALL_CROPS[1], f"--source={elsewhere}", status=1)
    said = capsys.readouterr().err
    assert "gone.mp4: the source is no longer where" in said and "changed.mp4: the source has changed" in said
    assert {name.partition(".")[0] for name in members(out)} == {"good", "moved"}

    damage_frame(paths["good"], 18)
    monkeypatch.setattr(sources, "origin_of", lambda _: None)  # as for a result that recorded no digest
    clips = table(dataset, ("good", "before", 0, 0.25), ("good", "across", 0.125, 1))
    found = members(export(dataset, clips, ALL_CROPS[1], out="cut", status=1))
    assert "across: not exported" in capsys.readouterr().err
    assert {name.partition(".")[0] for name in found} == {"before"}


def test_the_sound_is_the_clips_and_a_silent_video_gets_silence(dataset):
    store_marked(dataset, "silent", 24)
    store_marked(dataset, "loud", 24, tone=(0.5, 0.75))
    found = members(
        export(dataset, table(dataset, ("loud", "a", 0.25, 1), ("silent", "b", 0.25, 1)), "--audio")
    )
    heard = {}
    for key in "ab":
        with av.open(io.BytesIO(found[f"{key}.audio.flac"])) as container:
            samples = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])[0]
        assert len(samples) == 36_000
        heard[key] = np.flatnonzero(np.abs(samples / np.iinfo(samples.dtype).max) > 0.2) / 48_000
    np.testing.assert_allclose(heard["a"][[0, -1]], (0.25, 0.5), atol=0.002)
    assert (len(heard["b"]), [json.loads(found[f"{key}.json"])["has_audio"] for key in "ab"]) == (
        0,
        [True, False],
    )


def test_damaged_sound_fails_its_clip_but_a_cut_first_packet_does_not(dataset, capsys, monkeypatch):
    path = store_marked(dataset, "a", tone=(0, 2, "ac3"))
    with av.open(path) as container:
        packets = [packet for packet in container.demux(audio=0) if packet.size]
    for packet in packets[0], packets[len(packets) // 2]:
        overwrite_bytes(path, packet.pos, packet.size)
    monkeypatch.setattr(sources, "origin_of", lambda _: None)
    clips = table(dataset, ("a", "before", 0, 0.5), ("a", "across", 0.75, 1.25), ("a", "after", 1.5, 2))
    found = members(export(dataset, clips, "--audio", status=1))
    assert "its sound is damaged just before 1.0 s" in capsys.readouterr().err
    assert {name.partition(".")[0] for name in found} == {"before", "after"}


def test_a_folder_has_the_same_files_and_a_rerun_keeps_the_users(dataset, capsys):
    store_marked(dataset, "lesson 1.2", 12)
    expected = members(export(dataset, ALL_CROPS[1]))
    out = export(dataset, ALL_CROPS[1], to="folder", out="files")
    (shard,) = out.glob("data/*")
    assert contents(shard) == expected and "lesson 1%2E2.face.mp4" in expected

    (shard / "notes.txt").touch()
    export(dataset, ALL_CROPS[1], to="folder", out="files")
    assert "0 samples exported, 1 already there" in capsys.readouterr().err
    export(dataset, "--crop=face=32x32", to="folder", out="files")
    assert list(contents(shard)) == ["notes.txt"] and len(list(out.glob("data/*/*.mp4"))) == 1
    export(dataset, ALL_CROPS[1], to="folder", out="files")
    assert contents(out / "data") == {
        f"{shard.name}/{name}": data for name, data in {**expected, "notes.txt": b""}.items()
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--crop=head=64x64"], "give each of person, face"),
        (["--crop=face=64x64", "--crop=face=32x32"], "once at most"),
        (["--crop=face"], "must be a width and a height"),
        (["--normalize=shoulders"], "takes no --normalize"),
        (["--to=parquet", "--audio"], "are for --to webdataset"),
    ],
)
def test_options_that_make_no_sense_are_refused(dataset, capsys, options, message):
    store_marked(dataset, "a", 2)
    assert not export(dataset, *options, status=2).exists() and message in capsys.readouterr().err


@pytest.mark.slow
def test_an_export_that_is_killed_and_resumed_equals_a_calm_one(dataset):
    for name in "abcd":
        store_marked(dataset, name, 12)
    options = *ALL_CROPS[:2], "--shard-size=0.001", "--split=val"
    calm, out = export(dataset, *options, out="calm"), dataset.with_name("out")
    # Its third result never opens, so the export is still at work when it is killed.
    gate = dataset.with_name("gate")
    gate.mkdir()
    (gate / "sitecustomize.py").write_text(
        "import sys, threading\n"
        "sys.addaudithook(lambda event, given: event == 'open' and str(given[0]).endswith('/c/npz/poses.npz')"
        " and threading.Event().wait())"
    )
    running = start_rayjobs(
        "export",
        dataset,
        "--to=webdataset",
        "--out",
        out,
        "--local",
        *options,
        env={"PYTHONPATH": f"{gate}:{os.environ.get('PYTHONPATH', '')}"},
    )
    log = out / EXPORT_LOG
    wait_until(lambda: log.exists() and log.read_text().count("val-0000") == 2, "two shards")
    running.send_signal(signal.SIGKILL)
    running.wait()
    first = {path.name: path.stat().st_mtime_ns for path in out.glob(".*/val-*.tar")}

    export(dataset, *options)
    assert contents(out / "data") == contents(calm / "data") and len(contents(out / "data")) == 4
    assert len(first) == 2 and all((out / "data" / name).stat().st_mtime_ns == first[name] for name in first)


@pytest.mark.slow
def test_webdataset_and_datasets_feed_a_dataloader(dataset, tmp_path, monkeypatch):
    require(
        all(map(find_spec, ("torch", "webdataset", "datasets"))), "the training libraries are not installed"
    )
    import datasets
    import webdataset
    from torch.utils.data import DataLoader

    for name in ("a.1", "b", "c"):
        store_marked(dataset, name, 6)
    out = export(dataset, *ALL_CROPS[:2], "--shard-size=0.001", out="shards")
    monkeypatch.chdir(tmp_path)
    example = {}
    exec(re.search(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)[1], example)
    np.testing.assert_allclose(example["in_source"][5], walker(5).keypoints[0], atol=0.01)

    shards = webdataset.WebDataset([*map(str, out.glob("data/train-*.tar"))], shardshuffle=False).decode(
        "rgb8"
    )
    loaded = datasets.load_dataset(
        str(out), split="train", streaming=True, cache_dir=tmp_path / "cache"
    ).decode(False)
    for samples in (shards, loaded.with_format("numpy")):
        found = list(DataLoader(samples, batch_size=None, num_workers=2, collate_fn=dict))
        assert sorted(sample["json"]["id"] for sample in found) == ["a.1", "b", "c"]
        for sample in found:
            video = sample["person.mp4"]
            assert np.shape(sample["pose.npy"]) == (6, 133, 3)
            assert [*map(frame_of, decoded(video if isinstance(video, bytes) else video["bytes"])[0])] == [
                *range(6)
            ]
