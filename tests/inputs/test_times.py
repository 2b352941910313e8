"""Times under other names and in other units are read, or refused with a flag that works."""

import json
import re
import shlex
from datetime import time

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from rayjobs.dataset.clips import FrameClip
from rayjobs.errors import UsageError
from tests.support.videos import make_numbered_video

RIGHT = [("a", 1, 2.5, "one"), ("a", 4, 6, "two")]
SEGMENTS = [
    {"id": 0, "start": 1, "end": 2.5, "text": " one"},
    {"id": 1, "start": 4, "end": 6, "text": " two"},
]


def spans(entries):
    assert [entry.fault for entry in entries if entry.fault] == []
    return [(one.clip.video, one.clip.start_s, one.clip.end_s, one.text) for one in entries]


def flags_offered(read, *table):
    """The values of --columns in the message that refuses a table."""
    with pytest.raises(UsageError, match=r"m\.\w+[:,] ") as refused:
        read(*table)
    flags = re.findall(r"--columns ('[^']*'|\S*[^\s,;])", str(refused.value))
    return [shlex.split(flag)[0] for flag in flags]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start_ms,end_ms", "1000,2500", "4000,6000"),
        ("Start (ms),End (ms)", '"1,000","2,500"', '"4,000","6,000"'),
        ("startTimeMs,endTimeMs", "1000,2500", "4000,6000"),
        ("from,to", "1,2.5", "4,6"),
        ("Onset,Offset", "1,2.5", "4,6"),
        ("start_timestamp,stop_timestamp", "00:00:01.00,00:00:02.50", "0:04,0:06"),
        ("start_frame,end_frame,fps", "10,25,10", "200,300,50"),
        ("start_frame,stop_frame,start_sec,stop_sec", "7,8,1,2.5", "8,9,4,6"),
        ("span", '"[1, 2.5]"', "\"('0:04', '0:06')\""),
    ],
)
def test_times_under_other_names(read, header, first, second):
    assert spans(read(f"video,{header},text\na,{first},one\na,{second},two\n")) == RIGHT


@pytest.mark.parametrize(
    "record",
    [
        {"text": " one two", "segments": SEGMENTS},
        {"timestamps": [[1, 2.5], [4, 6]], "sentences": ["one", "two"]},
        {"start": [1, 4], "end": [2.5, 6], "text": ["one", "two"]},
        {"clip": [{"span": ["0:01", "0:02.5"], "text": "one"}, {"span": ["0:04", "0:06"], "text": "two"}]},
    ],
)
def test_a_cell_that_lists_clips_reads_the_same_in_every_format(read, tmp_path, record):
    record = {"video": "a", **record}
    parquet.write_table(pa.Table.from_pylist([record]), tmp_path / "m.parquet")
    assert spans(read(None, "m.parquet")) == spans(read(json.dumps(record), "m.jsonl")) == RIGHT
    for show in (json.dumps, repr):
        cells = [cell if isinstance(cell, str) else show(cell) for cell in record.values()]
        quoted = ['"' + cell.replace('"', '""') + '"' for cell in cells]
        assert spans(read(f"{','.join(record)}\n{','.join(quoted)}\n")) == RIGHT


@pytest.mark.parametrize(
    "text",
    [
        "video,t0,t1,text\na,1,2.5,one\na,4,6,two\n",
        "video,sentence_begins,sentence_ends,text\na,1,2.5,one\na,4,6,two\n",
        "video,Anfang,Schluss,text\na,0:01,0:02.5,one\na,0:04,0:06,two\n",
    ],
)
def test_a_time_without_a_role_is_refused_and_both_remedies_work(read, text):
    for_clips, for_whole = flags_offered(read, text)
    assert spans(read(text, columns=for_clips)) == RIGHT
    assert [(one.clip, one.text) for one in read(text, columns=for_whole)] == [(None, "one\ntwo")]


def test_a_time_far_down_a_column_is_seen_too(read):
    with pytest.raises(UsageError, match="cut_from looks like a time"):
        read("video,cut_from\n" + "a,\n" * 500 + "b,12.5\n")


def test_lengths_and_dates_are_no_times(read):
    text = 'video,duration,upload_time,size,text\na,0:12,2024-05-01 10:00,"[640, 480]",one\n'
    assert [(one.clip, one.text) for one in read(text)] == [(None, "one")]


def test_texts_that_repeat_an_id_need_times(read):
    text = "video,x,y,text\na,1,2,one\na,4,6,two\n"
    assert flags_offered(read, text) == ["start=NAME,end=NAME", "start=,end=,text=text"]
    assert len(read("video,text\na,one\na,one\n")) == 1
    with pytest.raises(UsageError, match="line 2: 'a' has another text on line 1"):
        read("a.mp4 one\na.mp4 two\n", "m.txt")


def test_blank_times_among_clips_are_refused(read):
    with pytest.raises(UsageError, match="line 3: b has no times"):
        read("video,start,end,text\na,1,2,one\nb,,,two\n")
    assert read("video,start,end\na,1,2\nb,0,inf\n")[1].clip is None


def test_whole_numbers_beside_a_rate_may_be_frames(read):
    text = "video,start,end,fps,text\na,10,25,10,one\na,40,60,10,two\n"
    assert flags_offered(read, text) == ["unit=frames", "unit=seconds"]
    assert spans(read(text, columns="unit=frames")) == RIGHT
    assert spans(read(text, columns="unit=seconds"))[0] == ("a", 10, 25, "one")
    assert spans(read(text, columns="unit=frames-from-1"))[0] == ("a", 0.9, 2.5, "one")


def test_seconds_past_the_videos_end_may_be_frames(read, tmp_path):
    make_numbered_video(tmp_path / "a.mp4", 70, 10)
    text = "video,start,end\na,10,25\na,40,60\n"
    with pytest.raises(UsageError, match=r"look like frame numbers or ms: a lasts 7\.0 s"):
        read(text)
    assert read(text, columns="unit=frames")[0].clip == FrameClip("a", 10, 25)
    assert spans(read(text, columns="unit=frames,fps=10"))[0] == ("a", 1, 2.5, "")
    assert len(spans(read("video,start,end\na,1,2\na,4,6\na,8,12\n"))) == 3


def test_a_rounded_ntsc_rate_does_not_drift(read):
    assert spans(read("video,start_frame,end_frame,fps\na,0,300000,29.97\n"))[0][2] == pytest.approx(10010)


@pytest.mark.parametrize("header", ["start_min,end_min", "start_ms,end_s"])
def test_an_unclear_unit_is_refused(read, header):
    start, end = header.split(",")
    with pytest.raises(UsageError, match=r"the unit of start\w+ and end\w+ is not clear"):
        read(f"video,{header}\na,1,2\n", columns=f"start={start},end={end}")


@pytest.mark.parametrize(("other", "seconds"), [("0,5", 1.2), ("0.5", 1200), ("0:00,5", 1.2)])
def test_a_column_settles_a_comma(read, other, seconds):
    assert spans(read(f"video;start;end\na;{other};1,200\n"))[0][2] == seconds


def test_a_comma_that_nothing_settles_is_refused(read):
    text = "video;start;end\na;1;1,200\n"
    assert [spans(read(text, columns=flag))[0][2] for flag in flags_offered(read, text)] == [1.2, 1200]


def test_a_point_among_milliseconds_may_part_thousands(read):
    text = "video;start_ms;end_ms\na;500;1.200\n"
    assert [spans(read(text, columns=flag))[0][2] for flag in flags_offered(read, text)[:1]] == [1.2]
    assert spans(read("video;start_ms;end_ms\na;500.000;1200.000\n"))[0][1:3] == (0.5, 1.2)


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


def test_a_workbook_reads_as_its_csv(read, tmp_path):
    rows = [["Clips of May"], [], ["Video", "Start", "End", "Text"]]
    rows += [["a", 1, time(0, 0, 2, 500_000), "one"], [None], ["a", "0:04", 6.0, "two"]]
    save_workbook(tmp_path / "m.xlsx", notes=[["Ask Ann"]], clips=rows)
    entries = read(None, "m.xlsx")
    assert spans(entries) == RIGHT and [entry.line for entry in entries] == [4, 6]

    save_workbook(tmp_path / "m.xlsx", train=rows, test=rows)
    with pytest.raises(UsageError, match="the sheets train and test could each be the table"):
        read(None, "m.xlsx")
    with pytest.raises(UsageError, match=r"m\.xlsx: not an \.xlsx workbook"):
        read("video\na\n", "m.xlsx")
    with pytest.raises(UsageError, match=r"save it as \.xlsx or as CSV"):
        read("", "m.xls")


def test_a_table_without_a_header_keeps_its_first_row(read):
    assert [(one.video_id, one.text) for one in read("a.mp4,one\nb.mp4,two\n")] == [
        ("a", "one"),
        ("b", "two"),
    ]
    for name, gap in (("m.csv", ","), ("m.txt", "\t"), ("m.txt", " ")):
        text = "a 1 2.5 one\na 4.0 6 two\n".replace(" ", gap)
        assert flags_offered(read, text, name)[0].startswith("video=1,")
        assert spans(read(text, name, columns="video=1,start=2,end=3,text=4")) == RIGHT


@pytest.mark.parametrize("gap", "|\t,;")
def test_a_txt_table_is_never_a_list_of_ids(read, gap):
    text = "index|name|words\n0|a|it rains\n1|b|it snows\n".replace("|", gap)
    flag = flags_offered(read, text, "m.txt")[0]
    assert [entry.video_id for entry in read(text, "m.txt", columns=flag)] == ["a", "b"]


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("start,end", "1000 ms,2500ms", "4 s,6 Sec"),
        ("start,end", '"1,000 ms","2,500 ms"', "0:04,6000 ms"),
        ("start_ms,end_ms", "1000,2500 ms", "4s,6s"),
    ],
)
def test_a_cell_may_say_its_own_unit(read, header, first, second):
    assert spans(read(f"video,{header},text\na,{first},one\na,{second},two\n")) == RIGHT


def test_a_cell_with_a_unit_is_not_guessed_at(read):
    entries = read("video,start,end\na,0,1500 ms\na,500 ms,1500\na,1 min,2 min\n")
    assert (entries[0].clip.start_s, entries[0].clip.end_s) == (0, 1.5)
    assert "only one of the clip's times has a unit" in entries[1].fault
    assert "start is not a time" in entries[2].fault
    assert flags_offered(read, "video,start,end\na,1.000 ms,2.500 ms\n") == ["decimal=comma", "decimal=point"]
