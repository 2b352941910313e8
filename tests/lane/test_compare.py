import json
import weakref

import cv2
import numpy as np
import pytest

from rayjobs.ssim.compare import compare_frames, compare_videos
from rayjobs.ssim.metric import score
from rayjobs.video.reader import read_every_frame
from tests.support.commands import rayjobs
from tests.support.videos import cut_short, make_numbered_video, make_video, numbered_frames

pytestmark = pytest.mark.slow

SIZE = {"width": 192, "height": 176}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Two videos at 60 frames a second that differ in frame 3, which a reader at 24 would drop."""
    folder = tmp_path_factory.mktemp("videos")
    frames = list(numbered_frames(8, **SIZE))
    first = make_video(folder / "a.mp4", frames, 60)
    frames[2][100:, 100:] = 0
    return first, make_video(folder / "b.mkv", frames, 60)


def compare(*arguments, **options):
    return rayjobs("ssim", "compare", *arguments, **options)


@pytest.mark.parametrize(("flags", "metric"), [([], "ms-ssim"), (["--metric", "ssim"], "ssim")])
def test_json_gives_the_scores_of_every_frame(videos, flags, metric):
    scores = [score(*pair, metric) for pair in zip(*map(read_every_frame, videos), strict=True)]
    done = compare(*videos, "--json", *flags)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {
        "metric": metric,
        "frames": 8,
        "mean_ssim": pytest.approx(np.mean(scores)),
        "min_ssim": pytest.approx(scores[2]),
        "max_ssim": 1,
        "worst_frame": 3,
        "passed": True,
    }


def test_each_threshold_gates_alone(videos):
    comparison = compare_videos(*videos)
    mean, least = comparison.mean, min(comparison.scores)
    assert compare(*videos, "--min-mean", mean - 1e-6, "--min-frame", least - 1e-6).returncode == 0
    for flag, figure, words in (("--min-mean", mean, "mean ms-ssim"), ("--min-frame", least, "of frame 3")):
        done = compare(*videos, flag, figure + 1e-6)
        assert (done.returncode, words in done.stderr) == (1, True)
        assert f"mean {mean:.6f}, min {least:.6f}, max 1.000000, worst frame 3 of 8" in done.stdout
    assert comparison.shortfall(float("nan"), None)


def test_the_picture_shows_the_worst_frames_and_where_they_differ(videos, tmp_path):
    done = compare(*videos, "--min-frame", 1, "--picture", tmp_path / "new/worst.png")
    first, second, difference = np.hsplit(cv2.imread(tmp_path / "new/worst.png")[..., ::-1], 3)
    assert done.returncode == 1
    for panel, video in zip((first, second), videos, strict=True):
        assert np.array_equal(panel, list(read_every_frame(video))[2])
    assert difference[100:, 100:].mean() > 200 > 5 > difference[:90].mean()


@pytest.mark.parametrize(
    ("count", "size", "message"),
    [
        (5, SIZE, "frame counts, 8 and 5"),
        (11, SIZE, "counts, 8 and 11"),
        (8, {}, "sizes, 192x176 and 160x96"),
    ],
)
def test_videos_are_never_cut_to_fit(videos, tmp_path, count, size, message):
    done = compare(videos[0], make_numbered_video(tmp_path / "other.mp4", count, 60, **size))
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr and "other.mp4" in done.stderr


def test_wrong_input_gets_one_line(videos, tmp_path):
    small, cut = (make_numbered_video(tmp_path / name, 9) for name in ("small.mp4", "cut.mkv"))
    for arguments, status, message in (
        ([videos[0], tmp_path / "gone.mp4"], 2, "gone.mp4: no such file"),
        ([cut_short(cut), small], 2, "cut.mkv: the file is cut short"),
        ([small, small], 2, "use the metric ssim"),
        ([*videos, "--picture", "worst.txt"], 2, "must end in .png"),
        ([*videos, "--device", "cuda"], 1, "the GPU did not start"),
    ):
        done = compare(*arguments, env={"CUDA_VISIBLE_DEVICES": ""})
        assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr


def test_frames_are_let_go_as_the_comparison_moves_on():
    alive, counts = weakref.WeakValueDictionary(), []

    def frames():
        for index, frame in enumerate(numbered_frames(100, 32, 32)):
            alive[index] = frame
            counts.append(len(alive))
            yield frame

    assert compare_frames(frames(), numbered_frames(100, 32, 32), "ssim").scores == [1] * 100
    assert max(counts) < 25
