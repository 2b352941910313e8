import av
import numpy as np
import pytest

from rayjobs import RayjobsError
from rayjobs.video.reader import probe, read_every_frame
from rayjobs.video.writer import write_video
from tests.support.videos import number_of, numbered_frames


@pytest.mark.parametrize(("size", "written"), [((160, 96), (160, 96)), ((161, 97), (162, 98))])
def test_it_writes_what_a_browser_plays(tmp_path, size, written):
    path = tmp_path / "new" / "take:2.mp4"
    write_video(path, numbered_frames(20, *size), 30000 / 1001)

    info, data = probe(path), path.read_bytes()
    assert (info.width, info.height, info.fps) == (*written, pytest.approx(30000 / 1001))
    assert [number_of(image) for image in read_every_frame(path)] == list(range(20))
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open(path) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")


@pytest.mark.parametrize("size", [(1, 1), (64, 48)])
def test_colours_come_back(tmp_path, size):
    write_video(tmp_path / "a.mp4", [np.full((*size, 3), (200, 40, 90), np.uint8)], 24)
    [image] = read_every_frame(tmp_path / "a.mp4")
    assert np.abs(image - np.array([200, 40, 90])).max() <= 4


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a.mp4"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="frame 31 is not 160x96"):
        write_video(path, [*numbered_frames(30), *numbered_frames(1, 80, 48)], 24)
    with pytest.raises(RayjobsError, match="no frames"):
        write_video(path, [], 24)
    with pytest.raises(RayjobsError, match=r"a\.mp4/b\.mp4: cannot write"):
        write_video(path / "b.mp4", numbered_frames(1), 24)
    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]
