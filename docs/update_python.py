"""Write docs/python.md from the docstrings of the public names. Run it after changing one of those."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import rayjobs
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.poses import Frame, Poses
from rayjobs.people import People
from rayjobs.python_calls import RunResult

PAGE = Path(__file__).with_name("python.md")
INTRODUCTION = """\
# Python reference

<!-- Written by docs/update_python.py. Change the docstring, and run that script. -->

`help(rayjobs.load)`, or `rayjobs.load?` in a notebook, shows the same text as this page.
The package is typed. [The notebook](../examples/first_poses.ipynb) is a short tour, and
[Formats](formats.md) describes the files.

A test runs these examples in order, after `import rayjobs`. Its folder has `photo.jpg`, two short clips
of one person (`videos/walk.mp4` and `videos/jump.mp4`), and their poses in `dataset`.
"""
TOPICS: dict[str, list[Any]] = {
    "Pictures and single videos": [rayjobs.Estimator, People, rayjobs.draw, rayjobs.read_frames],
    "Datasets": [rayjobs.extract_poses, RunResult, rayjobs.load, Poses, Frame, Meta],
    "Training": [rayjobs.Corpus, rayjobs.collate],
    "Your own stage": [rayjobs.map_videos, rayjobs.Stage, rayjobs.Video],
    "Errors": [rayjobs.RayjobsError, rayjobs.VideoError],
}
INTERNAL = {"People.scaled", "People.nobody", "People.concatenate", "Meta.stored", "Meta.parse"}
"""Members that only rayjobs itself calls."""
_CONSTRUCTED = (rayjobs.Estimator, rayjobs.Corpus)
_TABLES = {"Args": ("Argument", "Meaning"), "Attributes": ("Attribute", "Holds")}
_WIDTH = 110


def members_of(owner: Any) -> Iterator[tuple[str, Any]]:
    """A class's own public methods and properties, under their full names."""
    for name, member in vars(owner).items() if inspect.isclass(owner) else ():
        full_name = f"{owner.__name__}.{name}"
        is_code = callable(member) or isinstance(member, property | cached_property)
        if is_code and (name == "__call__" or not name.startswith("_")) and full_name not in INTERNAL:
            yield full_name, member


def documented() -> Iterator[tuple[str, Any]]:
    """Everything on the page, in its order."""
    for things in TOPICS.values():
        for thing in things:
            yield thing.__name__, thing
            yield from members_of(thing)


def parameters_of(thing: Any) -> list[inspect.Parameter] | None:
    """None for what users don't call."""
    if not (inspect.isfunction(thing) or thing in _CONSTRUCTED):
        return None
    parameters = inspect.signature(thing).parameters.values()
    return [one.replace(annotation=one.empty) for one in parameters if one.name != "self"]


def sections_of(thing: Any) -> dict[str, str]:
    """A docstring's parts by heading. The opening text has the heading ""."""
    opening, *rest = re.split(r"^([A-Z][a-z]+):\n", inspect.getdoc(thing) or "", flags=re.MULTILINE)
    pairs = zip(["", *rest[::2]], [opening, *rest[1::2]], strict=True)
    return {heading: textwrap.dedent(text).strip() for heading, text in pairs}


def entries_of(section: str) -> list[tuple[list[str], str]]:
    """The names and the text of each "a, b: text", whose further lines are indented."""
    lines = re.sub(r"\n +", " ", section).splitlines()
    return [(names.split(", "), text) for names, text in (line.split(": ", 1) for line in lines)]


def _markdown(name: str, thing: Any) -> Iterator[str]:
    parameters = parameters_of(thing)
    if parameters is not None:
        prefix = "rayjobs." if name in rayjobs.__all__ else ""
        call = f"{prefix}{name}{inspect.Signature(parameters)}"
        yield f"```text\n{textwrap.fill(call, _WIDTH, subsequent_indent='    ', break_on_hyphens=False)}\n```"
    for heading, text in sections_of(thing).items():
        if heading in _TABLES:
            rows = (f"| `{'`, `'.join(names)}` | {meaning} |" for names, meaning in entries_of(text))
            yield "\n".join([f"| {' | '.join(_TABLES[heading])} |", "|---|---|", *rows])
        elif heading == "Example":
            yield f"```pycon\n{text}\n```"
        elif heading == "Raises":
            yield "\n".join(f"**Raises** `{names[0]}`: {when}" for names, when in entries_of(text))
        else:
            yield f"**{heading}:** {text}" if heading else text


def page() -> str:
    contents = ["| Topic | Names |", "|---|---|"]
    blocks = []
    for topic, things in TOPICS.items():
        links = (f"[`{thing.__name__}`](#{thing.__name__.lower()})" for thing in things)
        contents.append(f"| {topic} | {', '.join(links)} |")
        for thing in things:
            blocks += [f"## `{thing.__name__}`", *_markdown(thing.__name__, thing)]
            for name, member in members_of(thing):
                blocks += [f"### `{name}`", *_markdown(name, member)]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(contents), *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
