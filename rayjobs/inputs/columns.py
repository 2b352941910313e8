"""Which of a table's columns hold the video, the clip's id, its times and its text."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rayjobs.console import printable, say
from rayjobs.errors import UsageError
from rayjobs.settings import suggestion

ID, PATH = "videoid", "path"
_FILE_NAMES = (PATH, "videopath", "videofile", "file", "filename", "filepath")
USUAL_NAMES = {
    "video": (*_FILE_NAMES, ID, "video", "videoname", "youtubeid", "ytid", "yid", "vid"),
    "clip": ("clipid", "clip", "clipname", "segmentid"),
    "start": ("start", "starttime", "timestart", "starts", "startsec", "startseconds", "begin"),
    "end": ("end", "endtime", "timeend", "ends", "endsec", "endseconds", "stop"),
    "text": ("text", "sentence", "caption", "translation", "transcript", "rawtext", "gloss", "label"),
}
# Headers whose names alone would mislead, each with a column that gives it away.
_CORPORA = (
    # How2Sign, with its first times and its realigned ones
    ("sentenceid", "video=videoname,clip=sentencename,start=start,end=end"),
    ("sentenceid", "video=videoname,clip=sentencename,start=startrealigned,end=endrealigned"),
    ("yid", "video=yid,clip=vid"),  # OpenASL
    ("orth", "video=video,clip=name,start=,end=,text=translation"),  # PHOENIX
)
_DECORATION = re.compile(r"""[\s"'_\ufeff()-]""")
_OF_CLIPS = ("clip", "start", "end")
_SAMPLED_ROWS = 20

Chosen = Mapping[str, str]
"""A column's name for some of the roles in USUAL_NAMES. An empty name leaves that role out."""


class Row(NamedTuple):
    line: int
    name: str
    """The video's id or path."""
    video_id: str = ""
    """Given where a table has an id beside the path."""
    clip_id: str = ""
    start: str = ""
    end: str = ""
    text: str = ""
    fault: str = ""
    may_be_title: bool = False
    cells: Mapping[str, Any] | None = None
    """By column, if the Chooser keeps them."""


class Places(NamedTuple):
    """The column of each of Row's fields, in its order."""

    video: int
    video_id: int | None
    clip: int | None
    start: int | None
    end: int | None
    text: int | None


def plain_name(cell: str) -> str:
    return _DECORATION.sub("", cell[:100]).lower()


def parse_columns(columns: str | Chosen | None) -> Chosen:
    """From `video=A,start=B`, or the same as a mapping."""
    if isinstance(columns, str):
        pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", columns.strip(" ,")) if pair]
        if not all(equals for _, equals, _ in pairs):
            raise UsageError(f"--columns takes pairs such as video=NAME,start=FROM,end=TO, not '{columns}'")
        columns = {role.strip(): name.strip() for role, _, name in pairs}
    for role in columns or ():
        if role not in USUAL_NAMES:
            roles = ", ".join(USUAL_NAMES)
            raise UsageError(f"--columns: '{role}' is not one of {roles}{suggestion(role, USUAL_NAMES)}")
    return dict(columns or {})


@dataclass(frozen=True)
class Chooser:
    manifest: Path
    names_video: Callable[[str], bool]
    chosen: Chosen = field(default_factory=dict)
    keeps_cells: bool = False  # They take much memory in a large table.

    def rank(self, cells: Sequence[str]) -> tuple[int, bool] | None:
        """How much like a header a line is, or None if it names no column of videos."""
        names, typed = set(map(plain_name, cells)), set(map(plain_name, filter(None, self.chosen.values())))
        if names.isdisjoint(USUAL_NAMES["video"]) and names.isdisjoint(typed):
            return None
        return len(names & typed.union(*USUAL_NAMES.values())), ID in names or PATH in names

    def choose(self, header: Sequence[str], sample: Sequence[Sequence[str]]) -> Places:
        """`sample` is the first rows."""
        table = _Table(self.manifest, [name.strip() for name in header], sample, self.names_video)
        places = table.places(self.chosen)
        if len(header) > 1:
            table.announce(places)
        return places


class _Table:
    def __init__(
        self,
        path: Path,
        header: list[str],
        sample: Sequence[Sequence[str]],
        names_video: Callable[[str], bool],
    ) -> None:
        self._path, self._header, self._sample, self._names_video = path, header, sample, names_video
        self._names = list(map(plain_name, header))
        forms = (parse_columns(form) for sign, form in _CORPORA if sign in self._names)
        self._form = next((form for form in forms if {*form.values()} <= {"", *self._names}), {})

    def places(self, chosen: Chosen) -> Places:
        form = self._form if "video" not in chosen or plain_name(chosen["video"]) != ID else {}
        if "" in (chosen.get("start"), chosen.get("end")):
            # Whole videos are wanted, and a clip's id and text are not theirs.
            form = form if form.get("start") == "" else {**form, "clip": "", "text": ""}
            form = {**form, "start": "", "end": ""}
        found = {role: self._find(role, {**form, **chosen}.get(role)) for role in USUAL_NAMES}
        video = found.pop("video")
        if video is None:
            raise self._error("no column is known to name the videos", self._flag({"video": 0}))
        for role, other in (("start", "end"), ("end", "start")):
            if (place := found[role]) is not None and found[other] is None:
                cause = f"{self._header[place]} would give each clip's {role}, but no column its {other}"
                raise self._error(cause, f"--columns {other}=NAME, or --columns {role}= for whole videos")
        return Places(video, self._id_beside(video), **found)

    def announce(self, places: Places) -> None:
        taken = {role: place for role, place in places._asdict().items() if place is not None}
        pairs = (f"{role.replace('video_id', 'id')}={self._header[place]}" for role, place in taken.items())
        say(printable(f"{self._path}: columns {', '.join(pairs)}"))

    def _find(self, role: str, name: str | None) -> int | None:
        if name:
            place = self._header.index(name) if name in self._header else self._place(plain_name(name))
            if place is None:
                raise self._error(f"it has no column '{name}'", f"--columns {role}=NAME")
            return place
        usual = self._usual(role) if name is None else []
        if role == "video" and any(self._names[place] in _FILE_NAMES for place in usual):
            usual = [place for place in usual if self._names[place] != ID]
        if role == "video" and usual[1:]:
            usual = list(filter(self._finds_videos, usual)) or usual
        if usual[1:] and role != "text":
            cause = f"{' and '.join(self._header[place] for place in usual)} could each give the {role}"
            raise self._error(cause, " or ".join(self._flag({role: place}) for place in usual))
        return next(iter(usual), None)

    def _id_beside(self, video: int) -> int | None:
        return self._place(ID) if self._names[video] in _FILE_NAMES else None

    def _usual(self, role: str) -> list[int]:
        return [self._names.index(name) for name in USUAL_NAMES[role] if name in self._names]

    def _place(self, *names: str) -> int | None:
        return next((self._names.index(name) for name in names if name in self._names), None)

    def _finds_videos(self, place: int) -> bool:
        cells = (row[place].strip() for row in self._sample[:_SAMPLED_ROWS] if place < len(row))
        return any(map(self._names_video, filter(None, dict.fromkeys(cells))))

    def _flag(self, places: Mapping[str, int]) -> str:
        return (
            f"--columns {shlex.quote(','.join(f'{role}={self._header[at]}' for role, at in places.items()))}"
        )

    def _error(self, cause: str, remedy: str) -> UsageError:
        columns = ", ".join(filter(None, self._header))
        return UsageError(printable(f"{self._path}: {cause}. Its columns are {columns}. Add {remedy}"))
