"""A frame's working image, with the filters that existing corpora were made with."""

import cv2
import numpy as np

from rayjobs.pose.operations import Image, Size


def enlarge(image: Image, size: Size) -> Image:
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_LANCZOS4), np.uint8)


def shrink(image: Image, size: Size) -> Image:
    return np.asarray(cv2.resize(image, size, interpolation=cv2.INTER_AREA), np.uint8)
