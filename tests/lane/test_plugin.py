import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from tests.support.videos import make_video, numbered_frames

pytestmark = pytest.mark.slow

SUITE = """
import pytest

MODEL_TO_PARAMS = {"org/one": "good.mp4", "two": "good.mp4"}

@pytest.mark.parametrize("model", MODEL_TO_PARAMS)
def test_it(ssim, model):
    ssim.assert_matches("other.mp4" if ssim.full_quality else MODEL_TO_PARAMS[model], metric="ssim")
"""
NAMES = "test_a/test_it[org%2Fone].mp4", "test_a/test_it[two].mp4"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["rayjobs.ssim.plugin"]')
    (tmp_path / "test_a.py").write_text(SUITE)
    make_video(tmp_path / "good.mp4", numbered_frames(3))
    make_video(tmp_path / "other.mp4", numbered_frames(3, first=40))
    return tmp_path


def run(folder, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-ra", "-p", "no:cacheprovider", *map(str, arguments)]
    env = {**os.environ, "COLUMNS": "400", "HF_HOME": str(folder / "hub"), "HF_HUB_OFFLINE": "1", **variables}
    return subprocess.run(
        command, cwd=folder, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ).stdout


def place(video, folder, names=NAMES):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(video, folder / name)


@pytest.fixture
def hub(folder):
    """A hub on loopback with one dataset, lab/references, whose files are those under `served`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests += 1
            repository, _, name = unquote(self.path).partition("/resolve/main/")
            file = folder / "served" / name
            found = repository == "/datasets/lab/references" and file.is_file()
            data = file.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", str(len(data)))
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
            if repository == "/datasets/lab/references":
                self.send_header("X-Repo-Commit", "c" * 40)
            if not found:
                self.send_header(
                    "X-Error-Code", "EntryNotFound" if "references" in repository else "RepoNotFound"
                )
            self.end_headers()
            self.wfile.write(data * (self.command == "GET"))

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = 0
        url = f"http://127.0.0.1:{server.server_port}"
        server.env = {"HF_ENDPOINT": url, "HF_HUB_OFFLINE": "0", "no_proxy": "127.0.0.1"}
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_missing_reference_fails_until_its_draft_is_adopted(folder):
    output = run(folder)
    assert "2 failed" in output and f"no reference default/{NAMES[1]}" in output
    assert "2 xfailed" in run(folder, "--ssim-bootstrap-mode")
    assert not (folder / "references").exists()

    (folder / "ssim-output/drafts").rename(folder / "references")
    assert "2 passed" in run(folder, "--ssim-bootstrap-mode")


def test_an_unlike_video_fails_even_while_bootstrapping_and_leaves_its_evidence(folder):
    place(folder / "other.mp4", folder / "references/default")
    output = run(folder, "--ssim-bootstrap-mode")
    assert "2 failed" in output and "is below 0.98" in output
    kept = folder / "ssim-output/failures/default" / NAMES[1]
    assert kept.read_bytes() == (folder / "good.mp4").read_bytes()
    assert kept.with_suffix(".mp4.png").read_bytes().startswith(b"\x89PNG")


def test_a_damaged_video_becomes_no_draft(folder):
    os.truncate(folder / "good.mp4", 900)
    assert "2 failed" in run(folder, "--ssim-bootstrap-mode")
    assert not (folder / "ssim-output").exists()


def test_full_quality_has_its_own_references_in_any_folder(folder):
    place(folder / "good.mp4", folder / "elsewhere/default")
    place(folder / "other.mp4", folder / "elsewhere/full_quality")
    assert "2 passed" in run(folder, "--ssim-full-quality", "--ssim-reference-repo", "elsewhere")


def test_a_task_of_the_lane_runs_only_its_model(folder):
    place(folder / "good.mp4", folder / "references/default", NAMES[:1])
    assert "1 passed, 1 deselected" in run(folder, FASTVIDEO_SSIM_MODEL_ID="org/one")
    assert "1 failed, 1 deselected" in run(folder, RAYJOBS_SSIM_MODEL_VARIABLE="MODEL", MODEL="two")


def test_references_come_from_the_hub_and_then_from_its_cache(folder, hub):
    place(folder / "good.mp4", folder / "served/default", NAMES[:1])
    repository = "--ssim-reference-repo", "lab/references"
    offline = *repository, "--skip-ssim-reference-download"

    assert "2 failed" in run(folder, *offline, **hub.env)
    assert hub.requests == 0
    assert "1 passed, 1 xfailed" in run(folder, *repository, "--ssim-bootstrap-mode", **hub.env)
    hub.requests = 0
    assert "1 failed, 1 passed" in run(folder, *offline, **hub.env)
    assert hub.requests == 0


@pytest.mark.parametrize(
    ("repository", "offline", "message"),
    [
        ("lab/misspelt", "0", "neither a folder nor a repository"),
        ("./no/such/folder", "0", "neither a folder nor a repository"),
        ("lab/references", "1", "cannot fetch"),
    ],
)
def test_a_repository_that_gives_no_answer_is_not_a_missing_reference(
    folder, hub, repository, offline, message
):
    variables = hub.env | {"HF_HUB_OFFLINE": offline}
    output = run(folder, "--ssim-reference-repo", repository, "--ssim-bootstrap-mode", **variables)
    assert "2 failed" in output and message in output


def test_a_suite_that_does_not_opt_in_may_define_the_same_options(folder):
    (folder / "conftest.py").write_text(
        'def pytest_addoption(parser):\n    parser.addoption("--ssim-full-quality", action="store_true")'
    )
    (folder / "test_a.py").write_text(
        "def test_it(request):\n    assert request.config.option.ssim_full_quality"
    )
    assert "1 passed" in run(folder, "--ssim-full-quality")
