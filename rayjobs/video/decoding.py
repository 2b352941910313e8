"""A video's own frames with their times, from the start or from a keyframe, checked for damage."""

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from fractions import Fraction
from itertools import chain, islice, pairwise, repeat
from pathlib import Path
from typing import NamedTuple

import av
from av.codec.hwaccel import HWAccel
from av.format import Flags
from av.video.codeccontext import VideoCodecContext
from av.video.frame import PictureType, VideoFrame

from rayjobs.errors import VideoError
from rayjobs.files import CUT_SHORT
from rayjobs.video.damage import DAMAGED, matroska_fault
from rayjobs.video.source import TOO_LARGE, Source, check_size, open_source, strictest_codec
from rayjobs.video.stated_times import StatedTimes
from rayjobs.video.timestamps import Packet, Retimer, has_jumped, on_one_clock, with_joins

NO_FRAMES = "it has no frames that can be decoded"
BROKEN_TIMES = "its timestamps are broken"

# A seek can land after its target: in open GOPs, fragmented files and edit lists.
_SEEK_MARGINS_S = (0, 1, 4, 16, 64)
_MAX_MISSING_END_S = Fraction(1, 2)
_MAX_STEP_BACK_S, _MAX_STILL_S = 1, 3600
_PARSER_LAG_PACKETS = 2
_SAMPLED_KEYFRAMES = 6
_INDEXED_EVERY_S = 1
_MOST_UNTIMED = 300
_TS_PACKET_BYTES = (188, 192, 204)
_A_PICTURE_A_PACKET = ("h264", "hevc", "vp9", "av1", "prores", "mjpeg")


class Timed(NamedTuple):
    frame: VideoFrame
    start_s: Fraction
    end_s: Fraction


class Keyframe(NamedTuple):
    """In a transport stream, which has no index of its own. Times are on the clock of the joined parts."""

    position: int
    dts: int
    pts: int


def first_frame(source: Source) -> VideoFrame:
    """From the stream's own decoder, which alone passes on the container's rotation."""
    with closing(_Decoder(source, source.stream.codec_context).frames()) as frames:
        return next(frames).frame


def timed_frames(
    path: Path, from_s: Fraction, hwaccel: HWAccel | None = None, index: Sequence[Keyframe] = ()
) -> Generator[Timed, None, None]:
    """Every frame from one that starts at or before `from_s`, or from the first."""
    for margin_s in _SEEK_MARGINS_S:
        if from_s <= margin_s:
            break
        with open_source(path, hwaccel) as source:
            frames = _Decoder(source, strictest_codec(source), index).frames(from_s - margin_s)
            landed = next(frames, None)
            if landed is not None and landed.start_s <= from_s:
                yield landed
                yield from frames
                return
    with open_source(path, hwaccel) as source:
        yield from _Decoder(source, strictest_codec(source)).frames()


def delay_s(source: Source) -> Fraction:
    """How late the pictures of an AVI with B-frames are. Beside audio, ffmpeg too leaves them so."""
    decoder = _Decoder(source, source.stream.codec_context)
    is_late = source.container.format.name == "avi" and not source.container.streams.audio
    return decoder.usual_duration_s * decoder.codec.reorder_depth * is_late


def keyframe_times(source: Source, index: Sequence[Keyframe] = ()) -> list[Fraction]:
    """Where decoding can begin cheaply, as far as an index tells. This moves the file's position."""
    return _Decoder(source, source.stream.codec_context, index).keyframe_times()


def scan_keyframes(path: Path) -> list[Keyframe]:
    """Read a transport stream once, undecoded, so that no segment need read it from its start."""
    with open_source(path) as source:
        return _Decoder(source, source.stream.codec_context).scan()


def frame_times(path: Path, on_progress: Callable[[], None]) -> list[float]:
    """When each picture is shown. It decodes the video only where the packets' own times can't tell."""
    with open_source(path) as source:
        first_s = next(_Decoder(source, source.stream.codec_context).frames()).start_s
    with open_source(path) as source:
        late_s = delay_s(source)
        times_s = _Decoder(source, source.stream.codec_context).packet_times(first_s, on_progress)
    if not times_s:
        for timed in timed_frames(path, Fraction(0)):
            times_s.append(float(timed.start_s - late_s))
            on_progress()
    return times_s


def _can_start(frame: VideoFrame, packet: Packet, keyframe: "Packet | None", is_seeking: bool) -> bool:
    """Whether a picture is sure to be whole. Some containers mark no packet as a keyframe."""
    if frame.pict_type == PictureType.B:
        return False
    if frame.key_frame or (packet.is_keyframe and frame.pts == packet.pts):
        return True
    if is_seeking or keyframe is None:
        return False
    return frame.pts is not None and keyframe.pts is not None and frame.pts >= keyframe.pts


class _Decoder:
    """One pass over an open source."""

    def __init__(self, source: Source, codec: VideoCodecContext, index: Sequence[Keyframe] = ()) -> None:
        self.source, self.codec, self.index = source, codec, index
        container, stream = source.container, source.stream
        self.time_base = Fraction(stream.time_base or Fraction(1, av.time_base))
        self.usual_duration_s = 1 / Fraction(stream.guessed_rate or stream.average_rate or 25)
        self.has_only_decoding_times = container.format.name == "avi"
        self.is_untimed = Flags.no_timestamps in Flags(container.format.flags)
        # Transport streams are joined end to end, and their clock may start afresh at each join.
        self.is_joinable = Flags.ts_discont in Flags(container.format.flags)
        self.origin_s = Fraction(container.start_time or 0, av.time_base)
        if self.is_joinable and stream.start_time is not None:
            self.origin_s = stream.start_time * self.time_base
        self.has_pes_packets = container.format.name in ("mpeg", "mpegts")
        frame_ticks = self.usual_duration_s / self.time_base
        self.stated_times = StatedTimes(source.file, frame_ticks, codec.reorder_depth > 0)

    def frames(self, near_s: Fraction | None = None) -> Generator[Timed, None, None]:
        """From the start, or from a keyframe near `near_s`. A seek that fails yields nothing."""
        previous = None
        for frame in self._decode(near_s):
            check_size(self.source.path, frame.width, frame.height)
            if frame.is_corrupt:
                raise self._error(DAMAGED)
            ticks = frame.dts if self.has_only_decoding_times else frame.pts
            if ticks is not None and not self.is_untimed:
                start_s = ticks * self.time_base - self.origin_s
            elif previous or near_s is None:
                start_s = previous.end_s if previous else self._first_start_s()
            else:
                return
            step_s = start_s - (previous.start_s if previous else min(start_s, near_s or Fraction(0)))
            if not -_MAX_STEP_BACK_S <= step_s <= _MAX_STILL_S:
                raise self._error(BROKEN_TIMES)
            if previous and self.is_joinable and step_s <= 0:  # Counted times can overrun a stated one.
                start_s = previous.end_s
            previous = Timed(frame, start_s, start_s + self._duration_s(frame))
            yield previous
        if previous is None and near_s is None:
            raise self._error(NO_FRAMES)

    def keyframe_times(self) -> list[Fraction]:
        container, stream = self.source.container, self.source.stream
        if self.is_untimed or self.is_joinable:
            return [keyframe.pts * self.time_base - self.origin_s for keyframe in self.index[1:]]
        with suppress(av.FFmpegError, OverflowError):
            container.seek(stream.start_time or 0, stream=stream)  # Matroska reads its index only now.
            ticks = [entry.timestamp for entry in stream.index_entries if entry.is_keyframe]
            # MP4 lists when each is decoded. In an open group of pictures it is shown a few frames later.
            delay = max((self._shown_after(ticks, tick) for tick in ticks[1:_SAMPLED_KEYFRAMES]), default=0)
            return [(tick + delay) * self.time_base - self.origin_s for tick in ticks[1:]]
        return []

    def scan(self) -> list[Keyframe]:
        index: list[Keyframe] = []
        for packet in (packet for packet in self._packets() if packet.is_keyframe and not packet.is_corrupt):
            if packet.pos is None or packet.dts is None or packet.pts is None:
                continue
            if not index or (packet.pts - index[-1].pts) * self.time_base >= _INDEXED_EVERY_S:
                index.append(Keyframe(packet.pos, packet.dts, packet.pts))
        return index

    def packet_times(self, first_s: Fraction, on_progress: Callable[[], None]) -> list[float]:
        """Empty unless each packet is surely one picture, with its own time."""
        name, ticks = self.source.container.format.name, []
        if self.codec.codec.canonical_name not in _A_PICTURE_A_PACKET or not (
            "mp4" in name or "webm" in name
        ):
            return []
        for packet in self._packets():
            on_progress()
            if packet.size and packet.pts is not None and not packet.is_discard:
                ticks.append(packet.pts)
        is_in_decoding_order = self.codec.reorder_depth > 0 and all(a < b for a, b in pairwise(ticks))
        if is_in_decoding_order or len(set(ticks)) < len(ticks):
            return []
        times_s = (tick * self.time_base - self.origin_s for tick in sorted(ticks))
        return [float(time_s) for time_s in times_s if time_s >= first_s]

    def _duration_s(self, frame: VideoFrame) -> Fraction:
        duration_s = frame.duration * self.time_base if frame.duration > 0 else self.usual_duration_s
        return min(duration_s, Fraction(_MAX_STILL_S))

    def _first_start_s(self) -> Fraction:
        """Of a first picture that has no time: counted back from the first that has one."""
        if not self.has_pes_packets:
            return Fraction(0)
        before_s = Fraction(0)
        with open_source(self.source.path) as source:  # A pass of its own, so that no pictures are held.
            for frame in islice(_Decoder(source, source.stream.codec_context)._decode(None), _MOST_UNTIMED):
                if frame.pts is not None:
                    return max(frame.pts * self.time_base - self.origin_s - before_s, Fraction(0))
                before_s += self._duration_s(frame)
        return Fraction(0)

    def _shown_after(self, index: list[int], near: int) -> int:
        self.source.container.seek(near, stream=self.source.stream)
        pts = next((packet.pts for packet in self.source.container.demux(self.source.stream)), None)
        return 0 if pts is None else max(pts - index[max(bisect_right(index, pts) - 1, 0)], 0)

    def _decode(self, near_s: Fraction | None) -> Iterator[VideoFrame]:
        """Pictures before the first keyframe lack their references, which is no fault of the file."""
        is_seeking = near_s is not None
        packets = self._packets() if near_s is None else self._packets_near(near_s)
        retimer = Retimer(after_seek=is_seeking)
        keyframe: Packet | None = None  # the first
        is_first = True
        has_started = False
        marked = with_joins(packets) if self.codec.name == "hevc" else zip(packets, repeat(False))
        for packet, is_join in marked:
            if packet.is_keyframe and keyframe is None:
                keyframe = packet
                if is_first:
                    has_started = not is_seeking
                elif not (has_started or is_seeking):
                    self.codec.flush_buffers()  # Only then does it drop the pictures that lean on those.
            is_first = False
            if is_seeking and keyframe is None:
                continue
            try:
                frames = (self._drain() if is_join else []) + self.codec.decode(packet)
            except av.FFmpegError as error:
                self._raise_unless_expected(
                    error, is_expected=not has_started and (is_seeking or keyframe is None)
                )
                if is_seeking:
                    return
                continue
            kept = []
            for frame in frames:
                has_started = has_started or _can_start(frame, packet, keyframe, is_seeking)
                if has_started:
                    kept.append(frame)
            reorders = self.codec.reorder_depth > 0 and not self.has_only_decoding_times
            yield from retimer.add(packet, kept, reorders)

    def _raise_unless_expected(self, error: av.FFmpegError, is_expected: bool) -> None:
        # A decoder that refuses a size either keeps it or sets it to zero.
        if isinstance(error, av.error.ArgumentError) and self.codec.width == 0:
            raise self._error(TOO_LARGE) from None
        check_size(self.source.path, self.codec.width, self.codec.height)
        if not is_expected or isinstance(error, av.error.MemoryError):
            raise error

    def _drain(self) -> list[VideoFrame]:
        frames = self.codec.decode(None)
        self.codec.flush_buffers()
        return frames

    def _packets_near(self, time_s: Fraction) -> Iterator[Packet]:
        if self.is_untimed:
            return
        ticks = int((time_s + self.origin_s) / self.time_base)
        if not self.is_joinable:
            try:
                self.source.container.seek(ticks, stream=self.source.stream)
            except (av.FFmpegError, OverflowError):
                return
        # The seek may land early, or not be possible: skip whole groups of pictures undecoded.
        passed = bisect_right(self.index, ticks, key=lambda keyframe: keyframe.pts)
        packets = self._packets_from(self.index[passed - 1]) if passed > 1 else self._packets()
        held = list[Packet]()
        for packet in packets:
            if not self.stated_times.can_seek:
                return  # Only counting from the start tells which picture is which.
            if packet.is_keyframe and packet.pts is not None and packet.pts <= ticks:
                held.clear()
            held.append(packet)
            if packet.dts is not None and packet.dts > ticks:
                break
        yield from held
        yield from packets

    def _packets(self) -> Iterator[Packet]:
        """The video's packets, the last of them empty to flush the decoder."""
        packets = self.stated_times.mend(self._demux()) if self.has_pes_packets else self._demux()
        return self._joined(packets) if self.is_joinable else packets

    def _packets_from(self, keyframe: Keyframe) -> Iterator[Packet]:
        """None, if it is not where the index has it."""
        try:
            self.source.container.seek(keyframe.position, unsupported_byte_offset=True)
        except av.FFmpegError:
            return
        packets = self.stated_times.mend(self._demux())
        # The end of the picture before may come first.
        first = next((packet for packet in islice(packets, 2) if packet.is_keyframe), None)
        if first is None or first.pos != keyframe.position or first.pts is None:
            return
        # The dts may be FFmpeg's guess, which is another after a seek.
        shift = keyframe.pts - first.pts
        if first.dts is not None and has_jumped(first, self.time_base):
            shift = keyframe.dts - first.dts
        yield from self._joined(chain([first], packets), shift)

    def _demux(self) -> Iterator[Packet]:
        end_s = None
        for packet in self.source.container.demux():
            self.source.file.check()
            if packet.pts is not None and not self.source.states_its_length:
                packet_end_s = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                end_s = max(packet_end_s, end_s or packet_end_s)
            if packet.stream is not self.source.stream or (packet.size == 0 and packet.dts is not None):
                continue
            if packet.size == 0:
                self._check_ending(end_s)
            elif packet.is_corrupt and not self.is_joinable:
                raise self._error(CUT_SHORT)
            yield packet

    def _joined(self, packets: Iterator[Packet], shift: int = 0) -> Iterator[Packet]:
        return on_one_clock(self._unless_lost(packets), self.time_base, self.usual_duration_s, shift)

    def _unless_lost(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """A join looks like lost data too, but a keyframe follows it."""
        since_loss = None
        for packet in packets:
            if packet.is_keyframe:
                since_loss = None
            elif since_loss is not None:
                since_loss += 1
                if since_loss > _PARSER_LAG_PACKETS:
                    raise self._error(DAMAGED)
            if packet.is_corrupt and since_loss is None:
                since_loss = 0
            yield packet

    def _check_ending(self, end_s: float | None) -> None:
        """`end_s` is where the longest stream ended, unless the file's length already shows it whole."""
        container = self.source.container
        if "matroska" in container.format.name and (fault := matroska_fault(self.source.file.view())):
            raise self._error(fault)
        if container.format.name == "mpegts" and all((container.size or 0) % it for it in _TS_PACKET_BYTES):
            raise self._error(CUT_SHORT)
        if end_s is not None and container.duration and not (self.is_joinable or self.is_untimed):
            stated_end_s = Fraction(container.duration, av.time_base) + min(self.origin_s, Fraction(0))
            if end_s < stated_end_s - _MAX_MISSING_END_S:
                raise self._error(CUT_SHORT)

    def _error(self, cause: str) -> VideoError:
        return VideoError(self.source.path, cause)
