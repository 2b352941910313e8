"""What the tests of clusters share: a corpus to extract, and looking for leftovers."""

import os
from pathlib import Path

import numpy as np

from rayjobs.dataset.layout import completed_ids, result_folder
from tests.support.markers import walking_frames
from tests.support.slurm_lab import NODES
from tests.support.videos import make_video

HTTP_GET = """
import http.client, sys
connection = http.client.HTTPConnection(sys.argv[1].removeprefix("http://"))
token = sys.stdin.read()
connection.request("GET", sys.argv[2], headers={"Authorization": f"Bearer {token}"} if token else {})
response = connection.getresponse()
print(response.status, response.read().decode())
"""


class Corpus:
    """A folder with copies of one video, and a manifest that names them."""

    def __init__(self, folder, model, frame_count=48):
        self.folder, self.dataset, self._model = folder, folder / "dataset", model
        (folder / "videos").mkdir(parents=True)
        self._clip = make_video(folder / "clip.mp4", walking_frames(frame_count, count=2))

    def list_videos(self, video_ids):
        for video_id in video_ids:
            if not (path := self.folder / "videos" / f"{video_id}.mp4").exists():
                os.link(self._clip, path)
        (self.folder / "manifest.txt").write_text("".join(f"videos/{name}.mp4\n" for name in video_ids))

    def list_endless_videos(self):
        """Hours of work, so that the extraction is still under way whenever a test acts on it."""
        self.list_videos([f"clip-{number:05}" for number in range(20_000)])

    def list_done_videos_and(self, video_id):
        """Cut the endless work short, for the extraction that reads the manifest next."""
        self.list_videos([*self.done(), video_id])

    def spoil(self, video_id):
        path = self.folder / "videos" / f"{video_id}.mp4"
        path.unlink()
        path.touch()

    def extract(self, *options):
        """The arguments of `rayjobs`, for a command that runs in this folder."""
        return ["extract", "manifest.txt", "--model", self._model, "--provider", "cpu", *options]

    def done(self):
        return sorted(completed_ids(self.dataset)) if self.dataset.exists() else []


def poses(dataset, video_id):
    with np.load(result_folder(dataset, video_id) / "poses.npz") as arrays:
        return dict(arrays)


def leftovers(lab):
    """Every process and temporary file on the nodes, and everything that clusters have published."""
    found = [item for node in NODES for item in (*lab.processes(node), *lab.temporary_files(node))]
    return found + list(Path(os.environ["RAYJOBS_HOME"]).glob("clusters/*"))


def assert_nothing_is_left(lab):
    try:
        lab.wait_until(lambda: not leftovers(lab), "the nodes to be clean", timeout_s=60)
    finally:
        left = leftovers(lab)
        assert not left, left


def dashboard_of(lab, cluster_id):
    """The address and the token, as `rayjobs dashboard` prints them."""
    lines = lab.output("rayjobs", "dashboard", "--cluster", cluster_id).splitlines()
    return lines[0].split()[1], lines[1].split()[1]


def get(lab, address, path, token="", host="login"):
    status, _, body = lab.output("python", "-c", HTTP_GET, address, path, input=token, host=host).partition(
        " "
    )
    return int(status), body
