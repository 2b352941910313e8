"""Cutting, sizing and retries, without Ray."""

from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjobs.engine.actors.shares import Node, Share, share_of
from rayjobs.engine.messages import Probe
from rayjobs.engine.scheduling.retry import (
    Assignment,
    Crash,
    Health,
    TaskQueue,
    VideoState,
    failed_attempt,
    hardware_faults,
)
from rayjobs.engine.scheduling.segments import Cuts, SegmentSizer
from rayjobs.engine.state.failures import Location
from rayjobs.engine.state.workspace import Span
from rayjobs.extract.job import PosePlacement
from rayjobs.extract.request import Hardware, Request
from rayjobs.inputs.entries import Entry
from rayjobs.inputs.video_file import VideoFile
from rayjobs.models.catalogue import Model

GPU_0, GPU_1 = Location("n1", "0"), Location("n1", "1")


def run_cuts(cuts, frames, length, exact, at_most=10**6):
    """Estimate segments, three at a time, of a video that really has `frames`."""
    done = []
    while not cuts.whole() and len(done) < at_most:
        out = [cuts.cut(length, exact) for _ in range(3) if cuts.can_cut()]
        assert out
        for numbers in reversed(out):
            done.append(Span(numbers.start, numbers.stop if numbers.stop <= frames + 1 else None))
            cuts.finish(done[-1])
    return done


@given(
    frames=st.integers(1, 500),
    stated=st.integers(1, 900),
    alignment=st.sampled_from([1, 3, 24]),
    lengths=st.tuples(*[st.integers(1, 200)] * 3),
    kept=st.randoms(use_true_random=False),
    exact=st.booleans(),
    keyframes=st.sets(st.integers(0, 400)),
)
def test_segments_tile_the_video_whatever_its_header_and_earlier_runs(
    frames, stated, alignment, lengths, kept, exact, keyframes
):
    earlier = [
        span for length in lengths[:2] for span in run_cuts(Cuts(stated, alignment), frames, length, exact, 6)
    ]
    points = sorted(1 + alignment * step for step in keyframes)
    cuts = Cuts(stated, alignment, [span for span in earlier if kept.random() < 0.5], points)
    run_cuts(cuts, frames, lengths[2], exact)
    spans = cuts.whole()
    assert [k for span in spans for k in range(span.start, span.stop or frames + 1)] == [
        *range(1, frames + 1)
    ]
    assert all((span.start - 1) % alignment == 0 for span in spans)


def test_segments_start_at_a_keyframe_if_one_is_near():
    cuts = Cuts(5000, 8, cut_points=[201, 401, 601, 2001])
    assert [cuts.cut(480).stop for _ in range(4)] == [401, 881, 1361, 2001]
    assert Cuts(5000, 8, cut_points=[401]).cut(480, exact=True).stop == 481


def test_segments_shrink_towards_the_end_but_stay_worth_their_seek():
    sizer = SegmentSizer(on_gpu=True)
    assert [sizer.length(left, 8, 50) for left in (10**7, 8000, 10)] == [1440, 500, 100]
    assert sizer.length(10, 8, 0.5) == 24
    assert [sizer.length(10**7, 8, rate) for rate in (120, 1000)] == [1800, 2880]
    one_clip = SegmentSizer(on_gpu=False)
    assert [one_clip.length(left, 2, None) for left in (400, 200)] == [200, 200]


@pytest.mark.parametrize(
    ("gpus", "workers", "may_crowd", "share"),
    [
        (1, None, True, Share(2, 8, 0, 1)),
        (1 / 3, None, True, Share(6, 2, 0, 0.3333)),
        (1, 4, True, Share(4, 4, 0, 0.5)),
        (1, 4, False, Share(2, 8, 0, 1)),
        (0.4, None, False, Share(4, 4, 0, 0.4)),
        (2, None, False, Share(1, 16, 0, 2)),
        (3, None, False, Share(0, 16, 0, 3)),
        (0, 1, True, Share(1, 16, 16, 0)),
        (0, 48, True, Share(48, 1, 0.3333, 0)),
    ],
)
def test_actors_and_threads_fit_the_node(gpus, workers, may_crowd, share):
    node = Node("id", "n1", cores=16, gpus=2)
    assert share_of(node, [node], gpus, workers, may_crowd) == share


def test_only_one_actors_failed_starts_in_a_row_use_up_its_tries():
    health = Health(tries=2)
    assert not health.failed_to_start("a", GPU_0)
    health.started("a", GPU_0)
    assert not any(health.failed_to_start(*place) for place in (("a", GPU_0), ("b", GPU_0), ("a", GPU_1)))
    health.started("b", GPU_0)
    assert health.failed_to_start("a", GPU_0)


def test_an_actor_retires_only_if_another_is_left_on_its_gpu():
    health = Health(tries=2)
    for actor, location in zip("abcd", (GPU_0, GPU_0, GPU_0, GPU_1), strict=True):
        health.place(actor, location)
    health.remove("c")
    assert [health.retire("a", GPU_0), health.retire("b", GPU_0), health.retire("d", GPU_1)] == [
        True,
        False,
        False,
    ]
    assert [health.may_run(actor, GPU_0) for actor in "ab"] == [False, True]


@pytest.mark.parametrize(
    ("crashes", "is_quarantined"), [("abab", False), ("ababa", True), ("aaa", True), ("aa.a", False)]
)
def test_actors_that_share_a_gpu_may_crash_together_or_apart(crashes, is_quarantined):
    health = Health(tries=3)
    counts = (
        health.worked(GPU_0) if one == "." else health.failed_on_good_work(one, GPU_0) for one in crashes
    )
    assert any(counts) == is_quarantined


def task_of(name):
    video = VideoState(VideoFile(Entry(name, name, 1), 0, 0))
    return Assignment(video, Probe(video.source))


def test_a_crash_counts_as_an_attempt_only_when_its_video_is_known():
    first, other = task_of("a"), task_of("b")
    sibling = Assignment(first.video, first.task)
    assert failed_attempt([first, other]) is None
    assert failed_attempt([first, sibling]) is first

    queue = TaskQueue()
    queue.repeat(first, after=Crash(GPU_0, "crashed", 1))
    assert failed_attempt([sibling]) is None, "it died together with the first, on another actor"
    (retry,) = queue.retries_for(GPU_0, {GPU_0})
    assert failed_attempt([retry]) is retry


def test_an_isolated_retry_goes_to_another_gpu_where_there_is_one():
    queue, crashed = TaskQueue(), task_of("a")
    queue.repeat(crashed, after=Crash(GPU_0, "crashed", 1))
    assert not queue.retries_for(GPU_0, {GPU_0, GPU_1})
    assert queue.retries_for(GPU_1, {GPU_0, GPU_1}) and queue.retries_for(GPU_0, {GPU_0})


def test_a_gpu_is_at_fault_only_when_all_that_died_on_it_succeeds_elsewhere():
    queue, crash = TaskQueue(), Crash(GPU_0, "hung", 2)
    for name in "ab":
        queue.repeat(task_of(name), after=crash)
    first, second = queue.retries_for(GPU_1, {GPU_0, GPU_1})
    assert hardware_faults(first, GPU_1) == hardware_faults(second, GPU_0) == []
    assert hardware_faults(second, GPU_1) == [crash]


@pytest.mark.parametrize(("waited_s", "advises"), [(1, False), (40, True)])
def test_the_summary_says_what_to_change_if_the_gpu_waited(waited_s, advises):
    request = Request(Path("out"), Model("any", "dwpose", {}, {}), hardware=Hardware("cuda"))
    remarks = PosePlacement(request).remarks(defaultdict(float, busy=100, wait=waited_s))
    assert ("--decoder auto" in "".join(remarks)) == advises
