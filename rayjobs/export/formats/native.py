"""rayjobs's own format, to which a SignVerse corpus is migrated."""

from rayjobs.dataset.layout import Format
from rayjobs.export.datasets import DatasetWriter

WRITER = DatasetWriter(Format.NATIVE)
