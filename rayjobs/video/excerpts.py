"""A stretch of a video as a file of its own, with its sound."""

import sys
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from rayjobs.errors import VideoError
from rayjobs.video.reader import Video, probe, timeline_of
from rayjobs.video.source import open_source
from rayjobs.video.timeline import Timeline
from rayjobs.video.writer import write_video

_CRF = 10  # Copying the packets could only cut at a keyframe, so it is encoded anew, with little loss.
_SEEK_MARGIN_S = 1.0
_NO_END_S = 1e9
SOUND_RATE = 48_000
_LAYOUTS = {1: "mono", 2: "stereo"}


def write_excerpt(source: Path, start_s: float, end_s: float | None, path: Path) -> None:
    """Write an MP4 of the frames with start <= t < end, upright and at the source's mean rate."""
    info = probe(source)
    timeline = timeline_of(source, info, info.fps or Timeline.fps).clipped(start_s, end_s or _NO_END_S)
    images = (image for _, image in Video(source, timeline).read(1, sys.maxsize))
    write_video(path, images, timeline.fps, crf=_CRF, keep_size=True, pixel_ratio=info.pixel_ratio)
    if not (info.images or info.is_animation):
        first_s = timeline.skipped / float(timeline.fps)
        _add_sound(path, source, first_s, first_s + (probe(path).duration_s or 0))


def read_sound(source: Path, start_s: float, end_s: float) -> NDArray[np.float32] | None:
    """(1 or 2 channels, samples) at SOUND_RATE, silent where the track has nothing. None without a track."""
    with open_source(source) as opened:
        if not opened.container.streams.audio:
            return None
        channels = min(opened.container.streams.audio[0].channels, 2)
        samples = silence(end_s - start_s, channels)
        resampler = av.AudioResampler("fltp", _LAYOUTS[channels], SOUND_RATE)
        for time_s, block in _sound_blocks(source, opened.container, start_s, resampler):
            if time_s >= end_s:
                break
            first = round((time_s - start_s) * SOUND_RATE)
            inside = block[:, max(0, -first) : samples.shape[1] - first]
            samples[:, max(0, first) : max(0, first) + inside.shape[1]] = inside
    return samples


def silence(length_s: float, channels: int = 1) -> NDArray[np.float32]:
    return np.zeros((channels, round(length_s * SOUND_RATE)), np.float32)


def write_flac(path: Path, samples: NDArray[np.float32]) -> None:
    with av.open(str(path), "w", format="flac") as container:
        _mux_sound(container, "flac", samples)


def _mux_sound(container: Any, codec: str, samples: NDArray[np.float32]) -> None:
    layout = _LAYOUTS[len(samples)]
    audio = container.add_stream(codec, SOUND_RATE, layout=layout)
    frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
    frame.sample_rate, frame.time_base, frame.pts = SOUND_RATE, Fraction(1, SOUND_RATE), 0
    container.mux([*audio.encode(frame), *audio.encode()])


def _add_sound(path: Path, source: Path, start_s: float, end_s: float) -> None:
    samples = read_sound(source, start_s, end_s)
    if samples is None:
        return
    silent = path.rename(path.with_suffix(".silent"))
    with av.open(str(silent)) as pictures, av.open(str(path), "w", format="mp4") as both:
        video = both.add_stream_from_template(pictures.streams.video[0])
        _mux_sound(both, "aac", samples)
        for packet in pictures.demux():
            if packet.dts is not None:
                packet.stream = video
                both.mux(packet)
    silent.unlink()


def _sound_blocks(
    source: Path, container: Any, start_s: float, resampler: Any
) -> Iterator[tuple[float, NDArray[Any]]]:
    """From just before `start_s`: each block's time from the file's start, and its (channels, samples)."""
    origin = container.start_time or 0
    if start_s > _SEEK_MARGIN_S:
        container.seek(origin + round((start_s - _SEEK_MARGIN_S) * av.time_base))
    time_s = None
    has_lost_some = False
    for packet in container.demux(audio=0):
        try:
            decoded = packet.decode()
        except av.FFmpegError:  # Each codec has errors of its own.
            # A track that was cut, or sought in, often begins or ends with a part of a packet.
            has_lost_some = time_s is not None
            continue
        for frame in (frame for one in decoded for frame in resampler.resample(one)):
            stated_s = None if frame.time is None else frame.time - origin / av.time_base
            # Some containers round times to milliseconds, and following those would click.
            if time_s is None or (stated_s is not None and abs(stated_s - time_s) > 0.02):
                time_s = stated_s or 0.0
            if has_lost_some and time_s > start_s:
                raise VideoError(source, f"its sound is damaged just before {time_s:.1f} s")
            has_lost_some = False
            yield time_s, frame.to_ndarray()
            time_s += frame.samples / frame.sample_rate
