import pytest

from rayjobs.inputs.manifest import read_manifest


@pytest.fixture
def read(tmp_path):
    """Saves a table beside the videos a and b, which are empty, and reads it."""
    for name in "ab":
        (tmp_path / f"{name}.mp4").touch()

    def entries(text, name="m.csv", **options):
        if text is not None:
            (tmp_path / name).write_text(text)
        return read_manifest(tmp_path / name, **options)

    return entries
