import pytest

from rayjobs.errors import UsageError
from rayjobs.files import read_typed_text

TEXTS = ["a", "clip\n", "video_id,text\r\nclip,héllo 手語\r\n", "plain name\n" * 500]


def read(tmp_path, data):
    (tmp_path / "typed.txt").write_bytes(data)
    return read_typed_text(tmp_path / "typed.txt", 2**20)


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_marked_form_of_unicode_reads(tmp_path, text, encoding):
    assert read(tmp_path, f"\ufeff{text}".encode(encoding)) == text.replace("\r\n", "\n")


@pytest.mark.parametrize("text", TEXTS[1:], ids=range(1, len(TEXTS)))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_text_without_a_mark_reads(tmp_path, text, encoding):
    assert read(tmp_path, text.encode(encoding)) == text.replace("\r\n", "\n")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("first\ncafé\n".encode("cp1252"), "line 2: not UTF-8"),
        (b"first_video\nsecond\0video\n", "line 2: not a text file"),
        (b"first_video\nsecond_\0video\n", "line 2: not a text file"),
    ],
)
def test_other_bytes_are_refused_with_their_line(tmp_path, data, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, data)
