"""What every body of the per-pixel operations must do. Needs only NumPy, OpenCV and pytest."""

import cv2
import numpy as np
import pytest

from rayjobs.device import Cpu
from rayjobs.pose.ops.cuda import ROWS_PER_LAUNCH
from rayjobs.pose.ops.kernel_check import differing_operations
from rayjobs.pose.ops.opencv import OpenCvOperations
from rayjobs.pose.ops.operations import MAX_PEOPLE, Levels, Rectangle, cell_count
from tests.support.markers import Figure, draw_people

MANY = ROWS_PER_LAUNCH + 3
OPENCV = OpenCvOperations()
LEVELS = Levels((1 / 58, 1 / 57, 1 / 56), (-2.1, -2.0, -1.8))
# Before version 5, warpAffine rounds each position to 1/32 of a pixel.
WARP_TOLERANCE = 1 if int(cv2.__version__.split(".")[0]) >= 5 else 8


def noise(width, height):
    return np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)


def grey_levels_apart(found, expected):
    return np.abs((found - expected) / np.reshape(LEVELS.scale, (3, 1, 1))).max().round(2)


def turned(degrees, step, centre, out_size):
    """The matrix of a crop about `centre`, with `step` image pixels for each of its own."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    linear = step * np.array([[cos, -sin], [sin, cos]])
    return np.column_stack([linear, centre - linear @ (np.array(out_size) / 2)])


def centre_of(plane):
    rows, columns = np.indices(plane.shape)
    return np.array([(plane * columns).sum(), (plane * rows).sum()]) / plane.sum()


class Body:
    """A device's operations, on host arrays."""

    def __init__(self, device, operations):
        self.device, self.operations = device, operations

    def put(self, values):
        array = self.device.zeros(values.shape)
        self.device.write(array, values)
        return array

    def upload(self, image):
        (uploaded,) = self.device.upload(image)
        self.device.join_uploads()
        return uploaded

    def sample_all(self, operation, images, size, *arguments, **keywords):
        out = self.put(np.full((len(images), 3, size[1], size[0]), np.nan))
        uploaded = [self.upload(image) for image in images]
        getattr(self.operations, operation)(uploaded, *arguments, out, **keywords)
        return self.device.download(out)[0]

    def sample(self, operation, image, size, where, *arguments, **keywords):
        return self.sample_all(operation, [image], size, [where], *arguments, **keywords)[0]

    def box_rows(self, batch, size, ratio):
        out = self.device.zeros((len(batch), MAX_PEOPLE, 5))
        self.operations.find_boxes(self.put(batch), size, ratio, out)
        return self.device.download(out)[0]

    def find_boxes(self, cells, size, ratio):
        (rows,) = self.box_rows(cells[None], size, ratio)
        return rows[rows[:, 4] != 0]

    def find_peaks(self, simcc_x, simcc_y):
        out = self.device.zeros((*simcc_x.shape[:2], 3))
        self.operations.find_peaks(self.put(simcc_x), self.put(simcc_y), out)
        return self.device.download(out)[0]


ON_THE_HOST = Body(Cpu(), OPENCV)


class KnownAnswers:
    """Subclasses give the fixture `body`."""

    @pytest.mark.parametrize("degrees", [0, 30, 90, 200])
    @pytest.mark.parametrize("step", [0.6, 1.7])
    def test_a_marker_comes_back_through_a_turned_crop(self, body, degrees, step):
        figure = Figure(151.3, 120.6, 50, 70)
        matrix = turned(degrees, step, (150, 118), (128, 160))
        planes = body.sample("crop", draw_people([figure]), (128, 160), matrix, Levels())
        found = [matrix @ (*centre_of(plane), 1) for plane in planes[:2]]
        np.testing.assert_allclose(found, figure.markers, atol=0.1)

    def test_a_centred_letterbox_has_its_fill_and_its_levels(self, body):
        white = np.full((30, 60, 3), 255, np.uint8)
        planes = body.sample(
            "letterbox", white, (40, 40), Rectangle(0, 10, 40, 20), 51, Levels.between(-1, 1)
        )
        expected = np.full((3, 40, 40), -0.6)
        expected[:, 10:30] = 1
        np.testing.assert_allclose(planes, expected, atol=1e-6)

    @pytest.mark.parametrize("operation", ["letterbox", "crop"])
    def test_bgr_reverses_the_channels_and_not_the_levels(self, body, operation):
        where = (Rectangle(0, 0, 8, 8), 114) if operation == "letterbox" else (np.eye(2, 3),)
        image, levels = noise(8, 8), Levels(offset=(1000, 2000, 3000), is_bgr=True)
        planes = body.sample(operation, image, (8, 8), *where, levels)
        np.testing.assert_array_equal(planes.transpose(1, 2, 0), image[..., ::-1] + np.array(levels.offset))

    @pytest.mark.parametrize("size", [(128, 128), (896, 512), (50, 70)])
    def test_a_thumbnail_has_the_means_of_a_letterboxs_cells(self, body, size):
        samples = body.sample("letterbox", noise(*size), (128, 128), Rectangle(0, 0, 128, 128), 0, Levels())
        expected = samples.reshape(3, 32, 4, 32, 4).mean(axis=(2, 4))
        np.testing.assert_array_equal(body.sample_all("thumbnail", [noise(*size)], (32, 32)), [expected])

    def test_colours_are_picked_by_x_and_y(self, body):
        images = [noise(60 + number, 40) for number in range(MANY)]
        places = np.array([[(0, 0), (59, 39), (number, 21)] for number in range(MANY)], np.int32)
        uploaded = [body.upload(image) for image in images]
        out = body.device.zeros((MANY, 3, 3), np.uint8)
        body.operations.pick_colours(uploaded, on_device := body.upload(places), out)
        expected = [image[[0, 39, 21], [0, 59, number]] for number, image in enumerate(images)]
        np.testing.assert_array_equal(body.device.download(out, on_device)[0], expected)

    def test_boxes_are_decoded_ordered_and_suppressed(self, body):
        cells = np.zeros((cell_count((64, 32)), 85), np.float32)
        cells[9, :6] = 0.5, 0.5, 0, np.log(2), 0.9, 0.5  # stride 8, column 1, row 1
        cells[10, :6] = -0.4, 0.5, 0, np.log(2), 0.8, 0.5  # the same person, less sure
        cells[32 + 7, :6] = 0, 0, 0, 0, 1, 0.75  # stride 16, column 3, row 1
        cells[40, :7] = 0, 0, 0, 0, 1, 0.25, 1  # not a person
        cells[41, :6] = 0, 0, 200, 0, 1, 1  # a width that overflows
        expected = [[80, 16, 112, 48, 0.75], [16, 8, 32, 40, 0.45]]
        np.testing.assert_allclose(body.find_boxes(cells, (64, 32), 0.5), expected, atol=1e-4)

    def test_nobody_is_no_rows(self, body):
        assert body.find_boxes(np.zeros((cell_count((64, 64)), 85)), (64, 64), 1.0).shape == (0, 5)

    def test_a_crowd_is_cut_at_the_limit_with_ties_in_cell_order(self, body):
        cells = np.zeros((cell_count((256, 256)), 6), np.float32)
        cells[:1024, 4:] = 1
        boxes = body.find_boxes(cells, (256, 256), 1.0)
        np.testing.assert_array_equal(boxes[:, 0], np.arange(MAX_PEOPLE) % 32 * 8 - 4)

    def test_a_peak_is_the_first_maximum_and_scores_the_lower_axis(self, body):
        simcc_x, simcc_y = np.array([[[0, 3, 3, 1], [-4, -3, -2, -5]]]), np.array([[[1, 0, 2], [7, 0, 0]]])
        np.testing.assert_array_equal(body.find_peaks(simcc_x, simcc_y), [[[1, 2, 2], [2, 0, -2]]])

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    @pytest.mark.parametrize(("cell", "column"), [(9, 0), (9, 3), (9, 4), (30, 4), (30, 5)])
    def test_a_score_or_a_good_box_that_is_not_finite_shows_in_its_image_alone(
        self, body, cell, column, value
    ):
        cells = np.zeros((3, cell_count((64, 32)), 85), np.float32)
        cells[:, 9, 4:6] = 0.9
        cells[1, cell, column] = value
        cells[2, 30, :4] = cells[2, 9, 6] = value  # Nothing reads these.
        np.testing.assert_allclose(
            body.box_rows(cells, (64, 32), 1.0)[:, 0, 4], [0.81, np.nan, 0.81], atol=1e-6
        )

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    @pytest.mark.parametrize("axis", [0, 1])
    def test_a_row_that_is_not_finite_scores_nan(self, body, axis, value):
        simcc = np.ones((2, 1, 4, 3), np.float32)
        simcc[axis, 0, range(3), range(3)] = value
        np.testing.assert_array_equal(body.find_peaks(*simcc)[0, :, 2], [np.nan, np.nan, np.nan, 1])

    @pytest.mark.parametrize("operation", ["letterbox", "crop", "thumbnail"])
    def test_each_row_of_a_batch_is_what_it_would_be_alone(self, body, operation):
        images = [noise(40 + number, 90 - number) for number in range(MANY)]
        matrices = np.array([turned(9 * number, 1.3, (20, 30), (32, 32)) for number in range(MANY)])
        rectangles = [Rectangle(number % 5, 2, 20, 30 - number % 7) for number in range(MANY)]

        def rows(part):
            arguments = {
                "letterbox": (rectangles[part], 114, LEVELS),
                "crop": (matrices[part], LEVELS),
                "thumbnail": (),
            }
            return body.sample_all(operation, images[part], (32, 32), *arguments[operation])

        alone = [rows(slice(number, number + 1))[0] for number in range(MANY)]
        assert np.isfinite(alone).all()
        np.testing.assert_array_equal(rows(slice(None)), alone)


class SameAsOpenCv(KnownAnswers):
    @pytest.mark.parametrize(
        ("source", "place"),
        [
            ((896, 512), Rectangle(0, 0, 640, 365)),
            ((512, 704), Rectangle(87, 0, 465, 640)),
            ((1280, 720), Rectangle(0, 140, 640, 360)),
            ((64, 64), Rectangle(0, 0, 640, 640)),
            ((1, 3), Rectangle(5, 5, 7, 1)),
        ],
    )
    def test_letterbox_is_within_one_grey_level(self, body, source, place):
        expected = np.empty((3, 640, 640), np.float32)
        OPENCV.letterbox([noise(*source)], [place], 114, LEVELS, expected[None])
        found = body.sample("letterbox", noise(*source), (640, 640), place, 114, LEVELS)
        assert grey_levels_apart(found, expected) <= 1

    @pytest.mark.parametrize("repeat_edge", [False, True])
    @pytest.mark.parametrize(
        ("degrees", "step", "centre"),
        [
            (0, 1.31, (450, 250)),
            (0, 0.2, (3, 510)),
            (37, 2.5, (800, 40)),
            (180, 1, (-900, 0)),
            (0, 0, (9, 9)),
        ],
    )
    def test_crop_is_within_one_grey_level(self, body, degrees, step, centre, repeat_edge):
        image, matrix = noise(896, 512), turned(degrees, step, centre, (288, 384))
        expected = np.empty((3, 384, 288), np.float32)
        OPENCV.crop([image], [matrix], LEVELS, expected[None], repeat_edge)
        found = body.sample("crop", image, (288, 384), matrix, LEVELS, repeat_edge=repeat_edge)
        assert grey_levels_apart(found, expected) <= WARP_TOLERANCE

    @pytest.mark.parametrize("size", [(640, 640), (640, 384), (96, 640)])
    def test_boxes_are_the_same(self, body, size):
        cells = np.random.default_rng(1).random((cell_count(size), 85), np.float32)
        cells[:, 2:4] *= 3
        cells[:, 4] **= 10
        expected = ON_THE_HOST.find_boxes(cells, size, 0.71)
        assert 5 < len(expected) < (cells[:, 4] * cells[:, 5] > 0.3).sum()
        np.testing.assert_allclose(body.find_boxes(cells, size, 0.71), expected, atol=1e-3)

    def test_peaks_are_the_same(self, body):
        random = np.random.default_rng(2)
        simcc = [random.normal(size=(3, 133, bins)).astype(np.float32).round(1) for bins in (576, 768)]
        np.testing.assert_array_equal(body.find_peaks(*simcc), ON_THE_HOST.find_peaks(*simcc))

    def test_the_warm_up_check_passes(self, body):
        assert differing_operations(body.device, body.operations) == []
