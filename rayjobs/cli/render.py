"""`rayjobs render`: the overlays or the conditioning videos of a result or a dataset."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from rayjobs.cli import command, options
from rayjobs.cli.corpus import Cluster, Local
from rayjobs.cli.training import MAX_SIDE, Force, Person, Where, export_each, picture_size
from rayjobs.console import printable, say
from rayjobs.errors import RayjobsError, UsageError, VideoError
from rayjobs.storage.caches import refresh_from_root
from rayjobs.storage.reading import exists, is_folder, real_path

if TYPE_CHECKING:
    from rayjobs.corpus.render import Look
    from rayjobs.dataset.formats.meta import Meta
    from rayjobs.dataset.poses import Poses


@command()
def render(
    result: Annotated[
        Path,
        Argument(metavar="VIDEO_DIR|DATASET", help="A dataset, or one video's folder or poses.npz."),
    ],
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            metavar="PATH",
            help="[default: VIDEO_DIR/skeletons.mp4, DATASET-overlays or DATASET-STYLE]",
        ),
    ] = None,
    where: Where = None,
    sample: Annotated[int | None, options.count("Draw N results at random, the same ones each time.")] = None,
    start: Annotated[
        str | None, Option(metavar="TIME", help="From this time in the source video: 62.5 or 1:02.5.")
    ] = None,
    end: Annotated[str | None, Option(metavar="TIME", help="Up to this time in the source video.")] = None,
    no_labels: Annotated[
        bool, Option("--no-labels", help="Leave out the frame numbers, track ids and cuts.")
    ] = False,
    black: Annotated[bool, Option("--black", help="Draw on black, not over the source.")] = False,
    source: Annotated[
        Path | None, Option(metavar="PATH", help="The source video, or its folder, if it has moved.")
    ] = None,
    style: Annotated[
        Literal["dwpose", "mimicmotion", "wan"] | None, Option(help="That model's own drawing, on black.")
    ] = None,
    size: Annotated[
        str | None, Option(metavar="WxH", help="Fit and pad to it. [default: the source's, or the picture's]")
    ] = None,
    stretch: Annotated[bool, Option("--stretch", help="Fill --size, even if that distorts people.")] = False,
    align_to: Annotated[
        Path | None, Option(metavar="IMAGE", help="Fit the poses to the person in this picture.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME|DIR", help="Finds that person. [default: the result's own]")
    ] = None,
    fill_gaps: Annotated[int, Option(min=0, metavar="N", help="Interpolate gaps of up to N frames.")] = 0,
    smooth: Annotated[int, Option(min=0, metavar="N", help="Average over N frames, an odd number.")] = 0,
    lossless: Annotated[bool, Option("--lossless", help="Exact RGB, which browsers don't play.")] = False,
    person: Person = None,
    force: Force = False,
    keep_results: options.KeepResults = False,
    local: Local = False,
    cluster: Cluster = None,
) -> None:
    """Draw skeletons over the source, for one result or a dataset. With --style, draw conditioning videos.

    A video's result becomes H.264, and an image's a PNG. A dataset's render resumes where it stopped.

    The options from --size to --model need a --style. With wan, a video of the face is cut from the source.
    """
    from rayjobs.archives.members import can_open
    from rayjobs.corpus import face_video
    from rayjobs.corpus import render as drawing
    from rayjobs.corpus.datasets import require_dataset
    from rayjobs.corpus.samples import person as choice
    from rayjobs.corpus.samples.cleaning import Cleaning
    from rayjobs.corpus.spans import parse_span, within
    from rayjobs.dataset.layout import RESULT_FOLDER, data_file
    from rayjobs.dataset.loading import find_result, read_result
    from rayjobs.dataset.provenance import Consent
    from rayjobs.export.videos import VIDEOS, Export

    has_face_video = style == face_video.STYLE
    if source and not has_face_video and (black or style):
        raise UsageError(f"--source can't be combined with {'--black' if black else f'--style {style}'}")
    if source and not (exists(source) or can_open(source)):
        raise UsageError(f"{source}: no such file or folder")
    if (size or align_to) and not style:
        raise UsageError(f"{'--size' if size else '--align-to'} needs a --style")
    if stretch and not size:
        raise UsageError("--stretch needs a --size")
    if model and not align_to:
        raise UsageError("--model finds the person in the picture of --align-to, and needs that option")
    look = drawing.Look(
        style=style,
        size=picture_size("--size", size) if size else None,
        lossless=lossless,
        stretch=stretch,
        cleaning=Cleaning(fill_gaps, smooth),
        span=parse_span(start, end),
        black=black,
        labels=not no_labels,
    )
    who = None if person is None else choice.checked(person)

    refresh_from_root(result)
    if is_folder(result) and not (data_file(result) or data_file(result / RESULT_FOLDER)):
        require_dataset(result)
        if source and not is_folder(source):
            raise UsageError(f"{source}: for a dataset, --source takes the folder that holds its videos")
        dataset = real_path(result)
        if out and out.suffix.lower() in (".mp4", ".png") and not is_folder(out):
            raise UsageError(f"{out}: for a dataset, --out takes a folder; for one file, name one video")
        out = real_path(out or (f"{dataset}-{style}" if style else drawing.overlay_folder(dataset)))
        if align_to:
            look = _aligned(look, align_to, _any_meta(dataset), model)
        sources = real_path(source) if source else None
        job = Export(dataset, out, VIDEOS, who, look, Consent(force, keep_results), sources)
        export_each(job, where, local, cluster, sample)

    path = find_result(result).absolute()
    if where or sample:
        flag = "--where" if where else "--sample"
        raise UsageError(f"{result}: {flag} chooses among a dataset's results, and this is one result")
    poses = within(read_result(path), look.span)
    poses = poses if who is None else choice.only(poses, choice.rows_of(poses, who))
    folder = path.parents[1] if path.parent.name == RESULT_FOLDER else path.parent
    out = _file_for(poses.meta, out or folder, style)

    if align_to:
        look = _aligned(look, align_to, poses.meta, model)

    if has_face_video:
        _render_with_face(poses, path, folder.parent, source, out, look)
    elif black or style:
        drawing.render(poses, out, None, look)
    else:
        drawing.render(poses, out, _background(poses.meta, path, folder.parent, source), look)
    print(printable(str(out)))


def _file_for(meta: "Meta", out: Path, style: str | None) -> Path:
    from rayjobs.corpus.render import FILE_NAME, is_still

    suffixes = (".png", ".mp4") if is_still(meta) else (".mp4",)
    if is_folder(out):
        return (out / (style or FILE_NAME)).with_suffix(suffixes[0])
    if out.suffix.lower() not in suffixes:
        raise UsageError(f"{out}: --out must end in {' or '.join(suffixes)}, or be a folder that exists")
    return out


def _background(meta: "Meta", result_file: Path, dataset: Path, named: Path | None) -> Path | None:
    """The video to draw over. One that is `named` is taken on trust, since it may be a smaller copy."""
    from rayjobs.corpus.source_videos import GONE, origin_of, source_in, true_source

    if named:
        return source_in(named, meta) if named.is_dir() else named
    try:
        return true_source(meta, origin_of(result_file), dataset)
    except VideoError as error:
        if error.cause != GONE:
            say(printable(f"{error}. The skeletons may not fit it."))
            return Path(error.path)
    lost = f"is no longer at {meta.source}" if meta.source else "was not found"
    say(printable(f"The source video {lost}; drawing on black. Name it with --source."))
    return None


def _render_with_face(
    poses: "Poses", result_file: Path, dataset: Path, named: Path | None, out: Path, look: "Look"
) -> None:
    """Without a face video, the drawing still stands. That is an error only if a source was `named`."""
    from rayjobs.corpus import face_video
    from rayjobs.corpus import render as drawing
    from rayjobs.storage.writing import remove

    face_out = out.with_suffix(face_video.TAG + out.suffix)
    drawing.check_place(poses.meta, face_out, named, may_be_a_source=True)
    drawing.render(poses, out, named, look)
    had_one = exists(face_out)
    remove(face_out)  # It may be of another person or result than the new drawing.
    try:
        source = face_video.source_of(result_file, poses.meta, dataset, named)
        frames = face_video.face_frames(poses, source, look)
    except face_video.NoFaceVideo as cause:
        removal = " The earlier one was removed." if had_one else ""
        if named:
            raise RayjobsError(f"{out} is drawn, but has no face video: {cause}.{removal}") from None
        say(printable(f"There is no face video: {cause}.{removal}"))
        return
    drawing.write_drawing(face_out, frames, face_video.face_encoding(poses, look))
    say(printable(f"The face video is {face_out}"))


def _aligned(look: "Look", picture: Path, meta: "Meta", model: str | None) -> "Look":
    from rayjobs.corpus.reference import find_reference
    from rayjobs.corpus.render import fitted_size

    reference = find_reference(picture, meta, model)
    if look.size is None and max(reference.size) > MAX_SIDE:
        raise UsageError(f"{picture}: has a side of over {MAX_SIDE} pixels; give a smaller --size")
    if look.size and not look.stretch and fitted_size(reference.size, 1.0, look.size) != look.size:
        say("The picture has another shape than --size. The drawing is padded, so pad the picture alike.")
    return look._replace(reference=reference)


def _any_meta(dataset: Path) -> "Meta":
    """A dataset's results are all of one model."""
    from rayjobs.dataset.formats.archive import BadResult
    from rayjobs.dataset.layout import completed_ids
    from rayjobs.export.conditioning import result_meta

    for video_id in completed_ids(dataset):
        with suppress(BadResult):  # The render names it later.
            return result_meta(dataset, video_id)
    raise UsageError(f"{dataset}: there is no result that can be read; nothing was changed")
