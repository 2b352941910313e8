"""After any edits, runs and interruptions, a command that exits with 0 leaves what a fresh run would."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from rayjobs import Corpus, load
from rayjobs.dataset.layout import completed_ids
from rayjobs.dataset.texts import replace_text
from rayjobs.video.reader import read_every_frame
from tests.support import stages
from tests.support.commands import run_in_process
from tests.support.corpora import QUICK, make_clip
from tests.support.poses import contents, store, three_people
from tests.support.videos import make_numbered_video

IDS = st.sampled_from("abc")
INTERRUPTIONS = st.none() | st.integers(1, 12)
INTERRUPTED = """
import sys
from tests.support.commands import run_in_process
sys.exit(run_in_process(sys.argv[1:], {at}))
"""


class Exports(RuleBasedStateMachine):
    """One command, with any options, into one folder."""

    command = ()

    def teardown(self):
        shutil.rmtree(self.folder)

    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.dataset = self.folder / "dataset"
        for video_id, frames in zip("abc", (2, 4, 5), strict=True):
            store(self.dataset, video_id, three_people(frames))

    @rule(video_id=IDS, frames=st.integers(2, 5))
    def extract_again(self, video_id, frames):
        store(self.dataset, video_id, three_people(frames))

    @rule(video_id=IDS)
    def remove_a_result(self, video_id):
        shutil.rmtree(self.dataset / video_id, ignore_errors=True)

    @rule(video_id=IDS, text=st.sampled_from(["Hello", "Goodbye"]))
    def change_a_text(self, video_id, text):
        if (self.dataset / video_id).exists():
            replace_text(self.dataset, video_id, text)

    @rule(
        person=st.sampled_from([[], ["--person=0"], ["--person=1"]]),
        where=st.sampled_from([[], ["--where=frames > 3"]]),
        interruptions=st.lists(INTERRUPTIONS, min_size=1, max_size=2),
    )
    def run(self, person, where, interruptions):
        command = [*self.command, self.dataset, *person, *where, "--out"]
        for interrupt_at in interruptions:
            if run_in_process([*command, self.folder / "out"], interrupt_at) == 0:
                shutil.rmtree(self.folder / "fresh", ignore_errors=True)
                assert run_in_process([*command, self.folder / "fresh"]) == 0
                assert self.read(self.folder / "out") == self.read(self.folder / "fresh") != {}

    def read(self, out):
        if "--to=parquet" in self.command:
            samples = [(one["id"], one["text"], one["pose"].tobytes()) for one in Corpus(out)]
            assert len(samples) == sum(len(Corpus(shard)) for shard in out.glob("data/*"))
            return sorted(samples)
        if "render" in self.command:  # x264 does not always give the same bytes.
            return {path.name: [*map(bytes, read_every_frame(path))] for path in out.glob("[!.]*")}
        # A marker holds the time of day.
        files = contents(out).items()
        return {name: b"" if name.endswith(".complete") else data for name, data in files if name[0] != "."}


@pytest.mark.parametrize(
    "command",
    [
        ("render", "--style=dwpose", "--size=32x32", "--lossless"),
        ("export", "--to=openpose"),
        ("export", "--to=native"),
        ("export", "--to=parquet", "--shard-size=0.005"),
    ],
    ids=lambda command: command[1],
)
@pytest.mark.slow
def test_exports_and_renders(command):
    machine = type("Exports", (Exports,), {"command": command})
    run_state_machine_as_test(
        machine, settings=settings(max_examples=8, stateful_step_count=20, phases=[Phase.generate])
    )


class Runs:
    """`extract` or `map` on a table of clips that is edited.

    A run takes seconds, which is too slow for a search. So each edit is made once, in a seeded order.
    """

    EDITS = ("times", "text", "setting", "video", "remove")
    OPTIONS = ([], ["--retry-failed"], ["--force"], ["--force", "--limit=1"])

    def __init__(self, folder, env, command, make_video, read):
        self.folder, self.env = folder, env
        self.command, self.make_video, self.read = command, make_video, read
        self.start_s, self.text, self.setting = 0, "Hello", 24

    def walk(self, seed):
        chance = random.Random(seed)
        self.make_video(self.folder / "video.mp4", 24)
        assert self.run() == 0
        for edit in chance.sample(self.EDITS, len(self.EDITS)):
            self.edit(edit)
            self.run(*chance.choice(self.OPTIONS), interrupt_at=chance.choice([None, *range(3, 9)]))
            status = self.run()
            shutil.rmtree(self.folder / "fresh", ignore_errors=True)
            assert self.run(out="fresh") == 0
            if status != 0:  # Then the remedy that it names must work.
                if self.run("--force") == 2:  # A dataset keeps its settings, so that is another --out.
                    shutil.rmtree(self.folder / "out")
                assert self.run() == 0
            assert self.read(self.folder / "out") == self.read(self.folder / "fresh") != {}, edit

    def edit(self, what):
        if what == "times":
            self.start_s = 0.5
        elif what == "text":
            self.text = "Goodbye"
        elif what == "setting":
            self.setting = 12
        elif what == "video":
            self.make_video(self.folder / "video.mp4", 40)
        else:
            shutil.rmtree(self.folder / "out/a")

    def run(self, *options, out="out", interrupt_at=None):
        rows = f"video,a,0,0.25,Hi\nvideo,b,{self.start_s},{self.start_s + 0.25},{self.text}\n"
        (self.folder / "clips.csv").write_text(f"video,clip_id,start,end,text\n{rows}")
        words = [*self.command(self.setting), self.folder / "clips.csv", "--out", self.folder / out, *options]
        command = [sys.executable, "-c", INTERRUPTED.format(at=interrupt_at), *map(str, words), "--workers=1"]
        return subprocess.run(command, env=os.environ | self.env, cwd=Path(__file__).parents[1]).returncode


def test_extractions(tmp_path, shared_ray, marker_model):
    def command(fps):
        return "extract", "--model", marker_model, *QUICK, f"--fps={fps}"

    def read(out):
        found = {video_id: load(out / video_id) for video_id in completed_ids(out)}
        return {key: (poses.meta, poses.keypoints.tobytes()) for key, poses in found.items()}

    Runs(tmp_path, shared_ray.env, command, make_clip, read).walk(seed=1)


def test_maps(tmp_path, shared_ray):
    def command(fps):
        return "map", f"{stages.__file__}:Whole", f"--set=fps={fps}"

    def read(out):
        return {path.parent.name: json.loads(path.read_text()) for path in out.glob("*/seen.json")}

    Runs(tmp_path, shared_ray.env, command, make_numbered_video, read).walk(seed=2)
