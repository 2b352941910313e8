import csv
import io
import os
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjobs.errors import UsageError
from rayjobs.inputs import folders
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.manifest import MAX_FILE_BYTES, read_manifest
from rayjobs.storage.reading import names_in

FILES = (
    "plain.mp4",
    "-dash.MKV",
    "v1.2 final.WebM",
    "Zoë 手話.mov",
    "a, b; c.mp4",
    "it's #1.mp4",
    "0012.mp4",
)
IDS = [name.rpartition(".")[0] for name in FILES]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.fixture(params=["asked", "listed"])
def videos(request, tmp_path, monkeypatch):
    """A folder of videos, searched in each of the two ways."""
    monkeypatch.setattr("rayjobs.inputs.manifest._FEW_ROWS", 10**6 if request.param == "asked" else 0)
    return touch(tmp_path / "videos", *FILES)


def read(videos, text, name="manifest.txt", encoding="utf-8", **options):
    (videos.parent / name).write_bytes(text.encode(encoding))
    return read_manifest(videos.parent / name, [videos], **options)


def named(entries):
    return [(entry.video_id, entry.path) for entry in entries]


def clean(videos, chosen=FILES):
    return [(name.rpartition(".")[0], str(videos / name)) for name in chosen]


spaces = st.text(" \t\u00a0", max_size=2)
saved_as = st.tuples(
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)


@given(data=st.data(), chosen=st.lists(st.sampled_from(FILES), min_size=1), saved=saved_as)
def test_a_list_reads_the_same_however_it_is_typed(videos, data, chosen, saved):
    lines = data.draw(st.sampled_from([[], ["video_id"], ["My videos, May", "", "Path"]]))[:]
    for name in chosen:
        forms = [name.rpartition(".")[0], name, f"videos/{name}", f"./videos//{name}", f"videos\\{name}"]
        text = data.draw(st.sampled_from([*forms, str(videos / name), f"{videos}/../videos/{name}"]))
        text = unicodedata.normalize(data.draw(st.sampled_from(["NFC", "NFD"])), text)
        text = data.draw(st.sampled_from(["{}", '"{}"', "'{}'", "\u201c{}\u201d", '" {} "'])).format(text)
        comment = data.draw(st.sampled_from(["", "  # checked", '\t# it\'s "good"']))
        lines += data.draw(st.lists(st.sampled_from(["", "  ", "# a note", " #plain", "```"]), max_size=2))
        lines.append(data.draw(spaces) + text + comment + data.draw(spaces))
    text = saved[0].join(lines) + data.draw(st.sampled_from(["", saved[0]]))

    assert named(read(videos, text, encoding=saved[1])) == clean(videos, dict.fromkeys(chosen))


@given(
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    column=st.sampled_from(["video_id", "Video ID", " VIDEO-ID ", "path", "Path"]),
    others=st.lists(st.sampled_from(["", "label", "size; bytes"]), min_size=1, max_size=3),
    place=st.integers(0, 3),
    note=st.sampled_from(["", "x", 'said "hi", twice', "two\n# lines"]),
    title=st.sampled_from([[], [["Corpus export, 3 May"], []], [["sep=;"]], [["# made by hand"]]]),
    saved=saved_as,
    name=st.sampled_from(["m.csv", "m.TSV", "m.txt"]),
)
def test_a_table_reads_the_same_in_any_dialect(
    videos, delimiter, quoting, column, others, place, note, title, saved, name
):
    def row(value, rest):
        return [*rest[:place], value, *rest[place:]]

    values = FILES if "path" in column.lower() else IDS
    body = [row(value, [note] * len(others)) for value in values]
    header, blank = row(column, others), [""] * (len(others) + 1)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    writer.writerows([*title, header, *body[:3], blank, header, *body[2:]])

    assert named(read(videos, text.getvalue().replace("\n", saved[0]), name, saved[1])) == clean(videos)


@given(
    st.lists(
        st.sampled_from([*"\"'#,;./\\~ \n\n\t\0é", "..", "path", "video_id", "plain", ".mp4"]), max_size=12
    )
)
def test_any_text_gives_safe_ids_or_a_message(videos, pieces):
    for name in ("m.txt", "m.csv"):
        try:
            entries = read(videos, "x" + "".join(pieces).replace("/", "x/"), name)
        except UsageError as error:
            assert name in str(error)
        else:
            assert all((videos / entry.video_id).resolve().parent == videos for entry in entries)


def test_ids_are_looked_up_in_each_folder_in_turn_then_beside_the_manifest(videos, tmp_path, monkeypatch):
    second = touch(tmp_path / "second", "plain.mp4", "b.mP4")
    touch(tmp_path, "b.mp4", "c.mov", "here/d.mp4", "here/c.mov")
    (tmp_path / "m.txt").write_text("plain\nb\nc\nd.mp4\n")
    monkeypatch.chdir(tmp_path / "here")

    entries = read_manifest(Path("../m.txt"), [videos, Path("../second")])

    expected = videos / "plain.mp4", second / "b.mP4", tmp_path / "c.mov", tmp_path / "here/d.mp4"
    assert [entry.path for entry in entries] == list(map(str, expected))


def test_what_is_missing_keeps_its_line_and_any_path(videos, tmp_path):
    assert read(videos, "# ids\ngone.v2\n\nlost/clip.a.mp4\n/no/such.mkv\nplain\n../../up") == [
        Entry("gone.v2", None, 2),
        Entry("clip.a", f"{tmp_path}/lost/clip.a.mp4", 4),
        Entry("such", "/no/such.mkv", 5),
        Entry("plain", f"{videos}/plain.mp4", 6),
        Entry("up", f"{tmp_path.parent.parent}/up", 7),
    ]


def test_missing_videos_are_not_confused(videos):
    entries = read(videos, "plain #2\ngone.mp4\nvideos/gone.mp4 # deleted")
    assert [(entry.video_id, entry.path is None) for entry in entries] == [
        ("plain #2", True),
        ("gone", False),
    ]


def test_a_folder_or_one_video_is_a_manifest_and_so_is_a_line_that_names_a_folder(videos):
    touch(videos, "notes.txt", "._plain.mp4", "deeper/x.mp4", "folder.mp4/y.txt", "plain.avi", "old.AVI")
    expected = sorted(clean(videos, [*FILES, "old.AVI"]))

    assert named(read_manifest(videos)) == expected
    assert named(read(videos, "videos/\n")) == named(read(videos, "videos")) == expected
    assert named(read_manifest(videos, lines=range(2, 4))) == expected[1:3]
    assert read_manifest(videos / "-dash.MKV") == [Entry("-dash", f"{videos}/-dash.MKV", 1)]


def test_an_output_folder_is_not_taken_for_its_deleted_source(videos, tmp_path):
    touch(tmp_path, "gone/npz/.complete", "gone/skeletons.mp4")
    assert read(videos, "gone") == [Entry("gone", None, 1)]


def test_a_table_may_give_a_file_its_id(videos):
    entries = read(videos, "video_id, path\nfirst , plain.mp4\n0012,\n,-dash.MKV\n", "m.csv")
    assert named(entries) == [("first", f"{videos}/plain.mp4"), *clean(videos, ["0012.mp4", "-dash.MKV"])]


def test_a_spreadsheet_of_one_column_needs_no_header(videos):
    assert named(read(videos, 'plain,,\n,,\n"a, b; c",,\n', "m.csv")) == clean(videos, [FILES[0], FILES[4]])


def test_videos_above_a_header_are_not_taken_for_a_title(videos):
    assert named(read(videos, "plain\nvideo_id\n0012\n")) == clean(videos, ["plain.mp4", "0012.mp4"])


@pytest.mark.parametrize("title", ["My videos", "Videos:", "Export of 25/12/2026, part 2\n=====\n"])
def test_a_list_s_title_is_passed_over_with_a_note(videos, capsys, title):
    assert named(read(videos, "\n".join([title, *IDS, "0012", "plain", "-dash"]))) == clean(videos)
    assert "manifest.txt, line 1: " in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "gone # for good\nplain",
        "gone away",
        "lesson one\n\nlesson two\nplain",
        "gone away.mp4\nplain",
        "my clips/gone\nplain",
        "v1.2 final\nplain",
        "plain\ngone away\n0012",
    ],
)
def test_no_video_is_taken_for_a_title(videos, text):
    assert len(read(videos, text)) == len(list(filter(None, text.splitlines())))


def test_ranges_of_lines_share_out_a_table(videos):
    text = 'Title\nvideo_id,note\nplain,"two\nlines"\n\n0012,x\n-dash,y\n'
    shares = [read(videos, text, "m.csv", lines=range(first, first + 3)) for first in (1, 4, 7, 10)]
    assert [[(entry.video_id, entry.line) for entry in share] for share in shares] == [
        [("plain", 3)],
        [("0012", 6)],
        [("-dash", 7)],
        [],
    ]


def test_two_files_with_one_id_are_both_named(videos, tmp_path):
    touch(tmp_path, "other/plain.mov", "videos/0012.mkv")
    (tmp_path / "link").symlink_to(videos)
    assert named(read(videos, "plain\nlink/plain.mp4")) == clean(videos, ["plain.mp4"])
    with pytest.raises(UsageError, match=r"line 2: .*videos/plain\.mp4 and .*other/plain\.mov"):
        read(videos, "plain\nother/plain.mov")
    for action in (lambda: read(videos, "0012"), lambda: read_manifest(videos)):
        with pytest.raises(UsageError, match=r"0012\.mkv and .*0012\.mp4"):
            action()


@pytest.mark.parametrize(
    "line", ["..", ".", "...mp4", ".rayjobs", "x/.rayjobs.mp4", "Report.html", "é" * 128]
)
def test_an_id_that_could_harm_the_dataset_is_refused(videos, line):
    with pytest.raises(UsageError, match=r"manifest\.txt, line 2: .*cannot name an output folder"):
        read(videos, f"plain\n{line}\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n\n", r"m\.csv: names no videos"),
        ("video_id,label\n", r"m\.csv: names no videos"),
        ("name,label\nplain,x\n", "Its columns are name, label. Add --columns video=name"),
        ("plain\n0012,x,y\n", "its header is missing"),
        ('video_id,label\n"plain,open\n0012,x\n', "line 2: a quote is never closed"),
        ('video_id,note,label\nplain,"a, b","Bye" he said\n', "line 2: a quote is never closed"),
        ("text,video_id\n#1 hit,plain\n", "line 2: quote a text that begins with #, or .* comment with '# '"),
        ("video_id,label\nplain," + "x" * 200_000, "line 2: a cell is too long"),
        ("label,video_id\nx,#NAME?\n", "line 2: a spreadsheet replaced this id"),
        ("plain\n#NAME?\n", "line 2: a spreadsheet replaced this id"),
        ("video_id,path\n../up,plain.mp4\n", "line 2: .* it has a slash"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_line(videos, text, message):
    with pytest.raises(UsageError, match=message):
        read(videos, text, "m.csv")


def test_what_cannot_be_a_manifest_is_refused(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for arguments, message in (
        ([tmp_path / "huge.txt"], "larger than the limit"),
        ([tmp_path / "gone.mp4"], "gone.mp4: No such file"),
        ([tmp_path], "subfolders are not searched"),
        ([tmp_path, [tmp_path / "gone"]], "gone: not a folder"),
    ):
        with pytest.raises(UsageError, match=message):
            read_manifest(*arguments)


def test_many_ids_cost_one_listing_and_a_few_cost_none(tmp_path, monkeypatch):
    videos = touch(tmp_path / "videos", *(f"{n}.mp4" for n in range(300)))
    calls, listed = [], []
    monkeypatch.setattr(folders, "names_in", lambda path: listed.append(path) or names_in(path))
    for name in ("scandir", "stat", "lstat"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *a, name=name, real=real, **k: calls.append(name) or real(*a, **k)
        )

    assert all(entry.path for entry in read(videos, "1\n2\n3\n4\n5"))
    assert not listed
    calls.clear()
    forms = [f"{n}\n{n}.mp4\n{videos}/{n}.mp4" if n < 300 else str(n) for n in range(400)]
    entries = read(videos, "\n".join(forms))
    assert [entry.video_id for entry in entries] == [str(n) for n in range(400)]
    assert listed.count(f"{videos}/") == 1
    assert len(calls) < 200, "a few for each folder above, and none for a name"


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("closing", ["", '"'])
def test_a_caption_that_opens_with_a_quote_hides_no_row(videos, delimiter, closing):
    touch(videos, "a.mp4", "b.mp4", "c.mp4", "d.mp4")
    text = f'video_id|text\na|"Come here, she said.\nb|It is late.\nc|We go.{closing}\nd|"Bye," he said.\n'
    entries = read(videos, text.replace("|", delimiter), "m.csv")

    assert [(entry.video_id, entry.line) for entry in entries] == [("a", 2), ("b", 3), ("c", 4), ("d", 5)]


def test_a_quoted_cell_whose_lines_look_like_rows_stays_one_cell(videos, capsys):
    entries = read(videos, 'video_id,text\nplain,"Well\nthen, goodbye"\n0012,x\n', "m.csv")

    assert [entry.video_id for entry in entries] == ["plain", "0012"]
    assert "lines 2 to 3: taken for one row" in capsys.readouterr().err


def test_a_label_after_a_files_name_is_no_part_of_it(videos):
    entries = read(videos, "v1.2 final.WebM a cat\nplain.mp4 0\n0012.mp4\t3 17\ngone.mp4 4\n")

    assert named(entries)[:3] == clean(videos, ["v1.2 final.WebM", "plain.mp4", "0012.mp4"])
    assert entries[3].video_id == "gone"


@pytest.mark.parametrize("line", ["gone.mp4", "plain,1", "v1.2 final", "Zoë 手話"])
def test_a_line_above_a_header_that_names_a_video_is_kept(videos, line):
    assert len(read(videos, f"{line}\nvideo_id,note\n0012,x\n")) == 2


def test_images_count_where_they_are_named_and_their_folders_on_request(tmp_path):
    root = touch(
        tmp_path / "all", "a.mp4", "a.jpg", "one/1.png", "two.b/1.JPG", "deep/er/1.png", "deep/v.mp4"
    )
    (tmp_path / "m.txt").write_text("all/a.jpg\nall/gone.png\nall/one 1 7\n")

    assert named(read_manifest(root)) == clean(root, ["a.mp4"])
    assert named(read_manifest(root / "one", image_folders=True)) == [("one", f"{root}/one")]
    assert [key for key, _ in named(read_manifest(root, image_folders=True))] == ["a", "one", "two.b"]
    nested = read_manifest(root, recursive=True, image_folders=True)
    assert [entry.video_id for entry in nested] == ["a", "deep__v", "deep__er", "one", "two.b"]
    listed = read_manifest(tmp_path / "m.txt", image_folders=True)
    assert named(listed) == [*clean(root, ["a.jpg", "gone.png"]), ("one", f"{root}/one")]
    assert listed[2].text == "7"


def test_an_id_finds_what_yt_dlp_saved(videos):
    touch(videos, "A [live] talk [-aB_3].mp4", "x9.f137.mp4", "x9.f251.webm", "Other [plain].mp4")
    (videos / "x9.f137.mp4").write_text("the pictures")

    assert named(read(videos, "-aB_3\nx9\nplain\nlive\n")) == [
        ("-aB_3", str(videos / "A [live] talk [-aB_3].mp4")),
        ("x9", str(videos / "x9.f137.mp4")),
        ("plain", str(videos / "plain.mp4")),
        ("live", None),
    ]


def test_a_folder_gives_its_rare_kinds_and_counts_what_is_left_out(tmp_path, capsys):
    touch(tmp_path, "a.avi", "a.gif", "b.ts", "c.GIF", "d.3gp", "a.json", "b.json", "README", ".hidden")

    assert named(read_manifest(tmp_path)) == clean(tmp_path, ["a.avi", "b.ts", "c.GIF", "d.3gp"])
    assert "left out 3 files not named as video (2 .json, 1 README)" in capsys.readouterr().err
    assert named(read_manifest(tmp_path / "b.ts")) == clean(tmp_path, ["b.ts"])


def test_nested_folders_give_ids_from_their_paths(tmp_path):
    root = touch(tmp_path / "all", "top.mp4", "s1/a/take.mp4", "s2/take.mp4", ".git/x.mp4")
    touch(root, "dataset/.rayjobs/recipe.json", "dataset/top.mp4", "top/npz/poses.npz", "top/drawn.mp4")
    (root / "s2/again").symlink_to(root)
    (tmp_path / "m.txt").write_text("all\n")
    expected = [("top", "top.mp4"), ("s1__a__take", "s1/a/take.mp4"), ("s2__take", "s2/take.mp4")]

    for manifest in (root, tmp_path / "m.txt"):
        assert named(read_manifest(manifest, recursive=True)) == [(k, str(root / p)) for k, p in expected]
    assert named(read_manifest(root)) == clean(root, ["top.mp4"])
