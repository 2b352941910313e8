"""WebVTT and SubRip files as clips of a dataset's videos."""

import glob
import html
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from rayjobs.dataset.clips import Clip
from rayjobs.errors import UsageError
from rayjobs.files import is_video_name, read_typed_text, refuse_url, split_suffix
from rayjobs.inputs.entries import Entry, distinct
from rayjobs.inputs.folders import Folder
from rayjobs.inputs.matching import TwoCandidates, download_id
from rayjobs.inputs.results import ResultNames
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, names_in

if TYPE_CHECKING:
    from pysubs2 import SSAFile

_SUFFIXES = (".vtt", ".srt")
_MAX_BYTES = 2**26
_LANGUAGE = re.compile(r"\.[A-Za-z]{2,}([-_]\w+)*")
_TAGS = "b|i|u|s|c|v|lang|ruby|rt|font|span|br|em|strong"  # Not any word, or a<b would open a tag.
_MARKUP = re.compile(
    rf"</?({_TAGS})(\.[\w.-]*)?(\s+\w+\s*=[^<>]*)?\s*/?>|<(v|lang)[\s.][^<>]*>|<[0-9:.]+>|\{{\\[^{{}}]*\}}",
    re.I,
)
_WORD_TIME = re.compile(r"<[0-9:.]+><c>")
_VTT_NOTE = re.compile(r"(?<=\n\n)(NOTE|STYLE|REGION)\b.*(\n(?!.*\d:\d.*-->).+)*")
_VTT_CUE_NAME = re.compile(r"(?<=\n\n)(?!.*-->).+\n(?=.*\d:\d.*-->)")
_LIKE_TIMES = re.compile(r"^([ \t]*\S*\d:\S+[ \t]*[-\u2013\u2014]+[ \t]*>|.*-->[ \t]*\S*\d:\d).*", re.M)
_ROLLING_STEP_MS = 20


def read_captions(place: Path, results: ResultNames) -> tuple[list[Entry], dict[str, str]]:
    """Return the clips, and the cause for each file or cue that is left out.

    Args:
        place: A folder with its subfolders, a file, or a pattern such as videos/*.en.vtt.
    """
    entries = []
    skipped: dict[str, str] = {}
    for video_id, path in _files_by_video(place, results, skipped).items():
        try:
            entries += distinct(path, _cues(path, video_id, skipped))
        except UsageError as error:
            skipped[str(path)] = str(error).removeprefix(str(path)).lstrip(":, ")
    return entries, skipped


def _files_by_video(place: Path, results: ResultNames, skipped: dict[str, str]) -> dict[str, Path]:
    refuse_url(place)
    refresh_from_root(place)
    if is_folder(place):
        top, paths = place, list(_files_under(place))
    else:
        top = next((one for one in place.parents if exists(one)), Path())
        paths = [place] if exists(place) else [*map(Path, glob.glob(str(place), recursive=True))]  # noqa: PTH207
    folder_at = cache(lambda folder: Folder(str(folder.absolute()), listed=True))
    found: dict[str, Path] = {}
    for path in sorted(one for one in paths if one.suffix.lower() in _SUFFIXES and one.name[0] != "."):
        try:
            names = list(_names_of(path, top, folder_at(path.parent)))
            video_id = next((one.id for name in names for one in results.look_up(name)), None)
        except TwoCandidates as error:
            raise UsageError(f"{path}: {error}") from None
        if video_id is None:
            skipped[str(path)] = results.why_missing(names[-1])
        elif found.setdefault(video_id, path) != path:
            raise UsageError(
                f"{found[video_id]} and {path} are both captions of '{video_id}'; "
                f"choose with a pattern, such as '{path.parent}/*{''.join(path.suffixes[-2:])}'"
            )
    if not found:
        raise UsageError(f"{place}: no .vtt or .srt file here is named after a video of the dataset")
    return found


def _files_under(folder: Path, depth: int = 16) -> Iterator[Path]:
    yield from (folder / name for name in names_in(folder))
    for name in names_in(folder, only_folders=True) if depth else ():
        if not (name.startswith(".") or (folder / name).is_symlink()):
            yield from _files_under(folder / name, depth - 1)


def _names_of(path: Path, top: Path, folder: Folder) -> Iterator[str]:
    """Of the video that a file may be the captions of. One that lies beside it is the only choice."""
    stem, language = split_suffix(path.stem)
    stems = [path.stem, stem] if _LANGUAGE.fullmatch(language) or is_video_name(path.stem) else [path.stem]
    beside = next((name for one in stems for name in folder.videos_with_id(one)), None)
    if beside:
        stems = [split_suffix(beside)[0]]
    stems += filter(None, list(map(download_id, stems)))
    suffix = split_suffix(beside)[1] if beside else ""
    prefix = folder.prefix if beside else "".join(f"{part}/" for part in path.parent.relative_to(top).parts)
    return (prefix + one + suffix for one in stems)


def _cues(path: Path, video_id: str, skipped: dict[str, str]) -> Iterator[Entry]:
    text = read_typed_text(path, _MAX_BYTES)
    cues = [(cue, _plain_lines(cue.text)) for cue in _parse(text, path.suffix.lower())]
    if not cues:
        raise UsageError(f"{path}: it has no cue: no line has times, as in 00:01.000 --> 00:02.500")
    is_rolling = bool(_WORD_TIME.search(text)) or any(
        0 <= cue.duration <= _ROLLING_STEP_MS and own[-1:] == before[-1:] != []
        for (_, before), (cue, own) in pairwise(cues)
    )
    shown: list[str] = []
    for number, (cue, own) in enumerate(cues, 1):
        new = own[1:] if is_rolling and own[:1] == shown[-1:] else own  # YouTube repeats the line before.
        shown = own or shown
        if new and cue.end <= cue.start:
            skipped[f"{path}, cue {number}"] = "its times can't be read, or it does not end after it starts"
        elif new:
            clip = Clip(video_id, cue.start / 1000, cue.end / 1000)
            yield Entry(clip.default_id, video_id, number, clip, " ".join(new))


def _parse(text: str, suffix: str) -> "SSAFile":
    from pysubs2 import SSAFile
    from pysubs2.formats import get_format_class

    is_vtt = text.lstrip().startswith("WEBVTT") or (suffix == ".vtt" and not re.search(r":\d\d,\d+ *-", text))
    form = "vtt" if is_vtt else "srt"
    timestamp = get_format_class(form).TIMESTAMP  # type: ignore[attr-defined]

    def readable(times: re.Match[str]) -> str:
        """The library would read 1.50 as 1.05, and add a cue with bad times to the one before it."""
        line = re.sub(r"(:\d\d\.\d\d)\b", r"\g<1>0", times[0])
        line = line if len(timestamp.findall(line)) == 2 else "00:00:01.000 --> 00:00:00.000"
        return f"\n0\n{line}" if is_vtt else line

    if not re.search(r".\n.", text):  # Every line end was doubled.
        text = text.replace("\n\n", "\n")
    if is_vtt:  # The library would add notes and cues' names to the text before them.
        text = _VTT_CUE_NAME.sub("", _VTT_NOTE.sub("", text))
    # It takes a cue's last line of digits for the next cue's number, so each gets one to spare.
    text = _LIKE_TIMES.sub(readable, text).rstrip() + "\n\n0\n"
    return SSAFile.from_string(text, form, keep_html_tags=True)


def _plain_lines(text: str) -> list[str]:
    return list(filter(None, (html.unescape(_MARKUP.sub("", line)).strip() for line in text.split(r"\N"))))
