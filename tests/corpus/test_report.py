import base64
import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

import cv2
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from rayjobs import Corpus
from rayjobs.corpus import flags, throughput
from rayjobs.corpus.page.histograms import histograms_of
from rayjobs.corpus.stats import COLUMNS
from rayjobs.corpus.summaries import Summaries
from rayjobs.corpus.where import Where
from rayjobs.dataset.formats.frames import PoseFrames
from rayjobs.dataset.layout import Format
from rayjobs.engine.state.journal import Journal
from rayjobs.engine.state.plans import Plan
from rayjobs.engine.state.status import FinishedSegment
from rayjobs.people import RIGHT_HAND, People
from tests.support.commands import rayjobs, require, run_in_process
from tests.support.poses import meta_for, people_at, rewrite, store, store_old, store_result
from tests.support.videos import make_video

MARKUP = "<img src=x onerror=document.title=1>\"'&amp;{{7*7}}<!--<script>"
SCENES = {
    "fine": [people_at((160, 120, 200))] * 8,
    "empty": [People.nobody()] * 12,
    "handless": [people_at((160, 120, 200), hand_score=0.1)] * 9 + [people_at((160, 120, 200))],
    "jumpy": [people_at((20 + 55 * k, 120, 20)) for k in range(6)],
}


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    require(program, "Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program) as browser:
        yield browser


@pytest.fixture
def open_report(browser, capsys):
    """Opens a dataset's report, which must fetch nothing and raise no error."""
    page, requests, errors = browser.new_page(), [], []
    page.set_default_timeout(180_000)
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_(dataset, *options):
        capsys.readouterr()
        assert run_in_process(["report", dataset, *options]) == 0
        assert capsys.readouterr().out == f"{dataset}/report.html\n"
        page.goto((dataset / "report.html").as_uri())
        return page

    yield open_
    page.close()
    assert ([url for url in requests if not url.endswith("/report.html")], errors) == ([], [])


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_a_run_in_progress(tmp_path, open_report):
    for video_id, frames in SCENES.items():
        store(tmp_path, video_id, frames)
    Plan(tmp_path, [*SCENES, "a", "b", "c", "waiting"])
    journal = Journal(tmp_path)
    journal.append("started", time=1000)
    journal.append("segment", time=1010, video="fine", frames=500, seconds=10, host="n1", gpu="0")
    journal.append("segment", time=1020, video="empty", frames=200, seconds=20, host="n2", gpu="1")
    journal.append("quarantined", host="n3", gpu="2", cause="no driver")
    for name in "ab":
        journal.append("failed", video=name, cause="cut short")
    journal.append("skipped", video="c", cause="keeps crashing")
    page = open_report(tmp_path)

    assert texts(page, "#progress .tiles div") == ["4 ok", "2 failed", "1 skipped", "0 running", "1 pending"]
    assert texts(page, "summary") == ["2 failed cut short", "1 skipped keeps crashing"]
    assert texts(page, ".quarantine") == ["quarantined n3, GPU 2: no driver"]
    assert texts(page, "#devices tbody tr") == ["n2 1 200 20 s 10", "n1 0 500 10 s 50"]
    assert "peak 60 frames/s" in page.inner_text("#throughput")
    assert texts(page, "#spreads .shares")[0] == "33%67%0%0%0%0%"
    assert texts(page, "#flagged .id") == ["empty", "handless", "jumpy", "fine"]
    assert texts(page, "#flagged td:nth-child(3)") == [*flags.REASONS, ""]

    skeleton = (
        page.locator("#flagged tbody tr").last.locator("path").first.evaluate("p => p.getBBox().height")
    )
    assert skeleton == pytest.approx(0.91 * 200 / 240 * 255, abs=3)
    page.get_by_role("button", name="Length").click()
    assert texts(page, "#flagged .id") == ["jumpy", "fine", "handless", "empty"]
    page.get_by_role("button", name="Length").click()
    assert texts(page, "#flagged .id") == ["empty", "handless", "fine", "jumpy"]
    page.get_by_role("button", name="Video", exact=True).click()
    assert texts(page, "#flagged .id") == sorted(SCENES)


def test_ids_and_causes_stay_text(tmp_path, open_report):
    dataset = tmp_path / MARKUP
    store(dataset, MARKUP)
    store(dataset, "\udcff")
    journal = Journal(dataset)
    journal.append("started")
    journal.append("segment", video="x", frames=1, seconds=1, host=MARKUP, gpu=MARKUP)
    journal.append("failed", video=f"</script>{MARKUP}", cause=f"</script>{MARKUP}")
    page = open_report(dataset)
    assert page.title() == f"{MARKUP}: rayjobs report"
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    assert texts(page, "#flagged .id") == [MARKUP, r"\udcff"]
    assert texts(page, "summary, li") == [f"1 failed </script>{MARKUP}", f"</script>{MARKUP}"]


def test_an_old_corpus_without_journals(tmp_path, open_report):
    for video_id, frames in SCENES.items():
        store_old(tmp_path, video_id, frames, per_frame=video_id == "jumpy")
    rewrite(store_old(tmp_path, "torn"), frame_payloads=None)
    page = open_report(tmp_path)
    assert texts(page, "#flagged .id") == ["empty", "handless", "jumpy", "fine"]
    assert texts(page, "summary") == ["1 unreadable holds neither native nor SignVerse poses"]
    assert "2026-03-04 05:06:07" in page.inner_text("#throughput")


def test_a_run_with_nothing_finished(tmp_path, open_report):
    Plan(tmp_path, ["a", "b"])
    assert texts(open_report(tmp_path), "#progress .tiles div")[-1] == "2 pending"


def test_poses_are_read_once_and_ours_never(tmp_path):
    for format in Format:
        store(tmp_path, format, format=format)
    rewrite(store(tmp_path, "saved again"))
    ids = [*Format, "saved again"]
    first = Summaries.gather(tmp_path, ids)
    assert first.missing == ["saved again"]
    first.complete(on_ray=False)
    assert first.qualities["saved again"] == first.qualities["native"]
    assert Summaries.gather(tmp_path, ids).qualities == first.qualities

    rewrite(store(tmp_path, "saved again", SCENES["empty"]))
    assert Summaries.gather(tmp_path, ids).missing == ["saved again"]


def test_no_reason_crowds_out_another(tmp_path):
    for video_id, frames in SCENES.items():
        store(tmp_path, video_id, frames)
    qualities = Summaries.gather(tmp_path, list(SCENES)).qualities
    qualities |= {f"e{n}": qualities["empty"] for n in range(2000)}
    rows, flagged = flags.most_flagged([flags.VideoRow.of(*one) for one in qualities.items()])
    assert list(flagged.values()) == [2001, 1, 1]
    assert len(rows) <= 3 * flags.ROWS_PER_REASON
    assert {"handless", "jumpy"} <= {row.video_id for row in rows}
    assert [row.video_id for row in flags.worst_in_turn(rows, 4)] == ["e0", "handless", "jumpy", "e1"]


def test_actors_that_share_a_gpu_add_up():
    segments = [FinishedSegment(end, 100, 10, "n1", "0") for end in (10, 10, 15, 500)]
    assert throughput.by_device(segments) == [("n1", "0", 400, 25, 16)]
    timeline = throughput.over_time(segments)
    assert sum(timeline.frames_per_s) * timeline.bin_s == pytest.approx(400)


def test_a_flagged_video_shows_its_frame_and_the_condition_that_selects_it(tmp_path, open_report):
    source = make_video(tmp_path / "source.mp4", [np.full((240, 320, 3), (200, 0, 0), np.uint8)] * 12)
    dataset = store(tmp_path / "dataset", "handless", SCENES["handless"], source=source).parent
    for video_id in ("fine", "empty", "jumpy"):
        store(dataset, video_id, SCENES[video_id])
    page = open_report(dataset)
    drawing = page.locator("svg:has(image)")
    picture = cv2.imdecode(np.frombuffer(drawing.screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB)
    assert np.median(picture, axis=(0, 1)) == pytest.approx([200, 0, 0], abs=8)
    assert drawing.locator("path").count() == 2
    conditions = [text.removeprefix("--where ") for text in texts(page, ".tiles code")]
    assert [Corpus(dataset, where=one).ids for one in conditions] == [["empty"], ["handless"], ["jumpy"]]


def test_a_thumbnail_has_the_shape_in_which_its_video_is_shown(tmp_path):
    source = make_video(tmp_path / "source.mp4", [np.zeros((240, 320, 3), np.uint8)] * 12, pixel_ratio=2)
    dataset = tmp_path / "dataset"
    meta = replace(meta_for("wide", 10, source=source), pixel_ratio=2.0)
    store_result(
        dataset, meta, [PoseFrames.from_frames(list(enumerate(SCENES["handless"], 1)))], Format.NATIVE
    )
    assert rayjobs("report", dataset).returncode == 0
    jpeg = base64.b64decode(re.search('jpeg;base64,([^"]*)', (dataset / "report.html").read_text())[1])
    assert cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape == (120, 320, 3)


def test_a_timeline_shows_where_things_are_seen(tmp_path, open_report):
    frames = [people_at((160, 120, 200)) for _ in range(20)]
    for people in frames[5:10]:
        people.scores[0, RIGHT_HAND] = 0.1
    frames[15:] = [People.nobody()] * 5
    rewrite(store(tmp_path, "clip", frames, fps=10))
    path = tmp_path / "clip/npz/poses.npz"
    np.savez(path, **dict(np.load(path)), cuts=np.int32([11]))
    page = open_report(tmp_path)
    timeline = page.locator(".timeline")
    timeline.scroll_into_view_if_needed()
    assert timeline.locator(".labels").text_content().split("\n") == [
        *("shots", "track 0", "left hand", "right hand", "face")
    ]
    assert texts(page, ".timeline .axis span") == ["0:00.0", "0:01.0", "0:02.0"]

    picture = cv2.imdecode(
        np.frombuffer(timeline.locator("svg").screenshot(), np.uint8), cv2.IMREAD_COLOR_RGB
    )
    columns = (np.array([0.1, 0.4, 0.497, 0.6, 0.9]) * picture.shape[1]).astype(int)
    is_drawn = picture[6::12][:, columns, 0] < 160
    lanes = ["".join(".#"[int(one)] for one in lane) for lane in is_drawn]
    assert lanes == ["##.##", "####.", "####.", "#..#.", "####."]


def test_links_lead_to_the_overlays_whatever_the_id(tmp_path, open_report, render):
    dataset = tmp_path / "real/a #1%"
    ids = ["javascript:alert(1)", "50% off?#x&y\\z é", MARKUP, "\udcff"]
    for video_id in [*ids, "alone", "none"]:
        store(dataset, video_id, SCENES["fine"][:2])
    render(dataset, "--black", "--where=id not in ('alone', 'none')")
    render(dataset / "alone", "--black")
    os.utime(dataset / "alone/skeletons.mp4", (0, 0))

    def targets(page):
        urls = page.locator("a.overlay").evaluate_all("links => links.map(link => link.href)")
        assert {urlsplit(url).scheme for url in urls} == {"file"}
        return {Path(os.fsdecode(unquote_to_bytes(urlsplit(url).path))).resolve() for url in urls}

    alone = dataset / "alone/skeletons.mp4"
    expected = {alone, *(tmp_path / f"real/a #1%-overlays/{video_id}.mp4" for video_id in ids)}
    page = open_report(dataset)
    assert targets(page) == expected and "file:" not in page.content()
    assert sorted(texts(page, "a.overlay")) == ["overlay"] * 4 + ["overlay (older than the poses)"]
    (tmp_path / "link").symlink_to(dataset)
    assert targets(open_report(tmp_path / "link")) == expected

    (tmp_path / "real/a #1%-overlays").rename(tmp_path / "moved")
    assert targets(open_report(dataset)) == {alone}
    assert len(targets(open_report(dataset, "--overlays", tmp_path / "moved"))) == 5


def test_the_contact_sheet_and_the_histograms(tmp_path, open_report, render):
    dataset = tmp_path / "dataset"
    for video_id, frames in (SCENES | {f"v{n}": SCENES["fine"][:1] for n in range(12)}).items():
        store(dataset, video_id, frames)
    page = open_report(dataset)
    assert texts(page, "#worst .name") == ["empty", "handless", "jumpy"]
    render(dataset, "--black", "--sample=12")
    assert set(texts(page, "#sampled .name")) == {path.stem for path in tmp_path.glob("*-overlays/*.mp4")}
    page.locator("#worst a").last.click()
    assert texts(page, "tr:target .id") == ["jumpy"]
    middle_track = page.locator("tr:target .t2").evaluate("lane => getComputedStyle(lane).fill")
    assert page.locator("tr:target .body").get_attribute("stroke") == middle_track

    assert texts(page, "#figures figcaption code") == list(COLUMNS)[1:]
    hands = page.locator("#figures figure", has=page.get_by_text("hands", exact=True))
    hands.locator("button").nth(1).click()
    assert hands.locator("output").inner_text() == '1 of 16 videos: --where "0.1 <= hands < 0.2"'
    assert "1 video rendered" in render(
        dataset, "--black", "--where=0.1 <= hands < 0.2", "-o", tmp_path / "o"
    )

    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate(
        "[document.documentElement, quality].every(one => one.scrollWidth <= one.clientWidth)"
    )


@pytest.mark.parametrize("largest", [0, 0.07, 0.3, 1, 7, 10, 950, 3e6])
def test_each_bar_counts_the_videos_that_its_condition_selects(largest):
    amounts = np.append(np.linspace(0, 1, 31) ** 6, np.linspace(0, 1, 11)) * largest
    rows = [
        dict.fromkeys(COLUMNS, number % 11 / 10)
        | dict.fromkeys(flags.FLAG_COLUMNS.values(), number % 2)
        | {"seconds": round(amount, 3), "frames": round(amount), "people": number % 3, "tracks": number}
        for number, amount in enumerate(amounts)
    ]
    for histogram in histograms_of(rows):
        counts = [sum(map(Where(bar.condition, COLUMNS).holds, rows)) for bar in histogram.bars]
        assert counts == [bar.videos for bar in histogram.bars]
        assert sum(counts) == len(rows) and len(counts) <= 10
