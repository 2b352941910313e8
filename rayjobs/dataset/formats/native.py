"""The native format: flat arrays in one .npz that opens with a plain `np.load`."""

import json
import math
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np
from numpy.typing import NDArray

from rayjobs.dataset.formats.archive import Archive, BadResult, Unreadable, archive_writer
from rayjobs.dataset.formats.frames import PERSON_SHAPES, SIGNATURE_SHAPE, Finish, PoseFrames
from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import POSES, Format
from rayjobs.dataset.poses import Poses, poses_of
from rayjobs.people import People

FORMAT_VERSION = 2
"""Version 1 lacks `cuts`, `transitions` and `signatures`."""
_SPOOL_BYTES = 2**20
_FEW_PEOPLE = 5000


def marker_fields(meta: Meta) -> dict[str, str]:
    return {
        "format": Format.NATIVE,
        "format_version": str(FORMAT_VERSION),
        "model": meta.model,
        # Those of a migrated corpus are not known, and so must not bar any model from continuing it.
        **({"model_hashes": json.dumps(meta.model_hashes, sort_keys=True)} if meta.model_hashes else {}),
        **{name: str(value) for name, value in meta.settings.items()},
    }


def write(
    folder: Path,
    meta: Meta,
    chunks: Iterable[PoseFrames],
    finish: Finish,
    times: NDArray[np.float64] | None = None,
) -> None:
    """Each array waits in a file of its own, so memory stays flat."""
    columns = {
        "frame_index": (np.int32, ()),
        "person_offsets": (np.int64, ()),
        **{name: (np.float32, shape) for name, shape in PERSON_SHAPES.items()},
        "signatures": (np.uint8, SIGNATURE_SHAPE),
    }
    with ExitStack() as stack:
        # Beside the result: on a compute node, /tmp is often small, or is memory.
        spools = {
            name: stack.enter_context(SpooledTemporaryFile(_SPOOL_BYTES, dir=str(folder))) for name in columns
        }
        spools["person_offsets"].write(np.int64(0).tobytes())
        frame_count = person_count = 0
        for frames in chunks:
            spools["frame_index"].write(frames.frame_index.tobytes())
            spools["person_offsets"].write((frames.person_offsets[1:] + person_count).tobytes())
            for name in PERSON_SHAPES:
                spools[name].write(getattr(frames.people, name).tobytes())
            if frames.signatures is not None:
                spools["signatures"].write(frames.signatures.tobytes())
            frame_count += len(frames)
            person_count += len(frames.people)

        links, note = finish()
        if links.cuts is None or spools["signatures"].tell() < person_count * math.prod(SIGNATURE_SHAPE):
            del columns["signatures"]
        lengths = {"frame_index": frame_count, "person_offsets": frame_count + 1}
        archive = stack.enter_context(archive_writer(folder / POSES, person_count <= _FEW_PEOPLE))
        archive.set_note(note)
        archive.add("format_version", np.int32(FORMAT_VERSION))
        archive.add("meta", json.dumps(meta.stored))
        if times is not None:
            archive.add("times", times)
        if links.cuts is not None:
            archive.add("cuts", links.cuts)
        if links.transitions is not None and len(links.transitions):
            archive.add("transitions", links.transitions)
        archive.add("track_id", links.track_id)
        for name, (dtype, shape) in columns.items():
            with archive.member(name, (lengths.get(name, person_count), *shape), dtype) as stream:
                spools[name].seek(0)
                shutil.copyfileobj(spools[name], stream, _SPOOL_BYTES)
            spools[name].close()


def read_meta(archive: Archive) -> Meta:
    version = archive.number("format_version")
    if version > FORMAT_VERSION:
        cause = (
            f"format version {version:g} is newer than this rayjobs reads ({FORMAT_VERSION}); upgrade rayjobs"
        )
        raise Unreadable(archive.path, cause)
    if version not in (1, FORMAT_VERSION):
        raise BadResult(archive.path, f"there is no format version {version:g}")
    try:
        fields = json.loads(str(archive.rows("meta").tolist()))
    except json.JSONDecodeError:
        raise BadResult(archive.path, "'meta' is not JSON") from None
    return Meta.parse(fields, archive.path)


def read(archive: Archive, part: range | None = None) -> Poses:
    """Or only that `part` of its frames, from 0, which is then read-only."""
    meta = read_meta(archive)

    rows = archive.rows if part else lambda name, start, stop: archive.array(name)
    start, stop = (part.start, part.stop) if part else (0, 0)
    offsets = rows("person_offsets", start, stop + 1)
    first, last = (
        (int(offsets[0]), int(offsets[-1])) if part and offsets.ndim == 1 and len(offsets) else (0, 0)
    )
    people = People(*(rows(name, first, last) for name in PERSON_SHAPES))
    signatures = rows("signatures", first, last) if "signatures" in archive.names else None
    frames = PoseFrames(
        rows("frame_index", start, stop), offsets - first if first else offsets, people, signatures
    )
    if problem := frames.problem():
        raise BadResult(archive.path, problem)
    track_id = rows("track_id", first, last)
    if track_id.shape != (len(people),) or track_id.dtype != np.int32:
        raise BadResult(archive.path, f"'track_id' should be {len(people)} values of int32")
    times = rows("times", start, stop) if "times" in archive.names else None
    if times is not None and (times.shape != (len(frames),) or times.dtype != np.float64):
        raise BadResult(archive.path, f"'times' should be {len(frames)} values of float64")
    cuts = archive.rows("cuts") if "cuts" in archive.names else None
    if cuts is not None and (cuts.ndim != 1 or cuts.dtype != np.int32):
        raise BadResult(archive.path, "'cuts' is not a list of int32")
    transitions = archive.rows("transitions") if "transitions" in archive.names else None
    if transitions is not None and (transitions.shape[1:] != (2,) or transitions.dtype != np.int32):
        raise BadResult(archive.path, "'transitions' is not a list of pairs of int32")
    return poses_of(meta, frames, track_id, times, cuts, transitions)
