"""Stages for `rayjobs map`."""

import json
import shutil
import time
from pathlib import Path

import av
import numpy as np

import rayjobs
from tests.support.videos import number_of


class Whole(rayjobs.Stage):
    """Writes what it sees of numbered videos. It waits at frame `stop_at` while the file `gate` exists."""

    def __init__(self, fps=24.0, log: Path | None = None, stop_at=0):
        self.fps, self.log, self.stop_at = fps or "source", log, stop_at

    def process(self, video, out):
        frames = [(number, number_of(rgb)) for number, rgb in video.frames(self.fps)]
        if self.log:
            with (self.log / "calls").open("a") as file:
                file.write(f"{frames[0][0]}\n")
            while frames[0][0] == self.stop_at and (self.log / "gate").exists():
                time.sleep(0.05)
        seen = {"frames": frames, "spans": [(video.start, video.end)]}
        about = {"id": video.id, "text": video.text, "row": video.row, "path": str(video.path)}
        (out / "seen.json").write_text(json.dumps(seen | about))


class InParts(Whole):
    def merge(self, parts, out):
        seen = [json.loads((part / "seen.json").read_text()) for part in parts]
        joined = {key: [item for one in seen for item in one[key]] for key in ("frames", "spans")}
        (out / "seen.json").write_text(json.dumps(seen[0] | joined))


class Mover(rayjobs.Stage):
    """Its first merge dies after it has moved a file."""

    def __init__(self, log: Path):
        self.log = log

    def process(self, video, out):
        for number, _ in video.frames():
            (out / str(number)).touch()

    def merge(self, parts, out):
        for path in [path for part in parts for path in part.iterdir()]:
            shutil.move(path, out)
            if not (self.log / "died").exists():
                (self.log / "died").touch()
                raise RuntimeError("CUDA error: an illegal memory access was encountered")


class Wrists(rayjobs.Stage):
    def __init__(self, with_frames=False):
        self.with_frames = with_frames

    def process(self, video, out):
        if self.with_frames:
            assert [number for number, _ in video.frames()] == video.poses.frame_index.tolist()
        np.savez(out / "part.npz", numbers=video.poses.frame_index, keypoints=video.poses.keypoints[:, 9])

    def merge(self, parts, out):
        saved = [dict(np.load(part / "part.npz")) for part in parts]
        np.savez(out / "all.npz", **{key: np.concatenate([one[key] for one in saved]) for key in saved[0]})


class Listener:
    """The simple form."""

    def __call__(self, path, out):
        with av.open(str(path)) as container:
            sound = container.decode(audio=0) if container.streams.audio else []
            loud_s = [frame.time for frame in sound if np.abs(frame.to_ndarray()).mean() > 0.1]
        frames = [number_of(rgb) for _, rgb in rayjobs.read_frames(path, "source")]
        (out / "seen.json").write_text(json.dumps({"frames": frames, "loud_s": loud_s, "name": path.name}))
