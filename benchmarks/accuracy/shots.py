"""Cuts beside PySceneDetect's adaptive detector, and tracks across them, on known edits.

The edits have hard cuts, jump cuts, dissolves, fades and title cards, and flashes, fast pans and captions,
which are no cuts. A cut is right if it lies within its transition, or one frame off. A track is mixed if it
has people from footage that has nobody in common. A person is kept if the largest one has the same track on
both sides of a jump cut or a title card. The time is that of thumbnails, signatures, cuts and tracks.
"""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy.extraction import Extraction, ask_peer
from benchmarks.support.clips import FPS, OPENCV_SAMPLES, reference_path, signing_clip
from benchmarks.support.edits import encode
from benchmarks.support.harness import cores, print_table, say
from benchmarks.support.known_edits import TRANSITIONS, Edit, held_out_footage, tuning_footage
from benchmarks.support.networks import add_input_options, trained_pair
from benchmarks.support.product import options_for
from rayjobs.dataset.poses import Poses, frame_of_row

SIDE_FRAMES = 8


def count_cuts(edit: Edit, cuts: list[int]) -> Counter[str]:
    counts, left = Counter[str](), list(cuts)
    for kind, first, last in edit.cuts:
        matches = [cut for cut in left if first - 1 <= cut <= last + 1][:1]
        counts.update({kind: len(matches), f"all {kind}": 1, "found": len(matches), "all": 1})
        left = [cut for cut in left if cut not in matches]
    return counts + Counter(false=len(left))


def count_blended(edit: Edit, poses: Poses) -> Counter[str]:
    """The frames that `rayjobs clips` leaves out, beside those that it should."""
    spans = [(first, stop) for kind, first, stop in edit.cuts if kind in ("dissolve", "fade")]
    blended = {number for span in spans for number in range(*span)}
    stored = [] if poses.stored_transitions is None else poses.stored_transitions
    marked = {number for span in stored for number in range(*span)}
    return Counter(
        blended=len(blended),
        found=len(blended & marked),
        clear=len(poses) - len(blended),
        lost=len(marked - blended),
    )


def count_tracks(edit: Edit, poses: Poses) -> Counter[str]:
    positions = frame_of_row(poses)
    areas = np.prod(poses.boxes[:, 2:] - poses.boxes[:, :2], axis=1)
    seen = {(track, edit.casts[position]) for track, position in zip(poses.track_id, positions, strict=True)}
    casts = Counter(track for track, cast in seen if cast)
    counts = Counter(tracks=len(casts), mixed=sum(count > 1 for count in casts.values()))

    def largest(start: int) -> int | None:
        rows = (positions >= start) & (positions < start + SIDE_FRAMES)
        is_there = len(set(positions[rows])) > SIDE_FRAMES / 2
        return int(np.bincount(poses.track_id[rows], areas[rows]).argmax()) if is_there else None

    for end, start in edit.returns:
        before, after = largest(end - SIDE_FRAMES), largest(start)
        if before is not None and after is not None:
            counts.update(returns=1, kept=int(before == after))
    return counts


def print_cost(extraction: Extraction, video: Path) -> None:
    """On one signer, for whom the networks have least to do. Thumbnails are spread over the cores."""
    frames, steps = extraction.estimate(video)
    _, linking_s = extraction.link(video, frames)
    _, plain_s = extraction.link(video, replace(frames, signatures=None))
    own_s = steps["thumbnails"] / cores() + steps["describe"] + linking_s - plain_s
    share = own_s / (steps["elapsed"] + linking_s)
    print(f"\nCuts and looks: {1000 * own_s / len(frames):.2f} ms a frame of a signer, or {share:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_input_options(parser)
    parser.add_argument("--photos", type=Path, default=reference_path("labelled/coco"), help="in COCO's form")
    parser.add_argument("--tuning", action="store_true", help="the footage on which the rules were chosen")
    parser.add_argument("--edits", type=int, default=4, help="each of 30 transitions")
    parser.add_argument("--seed", type=int, default=4, help="of the first edit")
    parser.add_argument("--preset", choices=["", "fast", "fastest"], default="fastest")
    options = parser.parse_args()

    footage = (
        tuning_footage(options.clip, options.photos)
        if options.tuning
        else held_out_footage(OPENCV_SAMPLES, options.photos)
    )
    pair = trained_pair(options.standin)
    preset = options_for(options.preset and f"--{options.preset}", options.provider)
    extraction = Extraction(str(pair.folder), preset, options.provider, FPS)
    cuts = {"rayjobs": Counter[str](), "PySceneDetect": Counter[str]()}
    tracks = {"rayjobs": Counter[str](), "rayjobs, without cuts and looks": Counter[str]()}
    frame_counts = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.seed, options.seed + options.edits):
            say(f"edit {seed}")
            edit, video = Edit(footage, seed), Path(folder, f"{seed}.mp4")
            encode(video, edit.images())
            frames, _ = extraction.estimate(video)
            poses, _ = extraction.link(video, frames)
            plain, _ = extraction.link(video, replace(frames, signatures=None))
            cuts["rayjobs"] += count_cuts(edit, poses.cuts)
            frame_counts += count_blended(edit, poses)
            cuts["PySceneDetect"] += count_cuts(edit, ask_peer("scene_cuts", video=str(video)))
            for counts, linked in zip(tracks.values(), (poses, plain), strict=True):
                counts.update(count_tracks(edit, linked))

    rows = [["", "F1", *TRANSITIONS, "false"]]
    for name, counts in cuts.items():
        f1 = 2 * counts["found"] / (counts["all"] + counts["found"] + counts["false"])
        kinds = (f"{counts[kind]} of {counts[f'all {kind}']}" for kind in TRANSITIONS)
        rows.append([name, f"{f1:.3f}", *kinds, str(counts["false"])])
    print_table(f"Cuts in {options.edits} edits", rows)
    print(
        f"\nOf {frame_counts['blended']} frames in dissolves and fades, {frame_counts['found']} are marked, "
        f"and so are {frame_counts['lost']} of the {frame_counts['clear']} others."
    )
    rows = [["", "mixed tracks", "people kept"]]
    rows += [
        [name, f"{n['mixed']} of {n['tracks']}", f"{n['kept']} of {n['returns']}"]
        for name, n in tracks.items()
    ]
    print_table(f"Tracks across them, {pair.label}", rows)
    if options.clip:
        print_cost(extraction, signing_clip(1280, 720, 20, options.clip))


if __name__ == "__main__":
    main()
