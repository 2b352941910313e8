"""Videos with known contents, and ways to damage them."""

import random
from bisect import bisect_left
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path

import av
import numpy as np

from rayjobs.video.reader import read_frames

_BITS = 10
_FINE_CLOCK = Fraction(1, 90_000)
_PACK_HEADER = bytes.fromhex("000001ba4400040004010189c3f8")
_QUICK_AND_EXACT = {
    "libx264": {"crf": "1", "preset": "ultrafast"},
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:pools=none:keyint=12"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "4", "b": "0"},
}


def make_video(
    path,
    frames,
    fps=24,
    *,
    codec=None,
    pix_fmt="yuv444p",
    keyframe_every=12,
    options=None,
    format=None,
    container_options=None,
    times_s=None,
    audio_s=None,
    rotation=0,
    mirrored=False,
    pixel_ratio=1,
):
    """Encode RGB frames, nearly without loss, in the container that the name or `format` says.

    `times_s` gives each frame's time, `audio_s` the (start, end) of a silent track, and `rotation` the
    degrees anticlockwise by which players are to turn the picture.
    """
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    is_webm = path.suffix.lower() == ".webm"
    codec = codec or ("libvpx-vp9" if is_webm else "libx264")
    rate = Fraction(fps).limit_denominator(1001)
    with av.open(str(path), "w", format=format, container_options=container_options or {}) as container:
        stream = container.add_stream(codec, rate, {**_QUICK_AND_EXACT.get(codec, {}), **(options or {})})
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.gop_size, encoder.thread_count = pix_fmt, keyframe_every, 1
        encoder.time_base = clock = _FINE_CLOCK if times_s else 1 / rate
        if pixel_ratio != 1:
            encoder.sample_aspect_ratio = pixel_ratio
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        audio = audio_s and container.add_stream("libopus" if is_webm else "pcm_s16le", 8000, layout="mono")
        for index, image in enumerate(frames):
            if index == 0:
                encoder.height, encoder.width = image.shape[:2]
                if audio:
                    _add_silence(container, audio, *audio_s)
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts, frame.time_base = round(times_s[index] / clock) if times_s else index, clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _add_silence(container, stream, start_s, end_s):
    for first_sample in range(round(start_s * 8000), round(end_s * 8000), 800):
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), "s16", "mono")
        frame.sample_rate, frame.pts, frame.time_base = 8000, first_sample, Fraction(1, 8000)
        container.mux(stream.encode(frame))
    container.mux(stream.encode())


def numbered_frames(count, width=160, height=96, first=0):
    """Frames that carry their index, from `first`, as stripes above a moving texture; see `number_of`."""
    texture = np.random.default_rng(0).integers(64, 192, (height // 4 + 1, width // 4 + 1, 3), np.uint8)
    texture = texture.repeat(4, axis=0).repeat(4, axis=1)[:height, :width]
    for index in range(first, first + count):
        image = np.roll(texture, 3 * index, axis=1)
        bits = (index >> np.arange(width) * _BITS // width) & 1
        image[: height // 2] = 255 * bits[:, None]
        yield image


def number_of(image):
    """The index in an upright frame of `numbered_frames`, at any scale."""
    height, width = image.shape[:2]
    columns = (np.arange(_BITS) * 2 + 1) * width // (2 * _BITS)
    return sum(1 << bit for bit, level in enumerate(image[height // 4, columns, 1]) if level > 127)


def make_numbered_video(path, count, fps=24, *, width=160, height=96, **options):
    return make_video(path, numbered_frames(count, width, height), fps, **options)


def cut_short(path, keep=0.5):
    """Keep only the first part of a file, as an unfinished download does."""
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * keep)])
    return path


def overwrite_bytes(path, offset, length=600):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(random.Random(offset).randbytes(length))
    return path


def damage_frame(path, index):
    """Overwrite the stored frame `index`, from 0. The header and the frames before it stay good."""
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux(video=0) if packet.size][index]
    return overwrite_bytes(path, packet.pos, packet.size)


def remux(source, target, skip=0, retime=lambda index: 0):
    """Copy the video's packets but the first `skip`, each moved by `retime(index)` seconds."""
    with av.open(str(source)) as reading, av.open(str(target), "w") as writing:
        stream = writing.add_stream_from_template(reading.streams.video[0])
        for index, packet in enumerate(reading.demux(video=0)):
            if packet.size and index >= skip:
                shift = round(retime(index) / packet.time_base)
                packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                writing.mux(packet)
    return target


def repack(source, target, cuts):
    """Copy a video into a program or transport stream, in PES packets that begin at the bytes `cuts(starts)`.

    `starts` are the pictures' first bytes. A PES packet states the times of the first that begins in it.
    """
    with av.open(str(source), container_options={"fflags": "nofillin+noparse"}) as reading:
        packets = [packet for packet in reading.demux(video=0) if packet.size]
    data = b"".join(map(bytes, packets))
    starts = [0, *accumulate(packet.size for packet in packets[:-1])]
    pieces = []
    for start, stop in pairwise(sorted({0, *cuts(starts), len(data)})):
        first = bisect_left(starts, start)
        is_stated = first < len(starts) and starts[first] < stop
        header = _pes_times(packets[first]) if is_stated else b"\x80\x00\x00"
        body = header + data[start:stop]
        pieces.append(b"\0\0\1\xe0" + len(body).to_bytes(2) + body)
    if target.suffix == ".ts":
        tables = source.read_bytes()[: packets[0].pos]
        target.write_bytes(tables + b"".join(_transport_packets(pieces)))
    else:
        target.write_bytes(b"".join(_PACK_HEADER + piece for piece in pieces))
    return target


def _pes_times(packet):
    def field(prefix, ticks):
        bits = prefix << 36 | (ticks >> 30) << 33 | (ticks >> 15 & 0x7FFF) << 17 | (ticks & 0x7FFF) << 1
        return (bits | 0x0100010001).to_bytes(5)

    if packet.dts in (None, packet.pts):
        return b"\x80\x80\x05" + field(2, packet.pts)
    return b"\x80\xc0\x0a" + field(3, packet.pts) + field(1, packet.dts)


def _transport_packets(pieces):
    parts = ((at == 0, piece[at : at + 182]) for piece in pieces for at in range(0, len(piece), 182))
    for count, (is_first, part) in enumerate(parts):
        header = bytes([0x47, 0x41 if is_first else 0x01, 0, 0x30 | count % 16, 183 - len(part), 0])
        yield header.ljust(188 - len(part), b"\xff") + part


def segments(length, count):
    """The `start` and `stop` of segments that cover about `count` frames. The last is open-ended."""
    starts = range(1, count, length)
    return [{"start": start, "stop": None if start == starts[-1] else start + length} for start in starts]


def read_in_segments(path, length, count, **options):
    return [frame for part in segments(length, count) for frame in read_frames(path, **part, **options)]
