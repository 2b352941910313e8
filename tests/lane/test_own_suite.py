"""tests/ssim, run through the lane."""

import shutil
from pathlib import Path

from tests.support.commands import rayjobs

ROOT = Path(__file__).parents[2]
SHIFT = """
import dataclasses
from rayjobs.video import draw

def shifted(image, people, track_ids, draw_skeletons=draw.draw_skeletons):
    return draw_skeletons(image, dataclasses.replace(people, keypoints=people.keypoints + [2, 0]), track_ids)

draw.draw_skeletons = shifted
"""


def run_lane(suite, shared_ray, scratch):
    files = "--log-dir", scratch / "logs", "--durations-file", scratch / "durations.json"
    for_pytest = "-p", "no:cacheprovider", "-o", f"ssim_output_dir={scratch / 'output'}"
    return rayjobs(
        "ssim", "run", suite, "--keep-going", *files, "--", *for_pytest, env=shared_ray.env, cwd=ROOT
    )


def test_both_models_match_their_references(shared_ray, tmp_path):
    done = run_lane("tests/ssim", shared_ray, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed=2, failed=0, terminated=0, skipped=0" in done.stdout
    assert sum("1 passed, 1 deselected" in log.read_text() for log in tmp_path.glob("logs/**/*.log")) == 2


def test_a_skeleton_shifted_by_two_pixels_fails(shared_ray, tmp_path):
    suite = shutil.copytree(ROOT / "tests/ssim", tmp_path / "suite", ignore=shutil.ignore_patterns("__*"))
    with (suite / "conftest.py").open("a") as conftest:
        conftest.write(SHIFT)

    done = run_lane(suite, shared_ray, tmp_path)

    assert done.returncode == 1, done.stdout + done.stderr
    assert "passed=0, failed=2, terminated=0, skipped=0" in done.stdout
    assert "is below 0.99" in done.stdout
    assert len(list(tmp_path.glob("output/failures/default/*.png"))) == 2
