"""Archives as manifests and as folders of videos, and their members as files."""

import json
import os
import zipfile

import pytest

from rayjobs import read_frames
from rayjobs.archives import index, listing
from rayjobs.errors import UsageError, VideoError
from rayjobs.inputs.manifest import read_manifest
from rayjobs.settings import CACHE_VARIABLE, cache_dir
from tests.support.archives import KINDS, pack
from tests.support.videos import cut_short, make_numbered_video, number_of, overwrite_bytes, read_in_segments


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    return make_numbered_video(tmp_path_factory.mktemp("video") / "a.mp4", 40).read_bytes()


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))


def numbers(path):
    return [number_of(image) for _, image in read_frames(path)]


def named(entries):
    return [(entry.video_id, entry.path) for entry in entries]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_a_member_is_read_whole_and_in_segments(tmp_path, kind, suffix):
    loose = make_numbered_video(tmp_path / f"a.{suffix}", 40)
    archive = pack(
        tmp_path / kind, {"before.bin": bytes(999), f"in/a.{suffix}": loose.read_bytes(), "z": "z"}
    )
    member = archive / f"in/a.{suffix}"
    assert (
        numbers(member) == [number_of(image) for _, image in read_in_segments(member, 9, 40)] == [*range(40)]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_way_to_name_members(tmp_path, video, kind):
    members = {
        "./x/a.mp4": video,
        "x/._a.mp4": "",
        "__MACOSX/x/._b.mp4": "",
        "x/b 1.2.MOV": video,
        "README": "",
    }
    archive = pack(tmp_path / "shards" / kind, members)
    right = [("a", f"{archive}/x/a.mp4"), ("b 1.2", f"{archive}/x/b 1.2.MOV")]

    def listing_of(text, *video_dirs):
        (tmp_path / "m.txt").write_text(text)
        return named(read_manifest(tmp_path / "m.txt", video_dirs))

    assert named(read_manifest(archive)) == named(read_manifest(archive.parent)) == right
    assert listing_of(f"shards/{kind}\n") == listing_of(f"shards/{kind}/x/a.mp4\n{right[1][1]}\n") == right
    assert listing_of("a\nb 1.2\n", archive.parent) == listing_of("x/a.mp4\nB 1.2.mov\n", archive) == right


def test_two_members_with_one_name_are_both_named(tmp_path, video):
    for name in ("0.tar", "1.tar"):
        pack(tmp_path / "shards" / name, {"a.mp4": video})
    (tmp_path / "m.txt").write_text("a\n")
    for arguments in ([tmp_path / "shards"], [tmp_path / "m.txt", [tmp_path / "shards"]]):
        with pytest.raises(UsageError, match=r"0\.tar/a\.mp4 .* \S+1\.tar/a\.mp4"):
            read_manifest(*arguments)
    assert [one.video_id for one in read_manifest(tmp_path / "shards", recursive=True)] == ["0__a", "1__a"]


@pytest.mark.parametrize("kind", KINDS)
def test_texts_and_rows_come_from_members_with_the_same_key(tmp_path, video, kind):
    members = {"a.mp4": video, "a.txt": "\ufeffÇa va\r\n", "a.json": '{"signer": 3}'}
    members |= {"b.left.mp4": video, "b.json": json.dumps({"caption": "two"})}
    members |= {"c 1.2.mp4": video, "c 1.txt": "another's", "d.mp4": video, "d.json": "{"}
    a, b, c, d = read_manifest(pack(tmp_path / kind, members), keep_rows=True)
    assert [(one.text, one.row) for one in (a, b, c)] == [
        ("Ça va", {"signer": 3}),
        ("two", {"caption": "two"}),
        ("", None),
    ]
    assert "not JSON" in d.fault


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recursive", [False, True])
def test_a_name_never_leads_out_of_the_dataset(tmp_path, video, kind, recursive):
    archive = pack(tmp_path / kind, {"../../up.mp4": video, "/etc/root.mp4": video, "..\\back.mp4": video})
    entries = read_manifest(archive, recursive=recursive)
    assert [one.video_id for one in entries] == ["up", "etc__root" if recursive else "root", "back"]
    assert all(os.path.normpath(one.path).startswith(f"{archive}/") and numbers(one.path) for one in entries)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cut_archive_loses_only_its_last_members(tmp_path, video, kind):
    archive = cut_short(pack(tmp_path / kind, {f"{name}.mp4": video for name in "abcd"}), 0.6)
    a, b, c, rest = read_manifest(archive)
    assert numbers(a.path) == numbers(b.path) == [*range(40)]
    with pytest.raises(VideoError, match=r"c\.mp4: .*cut short"):
        numbers(c.path)
    assert "any members after c.mp4 are lost" in rest.fault


def test_a_tar_that_is_cut_between_members_is_not_taken_for_whole(tmp_path):
    archive = pack(tmp_path / "a.tar", {"a.mp4": bytes(512), "b.mp4": bytes(512)})
    os.truncate(archive, 1024)
    assert [bool(entry.fault) for entry in read_manifest(archive)] == [False, True]


def test_damaged_compressed_bytes_are_an_error(tmp_path, video):
    archive = overwrite_bytes(pack(tmp_path / "deflated.zip", {"a.mp4": video}), 2000, 8)
    with pytest.raises(VideoError, match="compressed bytes are damaged"):
        numbers(archive / "a.mp4")


def test_a_member_may_not_inflate_past_the_limit_or_past_its_stated_size(tmp_path, video, monkeypatch):
    monkeypatch.setattr(listing, "MAX_INFLATED_BYTES", len(video))
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("fits.mp4", video)
        archive.writestr("large.mp4", video + b"\0")
        archive.writestr("liar.mp4", video + bytes(10**6))
        archive.getinfo("liar.mp4").file_size = 100
    assert len(numbers(tmp_path / "a.zip/fits.mp4")) == 40
    for name, cause in (("large", "would inflate to over"), ("liar", "damaged")):
        with pytest.raises(VideoError, match=cause):
            numbers(tmp_path / f"a.zip/{name}.mp4")


def test_a_compressed_tar_is_refused_with_the_remedy(tmp_path, video):
    archive = pack(tmp_path / "shards/a.tar.gz", {"a.mp4": video})
    (tmp_path / "m.txt").write_text("shards/a.tar.gz\n")
    for arguments in ([archive], [archive.parent], [tmp_path / "m.txt"], [tmp_path / "m.txt", [archive]]):
        with pytest.raises(UsageError, match=r"a\.tar\.gz: .*gunzip"):
            read_manifest(*arguments)
    assert "gunzip" in read_manifest(archive.rename(tmp_path / "misnamed.tar"))[0].fault


def test_an_archive_is_listed_once_and_again_when_it_changes(tmp_path, video, monkeypatch):
    listed = []
    monkeypatch.setattr(index, "list_archive", lambda path: listed.append(path) or listing.list_archive(path))
    archive = pack(tmp_path / "a.tar", {"a.mp4": video})
    assert read_manifest(archive) == read_manifest(tmp_path) and numbers(archive / "a.mp4")
    assert listed == [archive]

    pack(archive, {"first.mp4": video[::-1], "a.mp4": video})
    assert len(read_manifest(archive)) == 2 and numbers(archive / "a.mp4") == [*range(40)]
    assert {path.stat().st_mode & 0o777 for path in (cache_dir() / "archives").glob("*.json")} == {0o600}
