"""Classes for `rayjobs map`. A video's name says what goes wrong with it."""

import ctypes
import errno
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path


class Scripted:
    """Notes each build and each call in the folder `log`."""

    def __init__(self, log: Path, word="plain", busy_s=0.0):
        self.log, self.word, self.busy_s = log, word, busy_s
        self.note("builds", os.getpid())

    def note(self, name, text):
        with (self.log / name).open("a") as file:
            file.write(f"{text}\n")

    def __call__(self, video, out):
        assert not any(out.iterdir())
        self.note("calls", video.stem)
        is_first_call = (self.log / "calls").read_text().split().count(video.stem) == 1
        (out / "deep").mkdir()
        (out / "deep/word.txt").write_text(self.word)
        (out / "host.txt").write_text(f"{os.uname().nodename} {os.environ['CUDA_VISIBLE_DEVICES']}")
        kind = video.stem.partition("-")[0]
        if hasattr(self, kind) and (is_first_call or not video.stem.endswith("-once")):
            getattr(self, kind)(out)

    def raises(self, out):
        raise ValueError(f"no face for {out}/faces.json")

    def exits(self, out):
        sys.exit(3)

    def crashes(self, out):
        ctypes.string_at(0)

    def sticks(self, out):
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    def fills(self, out):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def hangs(self, out):
        self.note("children", subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)
        threading.Event().wait()

    def spins(self, out):
        while True:
            pass

    def computes(self, out):
        """In a child, while this process only waits."""
        code = f"import time\nend = time.time() + {self.busy_s}\nwhile time.time() < end: pass"
        subprocess.run([sys.executable, "-c", code], check=True)

    def writes(self, out):
        for number in range(int(4 * self.busy_s)):
            (out / f"{number}.jpg").touch()
            time.sleep(0.25)

    def prints(self, out):
        for number in range(int(4 * self.busy_s)):
            print(f"step {number}")
            time.sleep(0.25)

    def waits(self, out):
        while not (self.log / "go").exists():
            time.sleep(0.05)

    def meets(self, out):
        """Until three hosts are at work."""
        self.note("hosts", os.uname().nodename)
        while len(set((self.log / "hosts").read_text().split())) < 3:
            time.sleep(0.05)


class Reporter:
    def __init__(self, **settings):
        self.settings = settings

    def __call__(self, video, out):
        seen = {
            "settings": self.settings,
            "video": str(video),
            "cwd": str(Path.cwd()),
            "env": dict(os.environ),
            "is_main_thread": threading.current_thread() is threading.main_thread(),
            "input": sys.stdin.read(),
        }
        (out / "seen.json").write_text(json.dumps(seen))
