"""Run the example notebook in a Jupyter kernel of this Python, and check what it shows.

usage: python tests/run_notebook.py NOTEBOOK [COPY_WITH_OUTPUTS]
"""

import base64
import os
import sys
import tempfile
from io import BytesIO

import nbformat
import numpy as np
from nbclient import NotebookClient
from PIL import Image


def main(path, copy=None):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells), "clear the notebook's outputs before committing it"
    with tempfile.TemporaryDirectory() as folder:
        # The user's own "python3" kernel may be another Python.
        os.environ.update(JUPYTER_DATA_DIR=folder, IPYTHONDIR=folder, JUPYTER_PREFER_ENV_PATH="1")
        NotebookClient(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    if copy:
        nbformat.write(notebook, copy)

    outputs = [output for cell in cells for output in cell.outputs]
    pictures = {}
    for data in (output.get("data", {}) for output in outputs):
        if "image/png" in data:
            kind = data["text/plain"].split()[0].strip("<:")
            pictures[kind] = np.asarray(Image.open(BytesIO(base64.b64decode(data["image/png"]))))
    assert pictures.keys() == {"People", "PIL.Image.Image", "Poses", "Frame", "Corpus"}, list(pictures)
    for kind, picture in pictures.items():
        is_track_colour = (picture == (0, 200, 255)).all(axis=-1)
        assert is_track_colour.any(), f"{kind} shows no skeleton"
        assert kind == "Corpus" or np.median(picture) > 30, f"{kind} is not drawn on its picture"
    printed = "".join(output.get("text", "") for output in outputs)
    assert "\r" in printed and "/3 videos" in printed, f"no progress was shown: {printed!r}"
    assert "3 extracted" in printed and "ipywidgets" not in printed, printed
    print(f"{path}: ran, and showed {len(pictures)} kinds of picture")


if __name__ == "__main__":
    main(*sys.argv[1:])
