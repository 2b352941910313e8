"""A folder of videos, and `rayjobs map` on it."""

import shutil

from tests.support import map_classes
from tests.support.commands import rayjobs
from tests.support.corpora import make_clip

SCRIPTED = f"{map_classes.__file__}:Scripted"


class Project:
    def __init__(self, folder, env):
        self.folder, self.videos, self.out, self.env = folder, folder / "videos", folder / "out", env
        self._clip = make_clip(folder / "clip.mp4", 3)
        self.videos.mkdir()

    def add(self, *names):
        for name in names:
            shutil.copy(self._clip, self.videos / f"{name}.mp4")

    def arguments(self, *options, target=SCRIPTED):
        log = ("--set", f"log={self.folder}") if target == SCRIPTED else ()
        return "map", target, self.videos, "--out", self.out, "--workers", 1, *log, *options

    def run(self, *options, status=0, env=None, **target):
        done = rayjobs(*self.arguments(*options, **target), env=self.env | (env or {}), cwd=self.folder)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def noted(self, name):
        return (self.folder / name).read_text().split() if (self.folder / name).exists() else []

    def words(self):
        """Of each published folder."""
        folders = (path for path in self.out.iterdir() if path.name != ".rayjobs")
        return {folder.name: (folder / "deep/word.txt").read_text() for folder in folders}
