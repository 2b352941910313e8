"""Cutting, sizing and blame, without Ray."""

from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayjobs.dataset.workspace import Span
from rayjobs.extract.cuts import Cuts, Pace
from rayjobs.extract.devices import Device, Health, Node, Share, share_of
from rayjobs.extract.request import Hardware
from rayjobs.extract.schedule import Assignment, Mishap, Schedule, Video, proven_by, to_charge
from rayjobs.extract.summary import Summary
from rayjobs.extract.tasks import Probe, Source

GPU_0, GPU_1 = Device("n1", "0"), Device("n1", "1")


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
    pace = Pace(on_gpu=True)
    assert [pace.length(left, 8, 50) for left in (10**7, 8000, 10)] == [1440, 500, 100]
    assert pace.length(10, 8, 0.5) == 24
    assert [pace.length(10**7, 8, rate) for rate in (120, 1000)] == [1800, 2880]
    one_clip = Pace(on_gpu=False)
    assert [one_clip.length(left, 2, None) for left in (400, 200)] == [200, 200]


@pytest.mark.parametrize(
    ("hardware", "on_gpu", "share"),
    [
        (Hardware(), True, Share(2, 8, 0, 1)),
        (Hardware(workers_per_gpu=3), True, Share(6, 2, 0, 0.3333)),
        (Hardware(workers=4), True, Share(4, 4, 0, 0.5)),
        (Hardware(), False, Share(8, 2, 2, 0)),
        (Hardware(workers=1), False, Share(1, 16, 16, 0)),
        (Hardware(workers=48), False, Share(48, 1, 0.3333, 0)),
    ],
)
def test_actors_and_threads_fit_the_node(hardware, on_gpu, share):
    node = Node("id", "n1", cores=16, gpus=2)
    assert share_of(node, [node], hardware, on_gpu) == share


def test_only_one_actors_failed_starts_in_a_row_use_up_its_tries():
    health = Health(tries=2)
    assert not health.failed_to_start("a", GPU_0)
    health.started("a", GPU_0)
    assert not any(health.failed_to_start(*place) for place in (("a", GPU_0), ("b", GPU_0), ("a", GPU_1)))
    health.started("b", GPU_0)
    assert health.failed_to_start("a", GPU_0)


def test_an_actor_retires_only_if_another_is_left_on_its_gpu():
    health = Health(tries=2)
    for actor, device in zip("abcd", (GPU_0, GPU_0, GPU_0, GPU_1), strict=True):
        health.place(actor, device)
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
    for actor in crashes:
        health.worked(GPU_0) if actor == "." else health.failed_on_good_work(actor, GPU_0, "crashed")
    assert (GPU_0 in health.quarantined) == is_quarantined


def task_of(name):
    video = Video(Source(name, name, 0, 0))
    return Assignment(video, Probe(video.source))


def test_a_crash_is_charged_only_when_its_video_is_known():
    first, other = task_of("a"), task_of("b")
    sibling = Assignment(first.video, first.task)
    assert to_charge([first, other]) is None
    assert to_charge([first, sibling]) is first

    schedule = Schedule()
    schedule.repeat(first, after=Mishap(GPU_0, "crashed", 1))
    assert to_charge([sibling]) is None, "it died together with the first, on another actor"
    (trial,) = schedule.trials_for(GPU_0, {GPU_0})
    assert to_charge([trial]) is trial


def test_a_trial_goes_to_another_gpu_where_there_is_one():
    schedule, crashed = Schedule(), task_of("a")
    schedule.repeat(crashed, after=Mishap(GPU_0, "crashed", 1))
    assert not schedule.trials_for(GPU_0, {GPU_0, GPU_1})
    assert schedule.trials_for(GPU_1, {GPU_0, GPU_1}) and schedule.trials_for(GPU_0, {GPU_0})


def test_a_gpu_is_blamed_only_when_all_that_died_on_it_succeeds_elsewhere():
    schedule, mishap = Schedule(), Mishap(GPU_0, "hung", 2)
    for name in "ab":
        schedule.repeat(task_of(name), after=mishap)
    first, second = schedule.trials_for(GPU_1, {GPU_0, GPU_1})
    assert proven_by(first, GPU_1) == proven_by(second, GPU_0) == []
    assert proven_by(second, GPU_1) == [mishap]


@pytest.mark.parametrize(("waited_s", "advises"), [(1, False), (40, True)])
def test_the_summary_says_what_to_change_if_the_gpu_waited(waited_s, advises):
    summary = Summary(Path("out"), 1, on_gpu=True)
    summary.add_segment(GPU_0, 100, defaultdict(float, busy=100, wait=waited_s))
    assert ("--decoder nvdec" in str(summary)) == advises
