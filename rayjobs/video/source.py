"""Opening a video file, and refusing in plain words what is not one."""

import errno
import math
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.codec.hwaccel import HWAccel
from av.container import InputContainer
from av.stream import Disposition
from av.video.codeccontext import VideoCodecContext
from av.video.stream import VideoStream

from rayjobs.archives.members import open_file
from rayjobs.errors import VideoError
from rayjobs.files import CUT_SHORT
from rayjobs.storage.reading import CheckedFile
from rayjobs.storage.retries import StorageError, is_transient
from rayjobs.video.damage import DAMAGED, ends_in_fragment_index, stated_bytes

MAX_SIDE = 8192
MAX_PIXELS = MAX_SIDE * MAX_SIDE
TOO_LARGE = f"its frames are above the limit of {MAX_PIXELS // 10**6} megapixels ({MAX_SIDE}x{MAX_SIDE})"
NOT_A_VIDEO = "not a video file, or its header is damaged"

# Only formats that hold their own frames: a playlist would have FFmpeg open other files and URLs.
_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,swf,asf,ogg,mxf,nut,dv,rm,ivf,gif,apng,"
    "yuv4mpegpipe,h264,hevc,m4v,mpegvideo"
)
_OPEN_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
_IMAGE_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypavif")
_BUFFER_BYTES = 2**16
# Decoders count their padding against this; `check_size` holds the exact limit.
_DECODER_OPTIONS = {"max_pixels": str(MAX_PIXELS * 33 // 32)}
# Tags need not be UTF-8. PyAV 18, the last for Python 3.11, must be told so; 19 refuses the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "surrogateescape"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class Source:
    path: Path
    file: CheckedFile
    container: InputContainer
    stream: VideoStream
    states_its_length: bool
    """The file says how many bytes it has, and has them."""


@contextmanager
def open_source(path: Path, hwaccel: HWAccel | None = None) -> Iterator[Source]:
    # We read for FFmpeg, which would take a failed read for the file's end, or for damage.
    with as_video_errors(path), open_file(path) as file:
        states_its_length = _check_file(path, file)
        with _open_container(path, file, hwaccel) as container:
            stream = _video_stream(path, container)
            index = stream.index_entries
            if len(index) and index[-1].pos + index[-1].size > file.size:
                raise VideoError(path, CUT_SHORT)
            yield Source(path, file, container, stream, states_its_length)


@contextmanager
def as_video_errors(path: Path) -> Iterator[None]:
    """Errors become VideoError, or StorageError if they may pass."""
    if "\0" in str(path):
        raise VideoError(path, "no such file")
    try:
        yield
    except FileNotFoundError:
        raise VideoError(path, "no such file") from None
    except av.error.MemoryError:
        raise MemoryError(f"decoding {path}") from None
    except av.FFmpegError:  # Some are OSErrors too, but FFmpeg has no dealings with the storage.
        raise VideoError(path, DAMAGED) from None
    except OSError as error:
        if is_transient(error):
            raise StorageError.of(error) from None
        raise VideoError(path, f"it cannot be read: {str(error.strerror).lower()}") from None


def is_provably_whole(path: Path) -> bool:
    """False where a download that has only paused would look the same."""
    with open_file(path) as file:
        return stated_bytes(file.view()) is not None or ends_in_fragment_index(file.view())


def strictest_codec(source: Source) -> VideoCodecContext:
    """FFmpeg's own VP9 decoder draws most garbage without complaint. libvpx's does not, and is as quick."""
    codec = source.stream.codec_context
    # The libvpx in PyAV's wheels knows only the 8-bit profiles.
    if (
        codec.name == "vp9"
        and not codec.is_hwaccel
        and codec.profile in ("Profile 0", "Profile 1")
        and "libvpx-vp9" in av.codecs_available
    ):
        return _configure(av.CodecContext.create("libvpx-vp9", "r"))
    return codec


def check_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise VideoError(path, TOO_LARGE)


def _check_file(path: Path, file: CheckedFile) -> bool:
    status = file.status
    if stat.S_ISDIR(status.st_mode):
        raise VideoError(path, "a folder, not a video file")
    if not stat.S_ISREG(status.st_mode):
        raise VideoError(path, "a pipe or a device, not a video file")
    if file.size == 0:
        raise VideoError(path, "the file is empty")
    if file.view().read(256).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise VideoError(path, "a web page or other text, not a video file")
    if file.read_at(4, 8) in _IMAGE_BRANDS:  # FFmpeg would take one tile of it for a video.
        raise VideoError(path, "an image under a video's name; name it .heic or .avif")
    expected_bytes = stated_bytes(file.view())
    if expected_bytes is not None and expected_bytes > file.size:
        raise VideoError(path, CUT_SHORT)
    return expected_bytes is not None


def _open_container(path: Path, file: CheckedFile, hwaccel: HWAccel | None) -> InputContainer:
    try:
        container: InputContainer = av.open(
            file.view(),
            "r",
            buffer_size=_BUFFER_BYTES,
            options=_DECODER_OPTIONS,
            container_options=_OPEN_OPTIONS,
            hwaccel=hwaccel,
            **_ANY_TAGS,
        )
    except av.FFmpegError as error:
        if error.errno == errno.ENOMEM:
            raise
        raise VideoError(path, NOT_A_VIDEO) from None
    return container


def _video_stream(path: Path, container: InputContainer) -> VideoStream:
    moving = [
        stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition
    ]
    if not moving:
        raise VideoError(path, "it has no video stream")
    decodable = [stream for stream in moving if stream.codec_context is not None]
    if not decodable:
        raise VideoError(path, "its video codec is not supported")
    # FFmpeg's own choice among several: one marked as the default, then the largest.
    stream = max(decodable, key=lambda it: (Disposition.default in it.disposition, math.prod(_size(it))))
    check_size(path, *_size(stream))
    _configure(stream.codec_context)
    return stream


def _size(stream: VideoStream) -> tuple[int, int]:
    return stream.codec_context.width, stream.codec_context.height


def _configure(codec: VideoCodecContext) -> VideoCodecContext:
    codec.options = dict(_DECODER_OPTIONS)
    if codec.name == "hevc":  # It neither conceals nor reports damage unless asked.
        codec.options["err_detect"] = "explode"
    # Callers decode several segments at once; FFmpeg's own threads can lose a frame's errors.
    codec.thread_count = 1
    return codec
