"""`rayjobs tune`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from rayjobs.cli import command, options
from rayjobs.cli import extract as shared
from rayjobs.console import counted, printable_lines, three_figures
from rayjobs.errors import RayjobsError
from rayjobs.extract.options import DEFAULT_MODEL, rate_of
from rayjobs.extract.request import Request
from rayjobs.pose.options import PROVIDERS, PoseOptions, Sampling, require_one_of

if TYPE_CHECKING:
    from rayjobs.extract.tuning import Tuning, TuningResult

_FEW_PEOPLE = 200


@command()
def tune(
    manifest: options.Manifest,
    video_dir: options.VideoDirs = None,
    recursive: options.Recursive = False,
    columns: options.Columns = None,
    image_folders: options.ImageFolders = False,
    model: shared.ModelName = DEFAULT_MODEL,
    fps: shared.Fps = str(Sampling.fps),
    frame_stride: shared.FrameStride = Sampling.frame_stride,
    detect_resolution: shared.DetectResolution = PoseOptions.detect_resolution,
    provider: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="One to try. Repeatable. [default: cuda, or else cpu and openvino]"),
    ] = None,
    minutes: Annotated[
        float, Option(min=0, callback=options.finite, help="For measuring. Loading comes on top.")
    ] = 5,
    agreement: Annotated[
        float,
        Option(min=0, max=100, callback=options.finite, metavar="PERCENT", help="The least to recommend."),
    ] = 95,
    local: options.Local = False,
    cluster: options.ClusterId = None,
    detach: options.Detach = False,
) -> None:
    """Try presets, providers and precisions on your videos, and recommend flags. Writes nothing."""
    from rayjobs.cluster.client import hand_off
    from rayjobs.cluster.session import ray_session
    from rayjobs.inputs.manifest import read_manifest
    from rayjobs.models.catalogue import resolve

    for name in provider or ():
        require_one_of("--provider", name, PROVIDERS)
    sampling = Sampling(rate_of(fps), frame_stride, PoseOptions(detect_resolution))
    entries = read_manifest(
        manifest, video_dir or (), recursive=recursive, columns=columns, image_folders=image_folders
    )
    status = hand_off(
        sys.argv[1:],
        name=f"tune-{manifest.absolute().stem}",
        local=local,
        cluster=cluster,
        detach=detach,
        before_submit=lambda: resolve(model),
    )
    if status is not None:
        raise Exit(status)
    from rayjobs.extract import tuning
    from rayjobs.extract.survey import Survey

    survey = Survey(sampling, entries)
    for line in survey.failure_lines():
        print(printable_lines(line), file=sys.stderr)
    if not survey.frames:
        raise RayjobsError(f"{manifest}: none of its videos can be read")
    request = Request(Path(), resolve(model), sampling=sampling)
    with ray_session(local=local):
        tuned = tuning.tune(request, survey, provider or (), minutes * 60, agreement / 100)
    print_tuning(tuned, survey.frames, agreement)


def print_tuning(tuned: "Tuning", frames: float, agreement: float) -> None:
    node, best, plain = tuned.node, tuned.recommended, tuned.outcomes[0]
    unit, cores = (
        "GPU" if tuned.on_gpu else "node",
        counted(node.cores // max(1, node.gpus * tuned.on_gpu), "core"),
    )
    print(f"{counted(frames, 'frame')} in all, timed on one {unit} with {cores} ({node.host})\n")
    settings = ["Preset", "Provider", "Precision", "Batch", "Actors", "Layout", "Decoder"]
    titles = [*settings, "Frames/s", "Compared", "Found", "Body", "Hands", "Face", f"{unit}-hours"]
    options.print_table(titles, [_row(one, frames) for one in tuned.outcomes], "")
    notes = [f"{one.choice.flags}: {problem}" for one in tuned.outcomes for problem in one.problems]
    if not best.counts["people"]:
        notes.append("the default mode found nobody, so no preset could be checked; give it more --minutes")
    elif best.counts["people"] < _FEW_PEOPLE:
        notes.append(f"agreement rests on {best.counts['people']} people only; give it more --minutes")
    lines = [
        "",
        "Compared: the default mode's people, counted in each frame. Found: the share that a row finds.",
        "Body, Hands, Face: the share of their confident points within 5% of the person's box diagonal.",
        *(f"note: {note}" for note in (*tuned.warnings, *notes)),
        "",
        f"The fastest that agrees to {agreement:g}% needs {_hours(best, frames)} {unit}-hours, "
        f"at {best.rate / plain.rate:.1f}x the default mode's speed:",
        f"  {best.choice.flags}",
    ]
    print(printable_lines("\n".join(lines)))


def _row(outcome: "TuningResult", frames: float) -> list[str]:
    preset, precision, hardware = outcome.choice
    settings = preset or "default", hardware.provider, precision, hardware.batch_size, outcome.actors
    figures = (
        f"{outcome.rate:,.1f}" if outcome.rate else "failed",
        f"{outcome.counts['people']:,}",
        *("-" if share is None else f"{share:.1%}" for share in outcome.agreements),
    )
    return [*map(str, settings), hardware.layout, hardware.decoder, *figures, _hours(outcome, frames)]


def _hours(outcome: "TuningResult", frames: float) -> str:
    return three_figures(frames / outcome.rate / 3600) if outcome.rate else "-"
