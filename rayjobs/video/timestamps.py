"""Mending timestamps that would lose pictures. No rule here depends on the codec."""

import math
from collections import deque
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, TypeAlias

import av
from av.video.frame import VideoFrame

Packet: TypeAlias = "av.Packet[Any]"

_MOST_REORDERED = 16
_STREAM_JOIN_S = 10


class Retimer:
    """Puts pictures in their places where a file has its times in the order of decoding, or near it.

    That is so where it was remuxed from AVI or from a raw stream. A decoder gives pictures in the order of
    showing, so their times must rise. A picture is therefore held while an earlier time is still to come,
    and those that were held take their times in order. A sound file is never changed.
    """

    def __init__(self, after_seek: bool) -> None:
        # The latest packets' times, or None once their pictures are out. Any older ones were dropped.
        self._awaited: deque[int | None] = deque(maxlen=_MOST_REORDERED + 1)
        self._held: list[VideoFrame] = []
        self._earliest: int | None = None
        self._is_first = after_seek
        self._opening: list[int] = []  # the times of the packets up to the first release

    def add(self, packet: Packet, frames: list[VideoFrame], reorders: bool) -> list[VideoFrame]:
        """Take what the decoder gave for a packet, and return the frames whose times are settled."""
        if packet.pts is not None and not packet.is_discard:
            self._await(packet.pts)
        self._held += frames
        for frame in frames:
            if frame.pts in self._awaited:
                self._awaited[self._awaited.index(frame.pts)] = None
        times = sorted(frame.pts for frame in self._held if frame.pts is not None)
        if reorders and len(times) == len(self._held):
            awaited = (time for time in self._awaited if time is not None)
            is_waiting = len(times) <= self._is_first or any(time < times[-1] for time in awaited)
            if is_waiting and packet.size and len(times) <= 2 * _MOST_REORDERED:
                return []
            for frame, time in zip(self._held, times, strict=True):
                frame.pts = time
            second = times[1] if times[1:] else math.inf
            if self._is_first and times and any(times[0] < time < second for time in self._opening):
                del self._held[0]  # It lies later than its time says, by the pictures that were dropped.
        settled = self._held
        self._held = []
        self._is_first &= not settled
        return settled

    def _await(self, time: int) -> None:
        if self._earliest is None:
            self._earliest = time
        if time >= self._earliest:  # The others lean on what precedes the first keyframe, and never come.
            self._awaited.append(time)
        if self._is_first:
            self._opening.append(time)


def on_one_clock(
    packets: Iterator[Packet], time_base: Fraction, frame_s: Fraction, shift: int = 0
) -> Iterator[Packet]:
    """Close the jumps of a stream's clock, which may start afresh wherever two recordings were joined.

    Where pictures are reordered, a jump shows in the pts some packets before the dts tells its size.
    """
    frame = frame_s / time_base
    far = _STREAM_JOIN_S / time_base
    next_dts: int | None = None
    latest_pts = 0
    held: list[Packet] = []  # from the first whose pts has jumped
    for packet in packets:
        if packet.dts is None or packet.pts is None:
            next_dts = None if next_dts is None else next_dts + (packet.duration or round(frame))
            packet.pts = None if packet.pts is None else packet.pts + shift
        else:
            jump = 0 if next_dts is None else packet.dts + shift - next_dts
            steps_back = jump <= -frame and packet.pts + shift <= latest_pts  # A dts alone may be a guess.
            if steps_back or jump >= far:
                shift -= jump
                for early in held:
                    if has_jumped(early, time_base):
                        early.pts = (early.pts or 0) - jump
                yield from held
                held = []
            packet.dts += shift
            packet.pts += shift
            next_dts = packet.dts + (packet.duration or round(frame))
            if not has_jumped(packet, time_base):
                latest_pts = packet.pts if steps_back else max(latest_pts, packet.pts)
        held.append(packet)
        if not has_jumped(held[0], time_base) or len(held) > 2 * _MOST_REORDERED:
            yield from _without_open_jump(held, time_base)
            held = []
    yield from _without_open_jump(held, time_base)


def _without_open_jump(held: list[Packet], time_base: Fraction) -> list[Packet]:
    """Where too few times follow to tell a jump's size, its pictures follow the ones before them."""
    if any(packet.pts is None for packet in held):
        for packet in held:
            if has_jumped(packet, time_base):
                packet.pts = None
    return held


def has_jumped(packet: Packet, time_base: Fraction) -> bool:
    """Whether the clock jumps between the decoding and the showing of this picture."""
    if packet.pts is None or packet.dts is None:
        return False
    return abs(packet.pts - packet.dts) >= _STREAM_JOIN_S * time_base.denominator // time_base.numerator


def with_joins(packets: Iterator[Packet]) -> Iterator[tuple[Packet, bool]]:
    """Whether each is the keyframe of a piece that was joined on by stream copy, with an open group.

    Its leading pictures lean on what was cut away, and have the times of pictures before the join.
    """
    packet, latest = next(packets, None), None
    for following in packets:
        assert packet is not None
        overlaps = latest is not None and following.pts is not None and following.pts <= latest
        yield packet, packet.is_keyframe and overlaps
        if packet.pts is not None:
            latest = packet.pts if latest is None else max(latest, packet.pts)
        packet = following
    if packet is not None:
        yield packet, False
