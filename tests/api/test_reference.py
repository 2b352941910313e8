"""Every public name explains itself, its examples run, and docs/python.md says the same."""

import inspect
import runpy
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from PIL import Image

import rayjobs
from tests.support.videos import make_video

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "docs/update_python.py"))
DOCUMENTED = dict(SCRIPT["documented"]())


def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["page"](), "run python docs/update_python.py"


def test_the_page_has_every_public_name():
    assert set(rayjobs.__all__) <= DOCUMENTED.keys() & set(dir(rayjobs))


@pytest.mark.parametrize("name", DOCUMENTED)
def test_a_docstring_has_its_arguments_its_result_and_an_example(name):
    thing = DOCUMENTED[name]
    sections = SCRIPT["sections_of"](thing)
    assert sections[""] and ">>> " in sections["Example"]
    described = [one for names, _ in SCRIPT["entries_of"](sections.get("Args", "")) for one in names]
    assert sorted(described) == sorted(one.name for one in SCRIPT["parameters_of"](thing) or ())
    if inspect.isfunction(thing):
        assert sections.keys() & {"Returns", "Yields"}


@pytest.mark.slow
def test_the_examples_run(tmp_path, holistic_model, samples):
    """Not on the shared Ray, whose GPUs are not real."""
    frames = [image for _, image in islice(rayjobs.read_frames(samples["one_person"], size=(270, 480)), 20)]
    Image.fromarray(frames[0]).save(tmp_path / "photo.jpg", quality=95)
    make_video(tmp_path / "videos/walk.mp4", frames[:12])
    make_video(tmp_path / "videos/jump.mp4", frames[12:])
    command = [sys.executable, Path(__file__).with_name("run_examples.py"), SCRIPT["PAGE"]]

    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    count = sum(inspect.getdoc(thing).count(">>> ") for thing in DOCUMENTED.values())
    assert done.stdout == f"{count} passed, 0 failed\n", done.stdout + done.stderr
