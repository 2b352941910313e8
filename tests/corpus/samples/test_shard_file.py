"""A shard's frames are read in part, and are either right or refused."""

import os
import pickle

import numpy as np
import pytest
from pyarrow import parquet

from rayjobs import Corpus
from rayjobs.corpus.samples import shard_format
from rayjobs.corpus.samples.cleaning import Cleaning
from rayjobs.corpus.samples.sources import Preparation
from rayjobs.corpus.stats import COLUMNS
from rayjobs.errors import RayjobsError

FPS = 10
LENGTHS = (200, 1, 64, 130)
CLIPS = [(0, 0, 1), (0, 63, 65), (0, 64, 128), (0, 100, 200), (1, 0, 1), (2, 0, 64), (3, 129, 130)]
"""A row, and the frames at which to start and stop."""


def sample(number, length):
    pose = np.random.default_rng(number).random((length, 6, 3), np.float32)
    return {
        "id": f"v{number}",
        "pose": pose,
        "times": np.arange(length) / FPS,
        "cuts": [cut for cut in (2, 64, 150) if cut < length],
        "text": f"Text {number}",
        "video": f"v{number}",
        "start": 0.0,
        "end": length / FPS,
        "fps": float(FPS),
        "width": 640 + number,
        "height": 480 + number,
        "pixel_ratio": 1.25,
    }


def write(path, lengths=LENGTHS):
    samples = [sample(number, length) for number, length in enumerate(lengths)]
    figures = {name: kind(1) for name, kind in COLUMNS.items()}
    rows = [figures | one | {"frames": len(one["times"])} for one in samples]
    shard_format.write_shard(path, rows, Preparation(parts=("feet",)))
    return samples


def clips_of(shard):
    table = shard.with_suffix(".csv")
    rows = [f"v{row},{start / FPS},{stop / FPS}" for row, start, stop in CLIPS]
    table.write_text("\n".join(["video,start,end", *rows]))
    return Corpus(shard, clips=table)


def assert_reads(shard, samples):
    np.testing.assert_equal(list(pickle.loads(pickle.dumps(Corpus(shard)))), samples)
    for clip, (row, start, stop) in zip(clips_of(shard), CLIPS, strict=True):
        whole = samples[row]
        np.testing.assert_array_equal(clip["pose"], whole["pose"][start:stop], strict=True)
        np.testing.assert_array_equal(clip["times"], whole["times"][start:stop], strict=True)
        assert clip["cuts"] == [cut - start for cut in whole["cuts"] if start < cut < stop]
        assert clip["pose"].flags.writeable


@pytest.fixture
def shard(tmp_path):
    return tmp_path / "shard.parquet"


def test_no_frame_is_decoded_in_any_row_group(shard, monkeypatch):
    monkeypatch.setattr(shard_format, "_GROUP_BYTES", 15_000)
    samples = write(shard)
    assert parquet.read_metadata(shard).num_row_groups == 2
    decoded = set()
    decode = parquet.ParquetFile.read_row_groups

    def noting(reader, groups, columns, **options):
        decoded.update(columns)
        return decode(reader, groups, columns, **options)

    monkeypatch.setattr(parquet.ParquetFile, "read_row_groups", noting)
    assert_reads(shard, samples)
    assert "id" in decoded and not decoded & {"pose", "times"}


def test_a_clip_needs_only_its_own_blocks(shard):
    pose = write(shard)[0]["pose"]
    data = shard.read_bytes()
    for frame in (63, 128):
        data = data.replace(pose[frame].tobytes(), bytes(pose[frame].nbytes))
    shard.write_bytes(data)

    clips = clips_of(shard)
    np.testing.assert_array_equal(clips[2]["pose"], pose[64:128])
    for damaged in (1, 3):
        with pytest.raises(RayjobsError, match=shard.name):
            clips[damaged]


def test_a_row_that_is_too_long_for_one_page_is_decoded(shard, monkeypatch):
    monkeypatch.setitem(shard_format._OPTIONS, "data_page_size", 1000)
    assert_reads(shard, write(shard))


@pytest.mark.parametrize("read", [parquet.read_table, lambda path: parquet.ParquetFile(path).read()])
def test_a_shard_that_pyarrow_wrote_anew_is_read_as_it_now_is(shard, tmp_path, read):
    samples = write(shard)
    edited = tmp_path / "edited.parquet"
    parquet.write_table(read(shard).take([3, 1]), edited, compression="zstd")
    np.testing.assert_equal(list(Corpus(edited)), [samples[3], samples[1]])


def test_a_shard_that_is_cut_short_while_open_is_refused(shard):
    write(shard)
    corpus = Corpus(shard)
    corpus[3]  # Freed memory now holds the right numbers.
    os.truncate(shard, shard.stat().st_size // 2)
    with pytest.raises(RayjobsError, match=shard.name):
        corpus[3]


def test_damage_to_a_pages_header_is_refused_or_harmless(shard, tmp_path):
    samples = write(shard)
    data = shard.read_bytes()
    fps = parquet.read_metadata(shard).row_group(0).column(shard_format.SCHEMA.get_field_index("fps"))
    causes = []
    for at in range(fps.data_page_offset, fps.data_page_offset + 24):
        damaged = tmp_path / f"{at}.parquet"
        # As the page's encoding, this is another valid one for floats.
        damaged.write_bytes(data[:at] + b"\x12" + data[at + 1 :])
        try:
            np.testing.assert_equal(list(Corpus(damaged)), samples)
        except RayjobsError as error:
            causes.append(str(error))
    assert any("its column 'fps' is damaged" in cause for cause in causes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"\x15\x02\x25\x02\x18\x05width", b"\x15\x08\x25\x02\x18\x05width"),  # from int32 to float
        (b"\x18\x04cuts", b"\x18\x04cutt"),
        (b'"smooth": 0', b'"smooth": 1'),
        (b'"offsets":[', b'"offsetz":['),
    ],
)
def test_a_damaged_footer_is_refused(shard, old, new):
    write(shard)
    shard.write_bytes(shard.read_bytes().replace(old, new, 1))
    with pytest.raises(RayjobsError, match=shard.name):
        list(Corpus(shard))


@pytest.mark.parametrize(
    "cleaning", [Cleaning(), Cleaning(normalize="shoulders"), Cleaning(2, 3, "shoulders")]
)
@pytest.mark.parametrize("lowest_score", [-0.9, -0.1, 0.4])
def test_cleaning_in_place_gives_the_same_bits(cleaning, lowest_score):
    pose = np.random.default_rng(0).uniform(-500, 500, (30, 17, 3)).astype(np.float32)
    pose[..., 2] = np.random.default_rng(1).random((30, 17)) + lowest_score
    for pixel_ratio, has_filled_points in ((1.0, False), (1.5, False), (1.0, True)):
        facts = (pixel_ratio, has_filled_points, [7])
        expected = cleaning.apply(pose[..., :2].copy(), pose[..., 2].copy(), *facts)
        assert cleaning.apply_reusing(pose.copy(), *facts).tobytes() == expected.tobytes()
