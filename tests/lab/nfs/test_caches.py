"""Each way in which one host's cache hides another's work, and the look that gets past it."""

from contextlib import closing

import pytest

from rayjobs.dataset import layout
from rayjobs.experiments.queue.arrivals import Arrivals
from rayjobs.files import read_typed_text
from rayjobs.models.cache import fill_once
from rayjobs.process.logs import last_lines
from rayjobs.ssim.plugin import References
from rayjobs.storage import reading
from rayjobs.storage.caches import announce, refresh, refresh_from_root
from rayjobs.storage.leases import Leases
from rayjobs.storage.records import LineWriter, read_lines, read_record, write_record
from rayjobs.storage.writing import remove, rename, write_text_atomically


@pytest.fixture
def here(nfs, tmp_path):
    """The folder as this host sees it."""
    refresh(nfs.views["n1"])
    return nfs.seen_by("n1", tmp_path)


@pytest.fixture
def there(nfs, tmp_path):
    """And as another does."""
    refresh(nfs.views["n2"])
    return nfs.seen_by("n2", tmp_path)


def remember(*paths):
    """Fill this host's cache, in an earlier tick of the server's clock than whatever follows."""
    for path in paths:
        refresh_from_root(path)
    announce()


@pytest.mark.parametrize(
    "look",
    [
        reading.exists,
        reading.modified_ns,
        lambda path: reading.names_in(path.parent),
        lambda path: read_record(path, dict, None),
        lambda path: read_typed_text(path, 100),
        lambda path: last_lines(path, 1),
        lambda path: References(path.parents[2]).find("a/b/new"),
        lambda path: rename(path, path.with_name("other")) or path.with_name("other").exists(),
        lambda path: write_text_atomically(path.with_name("other"), "") or path.with_name("other").exists(),
    ],
)
def test_a_new_file_in_new_folders_is_found(here, there, look):
    remember(here / "a/b/new")
    write_record(there / "a/b/new", {})

    assert not (here / "a/b/new").exists(), "the lab has no cache"
    assert look(here / "a/b/new")


def test_a_new_file_can_be_removed(here, there, tmp_path):
    remember(here / "new")
    (there / "new").touch()
    remove(here / "new")

    assert not (tmp_path / "new").exists()


def test_a_result_whose_marker_was_set_aside_is_not_complete(here, there):
    folder = layout.result_folder(there, "clip")
    folder.mkdir(parents=True)
    for name in (layout.POSES, layout.MARKER):
        (folder / name).touch()
    assert layout.is_complete(here, "clip")
    announce()
    (folder / layout.MARKER).rename(folder / layout.REJECTED_MARKER)

    assert (layout.result_folder(here, "clip") / layout.MARKER).exists(), "the lab has no cache"
    assert not layout.is_complete(here, "clip")


def test_a_replaced_folder_far_above_is_noticed(here, there):
    for name in ("data", "new"):
        (there / name / "deep").mkdir(parents=True)
        (there / name / "deep/manifest.txt").write_text(name)
    remember(here / "data/deep/manifest.txt")
    (there / "data").rename(there / "old")
    (there / "new").rename(there / "data")

    assert (here / "data/deep/manifest.txt").read_text() == "data", "the lab has no cache"
    assert read_typed_text(here / "data/deep/manifest.txt", 100) == "new"


def test_a_new_time_and_new_lines_are_seen(here, there):
    with closing(LineWriter(there / "journal")) as lines:
        lines.append([{"line": 1}])
    before = reading.modified_ns(here / "journal")
    announce()
    with closing(LineWriter(there / "journal")) as lines:
        lines.append([{"line": 2}])

    assert (here / "journal").stat().st_mtime_ns == before, "the lab has no cache"
    assert reading.modified_ns(here / "journal") != before
    assert list(read_lines(here / "journal", dict)) == [{"line": 1}, {"line": 2}]


def test_a_claim_that_was_taken_over_no_longer_stands(here, there):
    with Leases(here) as first, Leases(there) as second:
        claim = first.acquire("clip")
        assert claim.stands() and not second.acquire("clip")
        announce()
        (there / "claims/takeover").symlink_to(f"{second.holder}/clip")
        (there / "claims/takeover").rename(there / "claims" / claim.link.name)

        assert not claim.stands()


def test_a_claim_that_was_released_can_be_taken(here, there):
    with Leases(here) as first, Leases(there) as second:
        assert first.acquire("clip") and not second.acquire("clip")
        announce()
        first.release("clip")

        assert second.acquire("clip")


def test_a_config_that_another_host_is_still_writing_is_not_whole(here, there):
    (there / "run.yaml").write_text("a: 1\n")
    arrivals = Arrivals(here, settle_s=0, shuffle=False)
    arrivals.look()
    assert list(arrivals.whole()) == [here / "run.yaml"]
    with (there / "run.yaml").open("a") as file:
        file.write("b: 2\n")

    assert list(arrivals.whole()) == []


def test_a_cache_that_another_host_has_filled_is_not_filled_again(here, there):
    remember(here / "models/small/weights")
    (there / "models/small").mkdir(parents=True)
    (there / "models/small/weights").touch()
    fills = []
    fill_once(here / "models/small", (here / "models/small/weights").exists, lambda: fills.append(1))

    assert fills == []


def test_a_name_that_was_announced_is_seen_by_a_host_that_looked_in_the_same_tick(here, there):
    for number in range(20):
        (there / f"first-{number}").mkdir()
        assert not reading.exists(here / f"second-{number}")
        (there / f"second-{number}").mkdir()
        announce(there)

        assert reading.exists(here / f"second-{number}")
