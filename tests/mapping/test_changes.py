"""A map's folder never mixes results unasked, and gives no setting away."""

import json
import shutil
import subprocess
import sys

import pytest

import rayjobs as api
from rayjobs.cluster.jobs import JobRequest
from rayjobs.errors import UsageError
from tests.support import map_classes
from tests.support.corpora import status_of
from tests.support.poses import contents

KEY = "sk-0123456789abcdef"
LEAKS_ITS_KEY = """
class Caller:
    def __init__(self, api_key, tries: int = 1):
        self.key = api_key
        print("using", api_key)
    def __call__(self, video, out):
        if video.stem == "bad":
            raise ValueError(f"401 for {self.key}")
"""
EDITS_ITSELF = """
import os
class Editor:
    def __call__(self, video, out):
        with open(__file__, "a") as file:
            file.write("# edited")
        os.abort()
"""
PRINT_DIGESTS = """
import numpy, sys
from rayjobs import fingerprints
def helper(): return {helper}
class Mine:
    def __call__(self, video, out): return helper()
class Settings:
    def __init__(self):
        self.words, self.itself, self.mean = {{"a", "b", "c", "d"}}, self, numpy.float32([{mean}])
print(fingerprints.of_value(Mine), fingerprints.of_value(Settings()))
"""


def test_a_partial_force_leaves_the_folder_unfinished(project):
    project.add("a", "b", "c")
    project.run("--set", "word=old")
    before = contents(project.out)
    for options in ((), ("--retry-failed",)):
        said = project.run("--set", "word=new", *options, status=2).stderr
        assert "--set word differs" in said and "--force" in said and contents(project.out) == before

    assert "still has 2 results" in project.run("--set", "word=new", "--force", "--limit", 1).stderr
    assert [status_of(project.out)[key] for key in ("ok", "pending")] == [1, 2]
    for word, count in (("new", "2 results"), ("old", "1 result")):
        assert f"has {count}" in project.run("--set", f"word={word}", status=2).stderr

    project.run("--set", "word=new", "--force")
    assert set(project.words().values()) == {"new"}
    assert "3 already complete" in project.run("--set", "word=new").stdout


def test_an_edited_class_stops_the_run_with_a_choice(project):
    project.add("a")
    path = project.folder / "mine.py"
    shutil.copy(map_classes.__file__, path)

    def run(*options, target="mine.py:Scripted", status=0):
        return project.run("--set", f"log={project.folder}", *options, target=target, status=status)

    run()
    path.write_text(path.read_text().replace('word="plain"', 'word="edited"'))
    project.add("b")
    for target in ("mine.py:Scripted", "mine:Scripted"):
        said = run(target=target, status=2).stderr
        assert "the code of Scripted has changed" in said and "--keep-results" in said
    run("--keep-results")
    assert project.words() == {"a": "plain", "b": "edited"} and "2 already complete" in run().stdout


def test_an_actor_that_starts_after_an_edit_mixes_nothing_in(project):
    project.add("a")
    (project.folder / "mine.py").write_text(EDITS_ITSELF)

    said = project.run(target="mine.py:Editor", status=2).stderr

    assert "its file was edited during the run" in said and not (project.out / "a").exists()


def test_another_object_of_the_same_type_is_another_setting(project):
    class Idle:
        def __init__(self, scale):
            pass

        def __call__(self, video, out):
            pass

    def run(scale):
        return api.map_videos(Idle, project.videos, project.out, settings={"scale": scale}, workers=1)

    project.add("a")
    assert list(run(slice(1)).folders) == list(run(slice(1)).folders) == ["a"]
    with pytest.raises(UsageError, match="--set scale differs"):
        run(slice(2))


def test_a_scripts_digests_follow_its_values_and_its_code_and_nothing_else():
    def digests(seed, helper=1, mean=0.5, above=""):
        script = above + PRINT_DIGESTS.format(helper=helper, mean=mean)
        return subprocess.check_output([sys.executable, "-c", script], env={"PYTHONHASHSEED": seed}).split()

    code, value = digests("1")
    assert digests("2", above="unrelated = 1\n") == [code, value]
    other_code, other_value = digests("1", helper=2, mean=0.25)
    assert other_code != code and other_value != value


def test_a_key_is_in_no_file_message_or_listing(project):
    project.add("good", "bad")
    (project.folder / "mine.py").write_text(LEAKS_ITS_KEY)

    def run(*options, status):
        done = project.run(*options, target="mine.py:Caller", status=status)
        return done.stdout + done.stderr

    said = run(f"--set=api_key={KEY}", status=1)
    assert "401 for ***" in said and "using ***" in said
    said += run(f"--set=api_key={KEY}2", status=2) + run(f"--set={KEY}", status=2)
    said += run("--force", "--set=api_key=x", f"--set=tries={KEY}", status=2)
    said += JobRequest(
        ["rayjobs", "map", "--set", f"a={KEY}", f"--set=b={KEY}"], "/", {}, True
    ).command_line()
    assert KEY not in said + json.dumps(status_of(project.out)) and "'a=***' '--set=b=***'" in said
    assert not [name for name, data in contents(project.out).items() if KEY.encode() in data]
