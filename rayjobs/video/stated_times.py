"""Giving the pictures of an MPEG program or transport stream only the times that the file states for them.

Such a stream is cut into PES packets, often without regard to its pictures. A PES packet may state the time
of the first picture that begins in it, and the others follow at the stream's rate. FFmpeg guesses their
times, not always rightly. And where a picture's first bytes lie across a cut, it gets the next one's time.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, pairwise

from rayjobs.storage.reading import CheckedFile
from rayjobs.video import pes
from rayjobs.video.timestamps import Packet

_PICTURE_START = b"\x00\x00\x01\x00"  # of MPEG-1 and MPEG-2
_HEAD_BYTES = 1024  # more than the headers before that
_START_BYTES = 16  # FFmpeg has seen where a picture of another codec starts within so many
_MATCHED_BYTES = 8
_MOST_TICKS_APART = 10 * 90_000
_SAMPLED_TIMES = 6
_MOST_SAMPLED_PACKETS = 256
_MOST_OVERRUN_FRAMES = 30  # A longer step back is a join.


class StatedTimes:
    """One pass over a stream's packets.

    Attributes:
        can_seek: So far, a picture's stated time is the one that it gets in a read from the start.
    """

    def __init__(self, file: CheckedFile, frame_ticks: Fraction, reorders: bool) -> None:
        self.can_seek = True
        self._file = file
        self._frame_ticks = frame_ticks
        self._reorders = reorders
        self._lacks_dts = False  # which a keyframe needs, where pictures are reordered

    def mend(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Packets that have no stated time get none, unless the times are in the order of decoding."""
        packets = self._stated(packets)
        opening = self._opening(packets)
        if self._lacks_dts and self._times_count_packets(opening):
            yield from self._counted(chain(opening, packets))
        else:
            yield from self._watched(chain(opening, packets))

    def _stated(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        latest_position = None
        latest_pts = None
        for packet, following in pairwise(chain(packets, [None])):
            assert packet is not None
            if packet.pos is None:  # Another picture began in its PES packet before it.
                packet.pts = None
                packet.dts = None
            # VC-1 is stored under other headers, and keeps FFmpeg's times.
            elif header := pes.header_at(self._file, packet.pos):
                # If the picture before got the same times, it is that one which began too early.
                is_second = packet.pos == latest_position
                if header.pts is None or (not is_second and _began_before(packet, following, header)):
                    packet.pts = None
                    packet.dts = None
                    if latest_position is not None and latest_pts is not None:
                        self._recover_times(packet, latest_position, latest_pts)
                elif header.dts is None and packet.is_keyframe and self._reorders:
                    self._lacks_dts = True
            if packet.pos is not None:
                latest_position = packet.pos
            if packet.pts is not None:
                latest_pts = packet.pts
            yield packet

    def _recover_times(self, packet: Packet, latest_position: int, latest_pts: int) -> None:
        """If it began in the PES packet before, times that no other picture took from there are its own."""
        header = pes.header_between(self._file, latest_position, packet.pos or 0)
        if header is None or header.pts is None:
            return
        wraps = round((latest_pts - header.pts) / pes.CLOCK_WRAP)
        pts = header.pts + wraps * pes.CLOCK_WRAP
        if abs(pts - latest_pts) < _MOST_TICKS_APART:  # Sound can look like a header by chance.
            packet.pts = pts
            packet.dts = pts if header.dts is None else pts - (header.pts - header.dts) % pes.CLOCK_WRAP

    def _opening(self, packets: Iterator[Packet]) -> list[Packet]:
        """As few as tell whether the times are in the order of decoding."""
        opening: list[Packet] = []
        stated = 0
        for packet in packets:
            opening.append(packet)
            stated += packet.pts is not None
            is_sound = packet.is_keyframe and packet.pts is not None and not self._lacks_dts
            is_enough = stated == _SAMPLED_TIMES or len(opening) == _MOST_SAMPLED_PACKETS
            if is_sound or is_enough or not self._reorders:
                break
        return opening

    def _times_count_packets(self, packets: list[Packet]) -> bool:
        expected = None
        for packet in packets:
            if packet.pts is not None:
                if expected is not None and abs(packet.pts - expected) > self._frame_ticks / 2:
                    return False
                expected = Fraction(packet.pts)
            if expected is not None:
                expected += packet.duration or self._frame_ticks
        return True

    def _counted(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Only times that every picture has can be put in the order of showing."""
        expected = None
        for packet in packets:
            if packet.pts is not None:
                expected = Fraction(packet.pts)
            if expected is not None and packet.size:
                packet.pts = round(expected)
                expected += packet.duration or self._frame_ticks
            yield packet

    def _watched(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        """Pictures without a time can push the next stated one later, which a seek to it would not know."""
        latest_dts: Fraction | None = None
        is_counted = False
        for packet in packets:
            if packet.dts is not None:
                if is_counted and latest_dts is not None:
                    overrun_frames = (latest_dts - packet.dts) / self._frame_ticks
                    self.can_seek &= not -0.5 < overrun_frames < _MOST_OVERRUN_FRAMES
                latest_dts = Fraction(packet.dts)
            elif latest_dts is not None:
                latest_dts += packet.duration or self._frame_ticks
            is_counted = packet.pts is None
            if is_counted and packet.size and self._lacks_dts:
                self.can_seek = False
            yield packet


def _began_before(packet: Packet, following: "Packet | None", header: pes.Header) -> bool:
    """Whether a picture's first bytes lie before the PES packet whose times FFmpeg gave it."""
    if following is not None and (following.pos, following.pts) == (packet.pos, packet.pts):
        return True
    # The next picture does not get them too if it is cut as well, or after a cut in MPEG-2's headers.
    head = bytes(memoryview(packet)[:_HEAD_BYTES])
    cut = head.find(header.following[:_MATCHED_BYTES])
    return 0 < cut < max(_START_BYTES, head.find(_PICTURE_START) + len(_PICTURE_START))
