"""Which of a table's columns hold the video, the clip's id, its times, its text and its person's track."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rayjobs.console import printable, say
from rayjobs.errors import UsageError
from rayjobs.files import is_source_name
from rayjobs.inputs.tables import times
from rayjobs.inputs.tables.table import BLANKS, Cells, Table, plain_name
from rayjobs.settings import suggestion

ID = "videoid"
PATH = "path"
URL_NAMES = ("url", "videourl", "youtubeurl", "link")
_FILE_NAMES = (PATH, "videopath", "videofile", "file", "filename", "filepath")
USUAL_NAMES = {
    "video": (*_FILE_NAMES, ID, "video", "videoname", "youtubeid", "ytid", "yid", "vid", *URL_NAMES),
    "clip": ("clipid", "clip", "clipname", "segmentid"),
    "start": times.names_of("start", "begin"),
    "end": times.names_of("end", "stop"),
    "clips": ("span", "spans", "segment", "segments", "timestamp", "timestamps", "clips", "times"),
    "fps": ("fps", "framerate"),
    "text": (
        *("text", "sentence", "caption", "translation", "transcript", "rawtext", "gloss", "label"),
        *("narration", "sentences", "captions"),
    ),
}
_TRACK = "track"
_CLIP_TABLE = {"video", "start", "end"}  # With clip_id and track, these begin a table of `rayjobs clips`.
_TRACK_NUMBER = re.compile(r"([0-9]{1,9})(?:[.,]0+)?")
_VALUES = {"unit": times.UNITS, "decimal": ("point", "comma")}
_PAIRS = (("onset", "offset"), ("from", "to"))  # Alone, these mean other things.
_WLASL = "video=url,clip=videoid,start=framestart,end=frameend"
# Headers whose names alone would mislead, each with a column that gives it away.
_CORPORA = (
    # How2Sign, with its first times and its realigned ones
    ("sentenceid", "video=videoname,clip=sentencename,start=start,end=end"),
    ("sentenceid", "video=videoname,clip=sentencename,start=startrealigned,end=endrealigned"),
    ("yid", "video=yid,clip=vid"),  # OpenASL
    ("orth", "video=video,clip=name,start=,end=,text=translation"),  # PHOENIX
    ("gloss", _WLASL),
    ("signerid", "video=url,start=starttime,end=endtime"),  # MS-ASL
    ("nobodyfound", "video=video,clip=id"),  # `rayjobs stats`, of clips and of whole videos
    ("nobodyfound", "video=id"),
)

Chosen = Mapping[str, str]
"""What `--columns` says: a column's name for some of the roles. An empty name leaves that role out."""


class Columns(NamedTuple):
    """The place of each role's column."""

    video: int
    video_id: int | None  # beside a path
    clip: int | None
    start: int | None
    end: int | None
    text: int | None
    fps: int | None
    clips: int | None  # whose cells hold pairs of times
    track: int | None


class Roles(NamedTuple):
    columns: Columns
    are_whole: bool  # as the user, or the corpus's form, has said
    is_wlasl: bool


def parse_columns(columns: str | Chosen | None) -> Chosen:
    """From `video=A,start=B`, or the same as a mapping."""
    if isinstance(columns, str):
        pairs = [pair.partition("=") for pair in re.split(r",(?=[^,=]*=)", columns.strip(" ,")) if pair]
        if not all(equals for _, equals, _ in pairs):
            raise UsageError(f"--columns takes pairs such as video=NAME,start=FROM,end=TO, not '{columns}'")
        columns = {role.strip(): name.strip() for role, _, name in pairs}
    chosen = {role: str(name) for role, name in (columns or {}).items()}
    known = [*USUAL_NAMES, _TRACK, *_VALUES]
    for role, name in chosen.items():
        if role not in known:
            raise UsageError(f"--columns: '{role}' is not one of {', '.join(known)}{suggestion(role, known)}")
        if name not in _VALUES.get(role, [name]):
            raise UsageError(f"--columns: {role} is one of {', '.join(_VALUES[role])}, not '{name}'")
    return chosen


def track_in(cell: object) -> int | None:
    """Return the track that a cell names, or None. pandas and spreadsheets may have made 3.0 of a 3."""
    match = _TRACK_NUMBER.fullmatch(str(cell).strip(BLANKS))
    return int(match[1]) if match else None


@dataclass(frozen=True)
class Chooser:
    """Tells a table's header and its columns, by their names and by whether their cells name videos."""

    has_video: Callable[[str], bool]
    chosen: Chosen = field(default_factory=dict)
    wants_tracks: bool = False

    @property
    def wants_whole_videos(self) -> bool:
        return "" in (self.chosen.get("start"), self.chosen.get("end"), self.chosen.get("clips"))

    @property
    def counts_columns(self) -> bool:
        """Whether the user has given the videos' column by its number."""
        return self.chosen.get("video", "").isdecimal()

    def names_video(self, cell: object) -> bool:
        """Be it missing."""
        name = cell.strip(BLANKS) if isinstance(cell, str) else ""
        return bool(name) and (is_source_name(name) or self.has_video(name))

    def rank(self, cells: Sequence[Any]) -> int:
        """How much like a header a row is. Zero if it names no column of videos."""
        names = set(map(plain_name, cells))
        typed = self._typed_names()
        if names.isdisjoint(USUAL_NAMES["video"]) and names.isdisjoint(typed) and "nobodyfound" not in names:
            return 0
        return 2 * len(names & typed.union(*USUAL_NAMES.values())) + (ID in names or PATH in names) or 1

    def header_among(self, top: Sequence[Cells]) -> Cells | None:
        """The first of the rows with the most known names, since a title or a row may hold one too."""
        if self.counts_columns:
            return None
        ranked = sorted((row for row in top if self.rank(row[1])), key=lambda row: -self.rank(row[1]))
        known = self._typed_names().union(*USUAL_NAMES.values())
        for line, cells in ranked:
            others = (cell for cell in cells if plain_name(cell) not in known)
            # A video may be called as a column is, such as `face`. But no row has three known names.
            if self.rank(cells) >= 6 or not any(map(self.names_video, others)):
                return line, cells
        return None

    def choose(self, table: Table) -> Roles:
        roles = _Choice(table, self).roles()
        taken = {role: place for role, place in roles.columns._asdict().items() if place is not None}
        pairs = (f"{role.replace('video_id', 'id')}={table.header[place]}" for role, place in taken.items())
        if len(table.header) > 1:
            say(printable(f"{table.path}: columns {', '.join(pairs)}"))
        return roles

    def _typed_names(self) -> set[str]:
        return {plain_name(name) for role, name in self.chosen.items() if name and role in USUAL_NAMES}


def columns_flag(**names: str) -> str:
    return f"--columns {shlex.quote(','.join(f'{role}={name}' for role, name in names.items()))}"


def refusal(table: Table, cause: str, remedy: str) -> UsageError:
    columns = ", ".join(filter(None, table.header))
    return UsageError(printable(f"{table.path}: {cause}. Its columns are {columns}. Add {remedy}"))


class _Choice:
    def __init__(self, table: Table, chooser: Chooser) -> None:
        self._table = table
        self._chooser = chooser
        self._names = list(map(plain_name, table.header))

    def roles(self) -> Roles:
        chosen = self._chooser.chosen
        form = self._form()
        wanted = {**parse_columns(form), **chosen}
        if self._chooser.wants_whole_videos and parse_columns(form).get("start") != "":
            own = {} if form == _WLASL else {"clip": "", "text": ""}  # A clip's are not its video's.
            wanted = {**wanted, **own, **chosen, "start": "", "end": "", "clips": ""}
        if self._table.is_numbered and "video" not in chosen:
            wanted = self._without_header() | wanted
        if wanted.get("clips") in self._table.unpacked:
            del wanted["clips"]
        video = self._named("video", wanted["video"]) if wanted.get("video") else self._video()
        start, end, clips = self._times(wanted)
        clip, text = (self._role(role, wanted.get(role)) for role in ("clip", "text"))
        fps = None if times.is_number(wanted.get("fps", "")) else self._role("fps", wanted.get("fps"))
        video_id = self._place(ID) if self._names[video] in _FILE_NAMES else None
        is_timed = start is not None or clips is not None
        track = self._track(is_timed) if self._chooser.wants_tracks else None
        columns = Columns(video, video_id, clip, start, end, text, fps if is_timed else None, clips, track)
        return Roles(columns, wanted.get("start") == "", form == _WLASL and self._names[video] == "url")

    def _form(self) -> str:
        if plain_name(self._chooser.chosen.get("video", "")) == ID:
            return ""
        forms = (form for sign, form in _CORPORA if sign in self._names)
        return next((one for one in forms if {*parse_columns(one).values()} <= {"", *self._names}), "")

    def _without_header(self) -> dict[str, str]:
        """A video and perhaps a label can be read in one way only."""
        table = self._table
        filled = [place for place in range(len(self._names)) if table.sampled(place)]
        has_times = len(filled) > 1 and any(map(times.is_plainly_time, table.sampled(filled[1])))
        if filled in ([0], [0, 1]) and not has_times and self._finds_videos(0):
            return {"video": "1", "text": "2" if filled[1:] else ""}
        video = next(filter(self._finds_videos, filled), 0)
        remedy = f"a header, or number the columns, as in {columns_flag(video=str(video + 1), text='N')}"
        raise refusal(table, "it is a table, and its header is missing", remedy)

    def _video(self) -> int:
        usual = self._usual("video")
        if any(self._names[place] in _FILE_NAMES for place in usual):
            usual = [place for place in usual if self._names[place] != ID]
        if usual[1:]:
            usual = list(filter(self._finds_videos, usual)) or usual
        usual = [place for place in usual if self._names[place] not in URL_NAMES] or usual
        if usual:
            return self._only("video", usual)
        likely = next(filter(self._finds_videos, range(len(self._names))), 0)
        remedy = columns_flag(video=self._table.header[likely])
        if self._table.sample and self._table.sample[0][0] > 1:
            remedy += f", or {columns_flag(video=str(likely + 1))} if the first line is a row and no header"
        raise refusal(self._table, "it is a table, and no column is known to name the videos", remedy)

    def _times(self, wanted: Chosen) -> tuple[int | None, int | None, int | None]:
        if wanted.get("clips"):
            return None, None, self._named("clips", wanted["clips"])
        start, end = (self._role(role, wanted.get(role)) for role in ("start", "end"))
        if start is None and end is None and "start" not in wanted:
            return self._other_times()
        for role, place, other in (("start", start, "end"), ("end", end, "start")):
            if place is not None and None in (start, end):
                cause = (
                    f"{self._table.header[place]} would give each clip's {role}, but no column its {other}"
                )
                raise refusal(
                    self._table, cause, f"--columns {other}=NAME, or --columns {role}= for whole videos"
                )
        return start, end, None

    def _other_times(self) -> tuple[int | None, int | None, int | None]:
        for pair in _PAIRS:
            start, end = map(self._place, pair)
            if start is not None and end is not None and any(map(times.is_time, self._table.sampled(start))):
                return start, end, None
        listing = [one for one in self._usual("clips") if any(map(times.pairs_in, self._table.sampled(one)))]
        return None, None, self._only("clips", listing) if listing else None

    def _track(self, is_timed: bool) -> int | None:
        """In other tables than those of `rayjobs clips`, a track may be a song or a channel of sound."""
        if _TRACK in self._chooser.chosen:
            return self._role(_TRACK, self._chooser.chosen[_TRACK])
        place = self._place(_TRACK)
        if place is None or not is_timed:
            return None
        cells = self._table.sampled(place)
        has_numbers = any(track_in(cell) is not None for cell in cells)
        signs = ("clipid" in self._names, _CLIP_TABLE.issubset(self._names))
        if all(signs) and (has_numbers or all(str(cell) == "nan" for cell in cells)):
            return place
        if any(signs) and has_numbers:  # It may be ours, with a column dropped or renamed.
            name = self._table.header[place]
            remedy = f"{columns_flag(track=name)} if it does, or --columns track= if not"
            raise refusal(self._table, f"{name} may number the person to follow in each clip", remedy)
        return None

    def _role(self, role: str, name: str | None) -> int | None:
        if name is not None:
            return self._named(role, name) if name else None
        usual = self._usual(role)
        if role in ("start", "end") and usual:  # Seconds are the least in doubt, and frames the most.
            ranks = [times.UNITS.index(times.unit_in(self._table.header[one]) or "seconds") for one in usual]
            usual = [place for place, rank in zip(usual, ranks, strict=True) if rank == min(ranks)]
        return self._only(role, usual[:1] if role in ("text", "fps") else usual) if usual else None

    def _named(self, role: str, name: str) -> int:
        header = self._table.header
        place = header.index(name) if name in header else self._place(plain_name(name))
        if place is None:
            raise refusal(self._table, f"it has no column '{name}'", f"--columns {role}=NAME")
        return place

    def _only(self, role: str, places: list[int]) -> int:
        if places[1:]:
            names = [self._table.header[place] for place in places]
            remedy = " or ".join(columns_flag(**{role: name}) for name in names)
            raise refusal(self._table, f"{' and '.join(names)} could each give the {role}", remedy)
        return places[0]

    def _usual(self, role: str) -> list[int]:
        return [self._names.index(name) for name in USUAL_NAMES[role] if name in self._names]

    def _place(self, name: str) -> int | None:
        return self._names.index(name) if name in self._names else None

    def _finds_videos(self, place: int) -> bool:
        names = dict.fromkeys(str(cell).strip(BLANKS) for cell in self._table.sampled(place))
        test = self._chooser.names_video if self._table.is_numbered else self._chooser.has_video
        return any(map(test, list(names)[:20]))
