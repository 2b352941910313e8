import numpy as np
import pytest

from rayjobs.dataset.formats.archive import BadResult, archive_writer, open_archive

ARRAYS = {
    "none": np.zeros((0, 4), np.float32),
    "small": np.arange(1000, 1005, dtype=np.int32),
    "large": np.arange(5 * 3000, dtype=np.float32).reshape(5, -1),
}
either_way = pytest.mark.parametrize("wants_all", [False, True])


@pytest.fixture
def path(tmp_path):
    with archive_writer(tmp_path / "arrays.npz", is_small=True) as archive:
        for name, array in ARRAYS.items():
            archive.add(name, array)
    return tmp_path / "arrays.npz"


@either_way
def test_rows_are_the_slice(path, wants_all):
    with open_archive(path, wants_all) as archive:
        for name, array in ARRAYS.items():
            for start, stop in [(0, None), (0, 0), (0, 4), (0, 5), (0, 9), (1, None), (2, 3), (5, 9), (7, 9)]:
                np.testing.assert_array_equal(archive.rows(name, start, stop), array[start:stop], strict=True)


@either_way
@pytest.mark.parametrize("name", ["small", "large"])
@pytest.mark.parametrize("stop", [None, 5, 9])
def test_all_rows_must_pass_the_checksum(path, wants_all, name, stop):
    data = bytearray(path.read_bytes())
    data[data.index(ARRAYS[name].tobytes()) + 8] ^= 1
    path.write_bytes(data)
    with pytest.raises(BadResult, match="fails its checksum"), open_archive(path, wants_all) as archive:
        archive.rows(name, 0, stop)
