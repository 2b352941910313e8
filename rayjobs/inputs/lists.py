"""A list of videos, one a line, as people type it."""

import re
from itertools import islice, takewhile
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.files import is_source_name
from rayjobs.inputs.tables import times
from rayjobs.inputs.tables.columns import ID, PATH, Chooser
from rayjobs.inputs.tables.rows import Row, Rows, refuse_lost_value
from rayjobs.inputs.tables.table import BLANKS, SAMPLED_ROWS, Table, plain_name

_MAX_TITLE_LINES = 3
_CHECKED_LINES = 16
_IS_A_TABLE = (
    "it is a table, with spaces between its columns and no known header. "
    "Add a header, or number the columns, as in --columns video=1,start=2,end=3"
)
_QUOTED = re.compile(r"""(["'])(.*)\1|[\u201c\u2018](.*)[\u201d\u2019]""")
_COMMENT = re.compile(r"(?<=\s)#(?![0-9])")  # "Lesson #2" is a name.
_MAX_COMMENT_MARKS = 8
_MAX_GAPS = 64
_MARKUP = re.compile(r"""[#"'\u201c\u2018\\]""")
_WORDS = re.compile(r"\s[^\W\d]|:$|^[-=]{3,}$")  # "lesson 2" is a name
_PATH_SLASH = re.compile(r"/(?![0-9])")  # not a date's


def list_rows(path: Path, lines: list[str], chooser: Chooser) -> Rows:
    for number, line in enumerate(lines, 1):
        refuse_lost_value(path, number, line)
    names = [(number, line.strip(BLANKS)) for number, line in enumerate(lines, 1) if not is_comment(line)]
    top = names[:SAMPLED_ROWS]
    header = next((one for one in top if _is_header(one[1], one is top[0], chooser)), (0, ""))
    if top and not header[1] and any(chooser.chosen.values()):
        chooser.choose(Table(path, [top[0][1]], []))  # It refuses them, and names the only column.
    rows = [number for number, name in top[:_CHECKED_LINES] if name.split()[1:] and _is_row(name, chooser)]
    if 2 * len(rows) >= len(top[:_CHECKED_LINES]) > 0:
        raise UsageError(f"{path}, line {rows[0]}: {_IS_A_TABLE}")
    title_end = header[0] or _title_end(top)
    # Lists that were joined repeat their header.
    return Rows([Row(at, name, may_be_title=at <= title_end) for at, name in names if name != header[1]])


def is_comment(line: str) -> bool:
    """Or blank."""
    text = line.lstrip(BLANKS)
    return not text or text.startswith(("#", "```"))


def is_list_line(line: str, chooser: Chooser) -> bool:
    """Whether it names a video as a whole, or a file before a space and a label."""
    line = line.strip(BLANKS)
    labelled = (name for name, _ in splits(line) if line[len(name)] == " ")
    return any(map(is_source_name, labelled)) or any(map(chooser.has_video, readings(line)))


def readings(text: str) -> list[str]:
    """What `text` may name, the most literal first. Quotes and `#` also occur in real names."""
    if not _MARKUP.search(text):
        return [text]
    marks = islice(_COMMENT.finditer(text), _MAX_COMMENT_MARKS)
    found = [text, text[1:]] if re.match("'[-=+@][^']*$", text) else []  # As `stats` guards an id.
    is_guarded = bool(found)
    for cut in [None, *reversed([mark.start() for mark in marks])]:
        found.append(text[is_guarded:cut].strip(BLANKS))
        if quoted := _QUOTED.fullmatch(found[-1]):
            inner = quoted[2] or quoted[3] or ""
            found += [inner, inner.strip(BLANKS)]
            if text[0] not in inner:  # A `#` further left lies inside the quotes.
                break
    return found + [name.replace("\\", "/") for name in found] if "\\" in text else found


def splits(text: str) -> list[tuple[str, str]]:
    """A line such as mmaction2's `clip.mp4 3`, cut into a name and a label at each gap in turn."""
    gaps = islice(re.finditer(r"[\s,;|]+", text), _MAX_GAPS)
    return [(text[: gap.start()], text[gap.end() :]) for gap in gaps if gap.start()]


def _is_header(name: str, is_first: bool, chooser: Chooser) -> bool:
    """A list may well name a video that is called "video"."""
    is_known = plain_name(name) == "id" or chooser.rank([name])
    return plain_name(name) in (ID, PATH) or bool(is_first and is_known and not chooser.has_video(name))


def _is_row(line: str, chooser: Chooser) -> bool:
    """Whether it names a video only in part, or goes on with times."""
    if not is_list_line(line, chooser):
        return any(map(chooser.has_video, line.split()[:_CHECKED_LINES]))
    label = next((label for name, label in splits(line) if is_source_name(name)), "").split()
    return bool(label[1:]) and times.is_time(label[0]) and any(map(times.is_plainly_time, label[:2]))


def _title_end(top: list[tuple[int, str]]) -> int:
    """The last line of a title, or 0. An id can have spaces too, but then its fellows tend to."""
    worded = [(number, _reads_as_words(line)) for number, line in top]
    title = [number for number, _ in takewhile(lambda pair: pair[1], worded)]
    stands_out = 2 * sum(is_words for _, is_words in worded) <= len(worded)
    return title[-1] if stands_out and 0 < len(title) <= _MAX_TITLE_LINES else 0


def _reads_as_words(line: str) -> bool:
    text = readings(line)[-1]
    return bool(_WORDS.search(text)) and not (is_source_name(text) or _PATH_SLASH.search(text))
