"""The kernels and uploads on a real GPU. Needs only NumPy, OpenCV and CuPy."""

import numpy as np
import pytest

from rayjobs.device import Gpu
from rayjobs.pose.ops.cuda import CudaOperations, kernel_source
from tests.support.operation_checks import Body, SameAsOpenCv, noise


class TestKernels(SameAsOpenCv):
    @pytest.fixture
    def body(self):
        gpu = Gpu()
        return Body(gpu, CudaOperations(gpu, gpu.compile(kernel_source())))


def test_uploads_in_flight_do_not_overwrite_each_other():
    gpu = Gpu()
    batches = [[noise(1900 + 10 * batch + row, 1080) for row in range(batch % 3 + 1)] for batch in range(7)]
    uploaded = [gpu.upload(*batch) for batch in batches * 3]
    gpu.join_uploads()
    for batch, arrays in zip(batches * 3, uploaded, strict=True):
        for image, found in zip(batch, gpu.download(*arrays), strict=True):
            np.testing.assert_array_equal(found, image)
