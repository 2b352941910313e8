"""Tables of clips: their columns, their times, and JSON and Parquet."""

import json
from datetime import timedelta

import pyarrow as pa
import pytest
from pyarrow import parquet

from rayjobs.dataset.clips import Clip
from rayjobs.errors import UsageError
from rayjobs.inputs.manifest import read_manifest

TWO_CLIPS = [("a_0.1-2", Clip("a", 0.1, 2), "Hi"), ("b_62.5-64", Clip("b", 62.5, 64), "")]


def clips(entries):
    return [(entry.video_id, entry.clip, entry.text) for entry in entries]


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("m.csv", "video,start,end,text\na,0.1,2,Hi\nb,62.5,64,\n", None),
        ("m.csv", "Clips\n\nFile;Start (s);End (s);Caption\na.mp4;0,1;2;Hi\n;;;\nb.mp4;62,5;64\n", None),
        ("m.txt", "label|youtube_id|time_start|time_end\nHi|a|00:00:00.100|0:02\n|b|1:02,5|00:01:04\n", None),
        ("m.tsv", "A\tFrom, s\tTo\ttext\na\t1e-01\t2.\tHi\nb\t62.50\t64\t\n", "video=A,start=From, s,end=to"),
        ("m.csv", "video_id,start,end,text\na,.1,2,Hi\nb,62.5,64,\n", "start=start,end=end"),
        (
            "m.jsonl",
            '{"video_id":"a","start":0.1,"end":2,"text":"Hi"}\n\n{"video_id":"b","start":62.5,"end":64}',
            None,
        ),
        (
            "m.json",
            '[{"vid":"a","start":0.1,"end":2,"text":"Hi"},\n{"vid":"b","start":"1:02.5","end":64,"text":null}]',
            None,
        ),
    ],
)
def test_every_form_gives_the_same_clips_and_says_its_columns(read, capsys, name, text, columns):
    entries = read(text, name, columns=columns)

    assert clips(entries) == TWO_CLIPS and all(entry.path for entry in entries)
    assert capsys.readouterr().err.count(f"{name}: columns video=") == 1


@pytest.mark.parametrize(
    "starts", [pa.array([0.1, 62.5], pa.float32()), [timedelta(0, 0.1), timedelta(0, 62.5)]]
)
def test_parquet(read, tmp_path, starts):
    table = pa.table({"video": ["a", "b"], "start": starts, "end": [2, 64], "text": ["Hi", None]})
    parquet.write_table(table, tmp_path / "m.parquet")

    assert clips(read(None, "m.parquet")) == TWO_CLIPS
    assert clips(read(None, "m.parquet", lines=range(2, 9))) == TWO_CLIPS[1:]


def test_nested_json_and_a_list_of_ids(read):
    signs = [{"gloss": "tea", "instances": [{"video_id": "a", "bbox": [1, 2]}, {"video_id": 10}]}]

    assert clips(read(json.dumps({"data": signs[0]["instances"]}), "m.json")) == [
        ("a", None, ""),
        ("10", None, ""),
    ]
    assert clips(read(json.dumps(signs, indent=4), "m.json")) == [("a", None, "tea"), ("10", None, "tea")]
    assert clips(read('["a", "b"]', "m.json")) == [("a", None, ""), ("b", None, "")]


@pytest.mark.parametrize("end", ["1,200.5", "1.200,5", "1\u202f200,5", "20:00.5", "\uff11200.5"])
def test_a_spreadsheets_numbers_units_and_total(read, end):
    assert clips(read(f"video;start;end\n;s;s\na;1;{end}\nTotal;1;9\n")) == [
        ("a_1-1200.5", Clip("a", 1, 1200.5), "")
    ]


def test_json_lines_may_have_comments(read):
    assert clips(read('// exported\n```json\n{"video": "a"}\n```\n', "m.jsonl")) == [("a", None, "")]


def test_a_bad_row_is_an_entry_with_its_line_and_cause(read):
    rows = [
        "a,2,2",
        "a,3,1",
        "a,-1,2",
        "a,1,",
        "a,1,1:75",
        "a,nan,2",
        "a,1,5,2,5",
        ",1,2",
        "a,0,inf",
        "a,1,2",
    ]
    entries = read("\n".join(["video,start,end", *rows]))
    causes = [
        "empty",
        "before it starts",
        "start is not",
        "no end",
        "end is not",
        "start is not",
        "more cells",
        "no video",
    ]

    assert [entry.line for entry in entries] == [*range(2, 12)]
    assert all(cause in entry.fault for cause, entry in zip(causes, entries, strict=False))
    assert [(entry.video_id, entry.fault) for entry in entries[8:]] == [("a", ""), ("a_1-2", "")]


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "text", ['"Bye," he said.', '"Come here', "Well, yes, no", 'a "b" c', "=1+1", '"No", he said']
)
def test_a_caption_that_nobody_quoted_is_kept_whole(read, delimiter, text):
    text = text.replace(',"', '"') if delimiter == "," else text
    rows = [["video", "start", "end", "text"], ["a", "1", "2", text], ["b", "1", "2", "x"]]
    assert [entry.text for entry in read("\n".join(map(delimiter.join, rows)))] == [text, "x"]


@pytest.mark.parametrize("column", ["video_id", "path"])
def test_times_mean_clips_whatever_the_videos_column_is_called(read, column):
    text = f"{column},clip_id,start,end,text\na,x,1,2,Hi\na,y,2,3,Bye\n"

    assert [(entry.video_id, entry.clip.span, entry.text) for entry in read(text)] == [
        ("x", "1-2", "Hi"),
        ("y", "2-3", "Bye"),
    ]
    assert clips(read(text, columns="start=,end=")) == [("a", None, "")]


def test_the_reported_tables(reference_data):
    def ids(name):
        return [
            entry.video_id for entry in read_manifest(reference_data / "reported/tables" / name) if entry.path
        ]

    assert ids("sentences.csv") == [f"Ab3dEf6hIj0_0-{view}-rgb_front" for view in (1, 2)]
    assert ids("pretty.json") == ids("labels.txt") == ids("quote_open.tsv")[:2] == ["aaa", "bbb"]
    assert len(ids("quote_spans.tsv")) == 5 and len(ids("downloaded_ids.txt")) == 2


def test_of_two_columns_the_one_that_names_files_is_taken(read):
    assert clips(read("video_id,video_name\n1,a\n2,b\n")) == clips(read("video_id,video_name\na,1\nb,2\n"))
    assert [entry.video_id for entry in read("video_id,file\none,a.mp4\n")] == ["one"]


@pytest.mark.parametrize(
    ("name", "text", "columns", "message"),
    [
        ("m.csv", "video,filename\na,b\n", None, "Add --columns video=filename or --columns video=video"),
        ("m.csv", "video,start,begin,end\na,1,1,2\n", None, "start and begin could each give the start"),
        (
            "m.csv",
            "video,start,duration\na,1,2\n",
            None,
            "no column its end. Its columns are video, start, d",
        ),
        ("m.csv", "video,from\na,1\n", "start=form", "no column 'form'. Its columns are video, from"),
        ("m.txt", "a\nb\n", "video=name", "no column 'name'"),
        ("m.csv", "video\na\n", "vidoe=a", "'vidoe' is not one of video, clip"),
        ("m.csv", "video\na\n", "video", "takes pairs such as"),
        ("m.csv", "video,clip,start,end\na,x,1,2\nb,x,1,2\n", None, "line 3: .* another clip, on line 2"),
        ("m.csv", "video,clip,start,end\na,../x,1,2\n", None, "line 2: .* it has a slash"),
        (
            "m.csv",
            "name|video|start|end|orth|translation\nx|x/1/*.png|-1|-1||\n",
            None,
            "add --image-folders",
        ),
        ("m.json", '[\n{"video": "a",}]', None, "line 2: not JSON"),
        ("m.json", '{"a": {"start": 1}}', None, "keyed by name"),
        ("m.json", '[{"video": "a"}, 3, [1]]', None, "record 2: not an object"),
        ("m.json", '[{"video": "a\\u0000"}, {"video": "\\ud800"}]', None, "no file can have such a name"),
        ("m.json", "[]", None, "names no videos"),
        ("m.parquet", "video\na\n", None, "not a Parquet file"),
    ],
)
def test_what_could_be_misread_is_refused_with_the_remedy(read, name, text, columns, message):
    with pytest.raises(UsageError, match=message):
        read(text, name, columns=columns)
