"""The SignVerse pipeline's single file a video."""

from rayjobs.dataset.layout import Format
from rayjobs.export.datasets import DatasetWriter

WRITER = DatasetWriter(Format.SIGNVERSE)
