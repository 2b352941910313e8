"""Working images on a real GPU, from the host's decoder and from NVDEC."""

import pytest

pytest.importorskip("av")
pytest.importorskip("onnxruntime")

from tests.support.frame_checks import SameImagesAsTheHost


class TestFrames(SameImagesAsTheHost):
    pass
