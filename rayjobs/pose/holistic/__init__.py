"""MediaPipe's detector and its body, hand and face networks, for any number of people."""

from rayjobs.pose.holistic.family import Holistic

__all__ = ["Holistic"]
