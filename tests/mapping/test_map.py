"""`rayjobs map`, as users run it."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import rayjobs as api
from tests.support import map_classes
from tests.support.commands import rayjobs, start_rayjobs, wait_until
from tests.support.corpora import make_clip, status_of
from tests.support.maps import SCRIPTED


@pytest.mark.quick
def test_a_crash_is_retried_an_exception_fails_alone_and_nothing_is_redone(project):
    good = ["crashes-once", *"abcdef"]
    project.add(*good, "raises")

    first = project.run("--workers", 2, "--set", "word=small", status=1)

    assert project.words() == dict.fromkeys(good, "small") and len(project.noted("builds")) <= 3
    assert "7 done, 1 failed" in first.stdout and "21 frames" in first.stdout
    assert "in raises" in first.stderr and "Segmentation fault" in first.stderr
    assert "rayjobs/mapping" not in first.stderr.partition("Traceback (most")[2].partition("ValueError")[0]
    status = status_of(project.out)
    assert [status[key] for key in ("ok", "failed", "skipped", "running", "pending")] == [7, 1, 0, 0, 0]
    assert status["failures"] == [
        {"status": "failed", "cause": "ValueError: no face for OUT/faces.json", "videos": ["raises"]}
    ]
    assert not list(project.out.glob(".rayjobs/work/*"))

    before = project.noted("calls"), project.noted("builds")
    assert "7 already complete, 1 failed" in project.run("--set", "word=small", status=1).stdout
    assert (project.noted("calls"), project.noted("builds")) == before


def test_limit_force_and_retry_failed(project):
    project.add("a", "b", "raises-once")
    project.run("--limit", 1)
    assert project.words() == {"a": "plain"}
    project.run(status=1)
    project.run("--retry-failed")
    assert project.words() == dict.fromkeys(["a", "b", "raises-once"], "plain")

    (project.out / "a/old.txt").touch()
    project.run("--set", "word=forced", "--force")
    assert set(project.words().values()) == {"forced"} and not (project.out / "a/old.txt").exists()


def test_a_forced_video_that_fails_keeps_its_old_folder(project):
    project.add("raises")
    project.run(target=f"{map_classes.__file__}:Reporter")
    project.run("--force", status=1)
    assert [path.name for path in (project.out / "raises").iterdir()] == ["seen.json"]


def test_a_video_that_keeps_crashing_is_skipped_alone(project):
    project.add("a", "crashes", "exits", "sticks-once")
    project.run("--max-video-tries", 2, status=1)
    status = status_of(project.out)
    assert sorted(project.words()) == ["a", "sticks-once"]
    assert {one["videos"][0]: one["status"] for one in status["failures"]} == {
        "crashes": "skipped",
        "exits": "failed",
    }
    assert [(one["work"], "signal 11" in one["reason"]) for one in status["tries"]["crashes"]] == [
        ("the whole video", True)
    ] * 2


def test_a_hang_is_retried_and_leaves_no_process(project):
    project.add("hangs-once")
    assert "hung: no progress" in project.run("--hang-timeout", 3).stderr
    assert list(project.words()) == ["hangs-once"]
    (child,) = project.noted("children")
    wait_until(lambda: not psutil.pid_exists(int(child)), "its child to end")


def test_an_endless_loop_ends_at_the_video_timeout(project):
    project.add("spins-once")
    assert "longer than --video-timeout" in project.run("--video-timeout", 3).stderr
    assert list(project.words()) == ["spins-once"]


def test_a_long_healthy_call_is_not_taken_for_a_hang(project):
    project.add("computes", "writes", "prints")
    done = project.run("--hang-timeout", 6, "--set", "busy_s=13", "--workers", 3, "--max-video-tries", 1)
    assert len(project.words()) == len(project.noted("calls")) == 3
    assert "[prints] step 0" in done.stderr and "[prints] step 51" in done.stderr


def test_a_full_disk_stops_the_run_and_fails_no_video(project):
    project.add("fills-once")
    assert "No video was marked failed" in project.run(status=1).stderr
    assert (project.words(), status_of(project.out)["pending"]) == ({}, 1)
    project.run()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGUSR1, 75)])
def test_an_interrupted_map_resumes_and_shows_no_partial_folder(project, number, status):
    project.add("waits-1", "waits-2")
    with start_rayjobs(*project.arguments(), env=project.env, stderr=subprocess.PIPE) as driver:
        wait_until(lambda: project.noted("calls"), "the first call")
        assert (project.words(), status_of(project.out)["running"]) == ({}, 1)
        driver.send_signal(number)
        if status == 75:
            assert any("the allocation is ending" in line for line in driver.stderr)
        else:
            wait_until(lambda: not psutil.pid_exists(int(project.noted("builds")[0])), "the class to end")
        (project.folder / "go").touch()
        driver.communicate()
    assert (driver.returncode, len(project.words())) == (status, int(status == 75))
    project.run()
    assert len(project.words()) == 2 and len(project.noted("calls")) == 3 - (status == 75)
    assert not list(project.out.glob(".rayjobs/work/*"))


def test_the_class_gets_its_settings_gpus_and_the_submitters_surroundings(project):
    name = "-a b; $(touch x) é"
    (project.videos / f"{name}.mp4").write_bytes(b"nothing that FFmpeg reads")
    shutil.copy(map_classes.__file__, project.folder / "mine.py")
    settings = ("--set", "id=007", "--set", "top-k=a=b", "--set", "empty=")
    project.run(*settings, "--gpus-per-actor", 2, target="mine:Reporter", env={"OWN": "$x"})

    seen = json.loads((project.out / name / "seen.json").read_text())
    assert seen["settings"] == {"id": "007", "top_k": "a=b", "empty": ""}
    assert (seen["video"], seen["cwd"]) == (str(project.videos / f"{name}.mp4"), str(project.folder))
    assert (seen["is_main_thread"], seen["input"], seen["env"]["OWN"]) == (True, "", "$x")
    assert len(set(seen["env"]["CUDA_VISIBLE_DEVICES"].split(","))) == 2
    assert not [name for name in seen["env"] if name.startswith("RAY_AUTH")]


def test_a_class_that_cannot_be_built_stops_the_run_with_its_traceback(project):
    project.add("a", "b")
    (project.folder / "broken.py").write_text("print('importing')\nimport not_installed\n")
    said = project.run(target="broken.py:Captioner", status=2).stderr
    assert "Captioner could not be built: ModuleNotFoundError: No module named 'not_installed'" in said
    assert 'broken.py", line 2' in said and said.count("] importing") == 1
    assert status_of(project.out)["pending"] == 2
    project.run()


def test_folders_of_maps_and_of_poses_are_not_mixed_up(project, marker_model):
    project.add("a")
    (project.out / "a").mkdir(parents=True)
    assert "holds the subfolder 'a'" in project.run("--force", status=2).stderr
    assert [path.name for path in project.out.rglob("*")] == ["a"]
    (project.out / "a").rmdir()
    project.run()
    for command in (("verify",), ("report",), ("extract", project.videos, "--model", marker_model, "--out")):
        done = rayjobs(*command, project.out, env=project.env)
        assert (done.returncode, "results of `rayjobs map`" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("options", "target", "message"),
    [
        ((), "captions.py", "FILE.py:CLASS"),
        ((), "absent.py:Class", "absent.py: no such file"),
        (("--set", "small"), SCRIPTED, "NAME=VALUE"),
        (("--gpus-per-actor", 1.5), SCRIPTED, "whole number"),
        (("--gpus-per-actor", 5), SCRIPTED, "no node has more than 4 GPUs"),
    ],
    ids=range(5),
)
def test_wrong_usage_is_refused(project, options, target, message):
    project.add("a")
    said = project.run(*options, target=target, status=2).stderr
    assert message in said and "Traceback" not in said


def test_from_python_with_a_class_that_no_module_has(project):
    class Sizer:
        def __init__(self, units):
            self.units = units

        def __call__(self, video, out):
            (out / "size").write_text(str(video.stat().st_size // self.units[video.stem]))

    project.add("a", "b")
    result = api.map_videos(Sizer, project.videos, project.out, settings={"units": {"a": 1}}, workers=1)
    assert (result.folders, result.failures) == ({"a": project.out / "a"}, {"b": "KeyError: 'b'"})
    assert int((project.out / "a/size").read_text()) == (project.videos / "a.mp4").stat().st_size


def test_the_command_in_the_docs_runs(tmp_path):
    """On an embedded Ray. Its Python form runs with the other pages' examples."""
    page = (Path(__file__).parents[2] / "docs/map.md").read_text()
    code, command = (page.split(f"```{kind}\n")[1].partition("```")[0] for kind in ("python", "sh"))
    assert len(code.splitlines()) <= 20
    (tmp_path / "thumbnails.py").write_text(code)
    make_clip(tmp_path / "clip.mp4", 36)
    (tmp_path / "manifest.txt").write_text("clip\n")
    subprocess.run([sys.executable, "-m", *command.splitlines()[0].split()], cwd=tmp_path, check=True)
    names = [path.name for path in sorted(tmp_path.glob("thumbnails/clip/*"))]
    assert names == ["000001.jpg", "000002.jpg", "000003.jpg"]


def test_another_file_under_a_complete_id_clashes(project):
    project.add("a")
    project.run()
    make_clip(project.videos / "a.mp4", 5)
    assert "which has changed since" in project.run(status=1).stdout
