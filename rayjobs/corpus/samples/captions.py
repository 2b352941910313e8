"""WebVTT and SubRip files as rows of clips."""

import glob
import html
import re
from collections.abc import Container, Iterator
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text
from rayjobs.inputs.columns import Row
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, names_in

_SUFFIXES = (".vtt", ".srt")
_MAX_BYTES = 2**26
_TIMES = re.compile(r"\s*([-0-9]\S*?)\s*-->\s*(\S*).*")
_MARKUP = re.compile(r"</?[a-zA-Z][^<>]*>|<[0-9:.]+>|\{\\[^{}]*\}")
_WORD_TIME = re.compile(r"<[0-9:.]+><c>")
_DOWNLOADED = re.compile(r".*\[([^][]+)\]", re.DOTALL)


def caption_files(place: Path, video_ids: Container[str]) -> dict[str, Path]:
    """By video. `place` is a folder, a file, or a pattern such as videos/*.en.vtt."""
    refresh_from_root(place)
    if is_folder(place):
        paths = [place / name for name in names_in(place)]
    else:
        paths = [place] if exists(place) else [*map(Path, glob.glob(str(place)))]  # noqa: PTH207
    found: dict[str, Path] = {}
    for path in sorted(one for one in paths if one.suffix.lower() in _SUFFIXES and one.name[0] != "."):
        names = [path.stem, Path(path.stem).stem]  # The second lacks its language.
        names += [match[1] for name in names if (match := _DOWNLOADED.fullmatch(name))]
        video_id = next((name for name in names if name in video_ids), None)
        if video_id and found.setdefault(video_id, path) != path:
            raise UsageError(
                f"{found[video_id]} and {path} are both captions of '{video_id}'; "
                f"choose with a pattern, such as '{path.parent}/*{''.join(path.suffixes[-2:])}'"
            )
    if not found:
        raise UsageError(f"{place}: no .vtt or .srt file here is named after a video of the dataset")
    return found


def cues(path: Path, video_id: str) -> Iterator[Row]:
    text = read_typed_text(path, _MAX_BYTES)
    lines, shown = text.split("\n"), list[str]()
    starts = [(at, times) for at, line in enumerate(lines) if (times := _TIMES.fullmatch(line))]
    if not starts and text.strip() and not text.lstrip().startswith("WEBVTT"):
        raise UsageError(f"{path}: not captions: no line has times, as in 00:01.000 --> 00:02.500")
    is_rolling = bool(_WORD_TIME.search(text))  # YouTube's automatic captions repeat the line before.
    for (at, times), stop in zip(starts, [*(at for at, _ in starts[1:]), len(lines)], strict=False):
        block = lines[at + 1 : stop]
        # A space alone is a line of a cue in YouTube's files, and a stray in those that people save.
        ends = (n for n, line in enumerate(block) if not (line if is_rolling or not n else line.strip()))
        plain = (html.unescape(_MARKUP.sub("", line)).strip() for line in block[: next(ends, len(block))])
        own = list(filter(None, plain))
        new, shown = own[1:] if is_rolling and own[:1] == shown[-1:] else own, own or shown
        if new:
            yield Row(at + 1, video_id, start=times[1], end=times[2], text=" ".join(new))
