"""The first thing that users type, `rayjobs extract manifest.txt`, with the default model on a hub."""

import signal
import socket

import numpy as np
import pytest

from rayjobs.models.catalogue import resolve
from tests.support.commands import wait_until
from tests.support.hub import Hub
from tests.support.markers import walking_frames, write_marker_model
from tests.support.videos import make_video

DETECTOR, POSE = "yolox_l.onnx", "dw-ll_ucoco_384.onnx"


@pytest.fixture
def hub(tmp_path):
    files = resolve(write_marker_model(tmp_path / "served", is_bgr=True)).files
    served = Hub({DETECTOR: files["detector"].read_bytes(), POSE: files["pose"].read_bytes()})
    yield served
    served.close()


@pytest.fixture
def cached(tmp_path):
    """What the cache holds of the model, hidden files too."""
    return lambda: {path.name: path.read_bytes() for path in (tmp_path / "cache/models/dwpose").glob("*")}


@pytest.fixture
def extract(hub, tmp_path, shared_ray):
    def start(folder="work"):
        work = tmp_path / folder
        work.mkdir(exist_ok=True)
        make_video(work / "clip.mp4", walking_frames(2))
        (work / "manifest.txt").write_text("clip\n")
        # The shared Ray's GPUs are only logical.
        variables = {
            **shared_ray.env,
            "RAYJOBS_CACHE": tmp_path / "cache",
            "RAYJOBS_PROVIDER": "cpu",
            "RAYJOBS_WORKERS": 1,
        }
        return hub.start_rayjobs("extract", "manifest.txt", env=variables, cwd=work)

    return start


@pytest.fixture
def pull(hub, tmp_path):
    return lambda **env: hub.start_rayjobs(
        "models", "pull", "dwpose", env={"RAYJOBS_CACHE": tmp_path / "cache", **env}
    )


def finish(process, status=0):
    _, said = process.communicate()
    assert process.returncode == status, said
    assert "Traceback" not in said
    return said


def wait_for_download(hub, process, number=1):
    wait_until(lambda: hub.downloads[DETECTOR] == number or process.poll() is not None, "the download")
    assert process.poll() is None, process.stderr.read()


def assert_refused_with_advice(process, cause):
    said = finish(process, 1)
    assert cause in said
    assert "--model DIR" in said
    assert "--model holistic" in said


def assert_extracted(work, hub):
    with np.load(work / "dataset/clip/npz/poses.npz") as result:
        assert result["person_offsets"].tolist() == [0, 1, 2]
        assert hub.hashes[POSE] in str(result["meta"])


def test_two_at_once_share_one_download(hub, extract, cached, tmp_path):
    hub.may_finish.clear()
    first = extract("first")
    wait_for_download(hub, first)
    second, said = extract("second"), []
    for line in second.stderr:
        said.append(line)
        if "Waiting for another process" in line:
            break
    else:
        pytest.fail("".join(said))
    hub.may_finish.set()

    finish(first)
    finish(second)

    assert hub.downloads == {DETECTOR: 1, POSE: 1}
    assert cached() == hub.files
    assert_extracted(tmp_path / "first", hub)
    assert_extracted(tmp_path / "second", hub)


def test_a_file_with_the_wrong_hash_is_neither_used_nor_kept(hub, extract, cached, tmp_path):
    hub.files[POSE] = hub.files[POSE][:-1] + b"?"
    assert_refused_with_advice(extract(), "wrong hash")
    assert list(cached()) == [DETECTOR]
    assert not list(tmp_path.rglob("poses.npz"))


def test_interrupted_downloads_leave_nothing_in_the_next_run_s_way(hub, extract, cached, tmp_path):
    hub.may_finish.clear()
    interrupted = extract()
    wait_for_download(hub, interrupted)
    interrupted.send_signal(signal.SIGINT)
    finish(interrupted, 130)
    assert cached() == {}

    killed = extract()
    wait_for_download(hub, killed, 2)
    killed.kill()
    killed.wait()
    assert cached()
    assert DETECTOR not in cached()

    hub.may_finish.set()
    finish(extract())
    assert cached() == hub.files
    assert_extracted(tmp_path / "work", hub)


def test_a_hub_that_refuses(hub, extract):
    hub.status = 403
    assert_refused_with_advice(extract(), "403 Forbidden")


def test_a_hub_that_is_not_there(pull):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        process = pull(HF_ENDPOINT=f"http://127.0.0.1:{unheard.getsockname()[1]}")
        assert_refused_with_advice(process, "cannot reach the hub")


@pytest.mark.slow
def test_a_silent_hub_is_given_up_whatever_the_hub_s_own_timeouts_say(hub, pull):
    hub.may_answer.clear()
    process = pull(HF_HUB_ETAG_TIMEOUT=10**9, HF_HUB_DOWNLOAD_TIMEOUT=10**9)
    assert_refused_with_advice(process, "timed out")


def test_offline_mode_makes_no_request(hub, pull):
    assert_refused_with_advice(pull(HF_HUB_OFFLINE=1), "offline")
    assert not hub.downloads


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_dropped_connection_is_taken_up_again(hub, pull, cached, knows_ranges):
    hub.drops, hub.knows_ranges = 2, knows_ranges
    finish(pull())
    assert cached() == hub.files


def test_a_connection_that_keeps_dropping_is_given_up(hub, pull, cached):
    hub.drops = 100
    assert_refused_with_advice(pull(), "broke off")
    assert cached() == {}


def test_a_full_cache_needs_no_hub_and_a_damaged_file_is_fetched_again(hub, pull, cached, tmp_path):
    def listed():
        return hub.start_rayjobs("models", "list", env={"RAYJOBS_CACHE": tmp_path / "cache"}).communicate()[0]

    assert "cached in" not in listed()
    folder = tmp_path / "cache/models/dwpose"
    assert pull().communicate()[0] == f"{folder}\n"
    assert f"cached in {folder}" in listed()
    finish(pull(HF_HUB_OFFLINE=1))

    (folder / POSE).write_bytes(hub.files[POSE][:100])
    finish(pull())
    assert cached() == hub.files
    assert hub.downloads == {DETECTOR: 1, POSE: 2}
