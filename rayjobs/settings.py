"""Where rayjobs keeps its files, and the user's rayjobs.toml."""

import difflib
import os
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import platformdirs

from rayjobs.errors import RayjobsError, UsageError
from rayjobs.files import read_typed_text
from rayjobs.storage.caches import refresh, refresh_from_root
from rayjobs.storage.reading import names_in
from rayjobs.storage.retries import StorageError, briefly
from rayjobs.storage.writing import is_private, make_folder, make_writable_folder

CACHE_VARIABLE = "RAYJOBS_CACHE"
HOME_VARIABLE = "RAYJOBS_HOME"
FILE_NAME = "rayjobs.toml"
MAX_FILE_BYTES = 2**20


def cache_dir() -> Path:
    """Models, engines and sample clips."""
    return _folder(CACHE_VARIABLE, _or_nowhere(lambda: platformdirs.user_cache_path("rayjobs")))


def cache_folder(name: str, may_be_read_only: bool = False) -> Path:
    """Make a folder of the cache, for what a node can build by itself.

    Where the cache can't be written, as without a home folder, it is one in this node's temporary folder.
    With `may_be_read_only`, a folder that already has files is taken as it is.
    """
    folder = cache_dir() / name
    refresh_from_root(folder)
    with suppress(OSError):
        if may_be_read_only and names_in(folder):
            return folder
        make_writable_folder(folder)
        return folder
    local = Path(tempfile.gettempdir(), f"rayjobs-cache-{os.getuid()}")
    local.mkdir(mode=0o700, exist_ok=True)
    if not is_private(local):  # Another user could put code there.
        raise RayjobsError(
            f"cannot write to {folder}, and {local} is not ours. {CACHE_VARIABLE} moves the cache."
        )
    make_folder(local / name)
    return local / name


def home_dir() -> Path:
    """Where running clusters publish their addresses. Login and compute nodes must share it."""
    return _folder(HOME_VARIABLE, user_home() / ".rayjobs")


def user_home() -> Path:
    """It need not exist."""
    return _or_nowhere(Path.home)


def _or_nowhere(find_folder: Callable[[], Path]) -> Path:
    """In a container, the user may have neither HOME nor an entry in /etc/passwd."""
    try:
        return find_folder().expanduser()
    except RuntimeError:
        return Path("/nonexistent")


def _folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


@dataclass(frozen=True)
class SettingsFile:
    path: Path = Path(FILE_NAME)
    text: str = ""
    tables: dict[str, Any] = field(default_factory=dict)

    def error(self, keys: Iterable[str], cause: str) -> UsageError:
        """An error that names the line of the setting at `keys`, such as ("extract", "fps")."""
        lines, found = self.text.split("\n"), 0
        for key in keys:
            mentions = (n for n in range(found, len(lines)) if _names_key(lines[n], key))
            found = next(mentions, found)
        return UsageError(f"{self.path}, line {found + 1}: {cause}")

    def unknown(self, keys: tuple[str, ...], known: Iterable[str]) -> UsageError:
        return self.error(keys, f"unknown setting '{'.'.join(keys)}'{suggestion(keys[-1], known)}")


def _names_key(line: str, key: str) -> bool:
    name = line.partition("#")[0].partition("=")[0].strip(" \t[]")
    return key in (part.strip(" \t\"'") for part in name.split("."))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a misspelt `word`."""
    choices = sorted(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"; did you mean '{close[0]}'?" if close else f"; choose from {', '.join(choices)}"


def load_settings() -> SettingsFile:
    """RAYJOBS_CONFIG, else the nearest rayjobs.toml at or above the working folder, else the user's own."""
    named = os.environ.get("RAYJOBS_CONFIG")
    own_folder = _or_nowhere(lambda: platformdirs.user_config_path("rayjobs"))
    folders = (Path.cwd(), *Path.cwd().parents, own_folder)
    present = (folder / FILE_NAME for folder in folders if _is_trusted(folder / FILE_NAME))
    path = Path(named) if named else next(present, None)
    if path is None:
        return SettingsFile()
    text = read_typed_text(path, MAX_FILE_BYTES)
    try:
        return SettingsFile(path, text, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: {error}") from None


def _is_trusted(path: Path) -> bool:
    # Settings can name commands, so a stranger's file in a parent such as /tmp must not count.
    try:
        with briefly():
            refresh(path)
        return path.stat().st_uid in (os.getuid(), 0) or path.parent == Path.cwd()
    except (OSError, StorageError):
        return False
