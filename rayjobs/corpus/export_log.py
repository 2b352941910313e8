"""What an export's folder holds, so that a rerun resumes and no other folder is overwritten."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rayjobs.dataset import layout, settings
from rayjobs.errors import UsageError
from rayjobs.storage.records import VERSION, LineWriter, Record, Shape, fits, read_lines
from rayjobs.storage.retries import StorageError, briefly, retry
from rayjobs.storage.writing import discard_temporaries, new_file, write_text_atomically

_HEAD = {"dataset": str, "to": str, "main_person": bool}


@dataclass(frozen=True)
class ExportLog:
    """JSON lines: what is being exported, then each piece that is done."""

    dataset: Path
    out: Path
    target: str
    options: Record
    done_shape: Shape

    def check(self) -> None:
        if self.out == self.dataset:
            raise UsageError(f"{self.out}: --out must be a new folder, not the dataset itself")
        layout.check_output_folder(self.out)
        head = self._read()[0]
        if head and head["dataset"] != str(self.dataset):
            raise UsageError(f"{self.out}: holds an export of {head['dataset']}; give --out a new folder")
        has_settings = layout.is_mapped(self.out) or settings.recorded(self.out)
        if not self.was_begun() and (has_settings or next(layout.completed_ids(self.out), None)):
            raise UsageError(f"{self.out}: already holds other results; give --out a new folder")

    def was_begun(self) -> bool:
        return self._read()[0].get("to") == self.target

    def done(self) -> list[Record]:
        """Nothing, if the options were others."""
        head, lines = self._read()
        return lines if head == self._head else []

    def begin(self) -> LineWriter:
        path, line = self.out / layout.EXPORT_LOG, json.dumps({"version": VERSION, **self._head}) + "\n"
        retry(lambda: self.out.mkdir(parents=True, exist_ok=True))
        # Of two exports that start together, one makes the file, and the other then finds its line.
        with suppress(FileExistsError, StorageError), briefly():
            retry(partial(_create, path, line))
        self.check()
        if self._read()[0] == self._head:
            discard_temporaries(self.out)
        else:
            write_text_atomically(path, line)
        return LineWriter(path)

    @property
    def _head(self) -> Record:
        return {"dataset": str(self.dataset), "to": self.target, **self.options}

    def _read(self) -> tuple[Record, list[Record]]:
        lines = list(read_lines(self.out / layout.EXPORT_LOG, (_HEAD, {"video": str}, {"shard": str})))
        head = lines[0] if lines and fits(lines[0], _HEAD) else {}
        head.pop("version", None)
        return head, [line for line in lines if fits(line, self.done_shape)]


def _create(path: Path, text: str) -> None:
    with new_file(path, exclusive=True) as file:
        file.write(text.encode())
