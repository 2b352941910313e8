"""Videos whose frames carry their number and a marker, with results that say where the marker is."""

from dataclasses import replace

import av
import numpy as np

from rayjobs.dataset.formats.meta import Meta
from rayjobs.dataset.layout import Format
from rayjobs.dataset.origin import Origin
from rayjobs.dataset.results import publish_result, write_result
from rayjobs.people import FACE, LEFT_HAND, RIGHT_HAND
from rayjobs.pose.options import SOURCE_RATE_KEY
from rayjobs.video.reader import probe, timeline_of
from tests.support.poses import HEIGHT, WIDTH, people_at, segments
from tests.support.videos import make_video

MARKED_POINTS = {
    "person": 0,
    "face": FACE.start + 30,
    "left_hand": LEFT_HAND.start + 10,
    "right_hand": RIGHT_HAND.start + 10,
}
"""Each crop's marker lies on this point. The person's is the face's."""
_STEP_LEVELS = 24


def walker(frame, speed=2.0):
    """A person who walks to the right, with the points of each part gathered about its marker."""
    people = people_at((100 + speed * frame, 120 + 3 * np.sin(frame / 4), 190))
    points = people.keypoints[0]
    points[MARKED_POINTS["face"]] = points[0]
    for name, hand in (("left_hand", LEFT_HAND), ("right_hand", RIGHT_HAND)):
        points[hand] += points[hand] - points[hand].mean(axis=0)
        points[MARKED_POINTS[name]] = points[hand].mean(axis=0)
    return people


def picture(frame, people):
    """The levels of green and blue tell the frame's number, and each marker is a red bell."""
    columns, rows = np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT))
    red = np.zeros((HEIGHT, WIDTH))
    for x, y in people.keypoints[0, list(MARKED_POINTS.values())[1:]]:
        red += 200 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 8)
    green, blue = (np.full_like(red, _STEP_LEVELS * (digit + 1)) for digit in divmod(frame, 8))
    return np.dstack([red, green, blue]).round().astype(np.uint8)


def frame_of(image):
    inside = image[image[..., 1] > _STEP_LEVELS / 2]
    _, eights, ones = np.rint(np.median(inside, axis=0) / _STEP_LEVELS).astype(int) - 1
    return int(8 * eights + ones)


def marker_near(image, place, reach):
    """The centre of the red within `reach` pixels of a place."""
    columns, rows = np.meshgrid(np.arange(image.shape[1]), np.arange(image.shape[0]))
    red = np.maximum(image[..., 0] - 40.0, 0) * (np.hypot(columns - place[0], rows - place[1]) < reach)
    return np.array([(red * columns).sum(), (red * rows).sum()]) / red.sum()


def store_marked(
    dataset, video_id, count=48, fps=None, stride=1, sharp=(), rotation=0, tone=None, **video_options
):
    """A video at 24 frames/s beside the dataset, and its result. Gives the video's path."""
    images = [picture(frame, walker(frame)) for frame in range(count)]
    for frame in sharp:
        images[frame][:60, ::2, 0] = 255
    stored = [np.rot90(image, -rotation // 90) for image in images]
    path = make_video(
        dataset.with_name("sources") / f"{video_id}.mp4", stored, rotation=rotation, **video_options
    )
    if tone:
        path = _with_tone(path, *tone)
    info = probe(path)
    timeline = timeline_of(path, info, fps)
    shown = list(range(0, count, 1 if fps is None else round(24 / fps)))
    settings = {"frame_stride": stride} | ({} if fps else {SOURCE_RATE_KEY: True})
    meta = Meta(video_id, str(path), WIDTH, HEIGHT, float(timeline.fps), len(shown), "made-up", {}, settings)
    meta = replace(meta, pixel_ratio=info.pixel_ratio)
    times = None if fps else timeline.times_of(np.array(meta.kept_frames))
    folder = dataset / ".new"
    folder.mkdir(parents=True)
    chunks = segments([walker(frame) for frame in shown[::stride]], stride=stride)
    write_result(folder, meta, chunks, Format.NATIVE, origin=Origin.of(str(path)), times=times)
    publish_result(folder, dataset, video_id)
    return path


def _with_tone(path, start_s, end_s, codec="pcm_s16le"):
    """Two seconds of sound, silent but for that span."""
    times = np.arange(96_000) / 48_000
    samples = 20_000 * np.cos(6000 * times) * ((start_s <= times) & (times < end_s))
    with av.open(path) as pictures, av.open(path.with_suffix(".mov"), "w") as both:
        video = both.add_stream_from_template(pictures.streams.video[0])
        audio = both.add_stream(codec, 48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype(np.int16)[None], "s16", "mono")
        frame.sample_rate, frame.pts = 48_000, 0
        both.mux([*audio.encode(frame), *audio.encode()])
        for packet in pictures.demux():
            if packet.dts is not None:
                packet.stream = video
                both.mux(packet)
    return path.with_suffix(".mov")
