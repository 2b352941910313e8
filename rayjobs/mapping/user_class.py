"""Naming a user's class, importing it, and building it."""

import importlib.util
import inspect
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rayjobs import fingerprints
from rayjobs.engine.stage import Stage
from rayjobs.engine.state.recipes import Recipe
from rayjobs.errors import UsageError
from rayjobs.files import refresh_code
from rayjobs.redaction import digest_of
from rayjobs.settings import suggestion
from rayjobs.storage.caches import refresh_from_root

if TYPE_CHECKING:
    from rayjobs.inputs.video import Video

_SIMPLE = str | int | float | Path | None
_TRUE, _FALSE = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def _to_bool(text: str) -> bool:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError(text)
    return text.lower() in _TRUE


_CONVERTERS: dict[str, Callable[[str], object]] = {"int": int, "float": float, "bool": _to_bool, "Path": Path}


@dataclass(frozen=True)
class UserClass:
    target: str | type  # "file.py:Class", "module:Class", or the class itself
    settings: Mapping[str, Any]

    def __post_init__(self) -> None:
        """Checks what needs no import, since the class may import only on a compute node."""
        if isinstance(self.target, type):
            return
        home, _, name = str(self.target).rpartition(":")
        if not (isinstance(self.target, str) and home and name):
            raise UsageError(f"{self.target}: name a class as FILE.py:CLASS or MODULE:CLASS")
        if _is_file(home):
            refresh_from_root(home)
            if not Path(home).is_file():
                raise UsageError(f"{home}: no such file")

    @property
    def name(self) -> str:
        return self.target.rpartition(":")[2] if isinstance(self.target, str) else self.target.__name__

    def recipe(self) -> Recipe:
        """What shapes the results, as the folder records it."""
        named = sorted(self.settings.items())
        code = self._file_digest() if self.is_in_a_file else fingerprints.of_value(self.target)
        # A simple value counts as its text, so that 2 from Python is the 2 of `--set`.
        texts = {
            name: str(one) if isinstance(one, _SIMPLE) else fingerprints.of_value(one) for name, one in named
        }
        digests = {name: digest_of(name, text) for name, text in texts.items()}
        objects = {name: _version_1_text(one) for name, one in named if not isinstance(one, _SIMPLE)}
        return Recipe(
            self.name, code, digests, digests | {name: digest_of(name, objects[name]) for name in objects}
        )

    @property
    def is_in_a_file(self) -> bool:
        """Otherwise it is a script's or a notebook's, and its code is sent to the actors."""
        return isinstance(self.target, str) or fingerprints.is_importable(self.target)

    def _file_digest(self) -> str | None:
        target = self.target
        return fingerprints.of_code(target if isinstance(target, str) else f"{inspect.getfile(target)}:")

    def build(self, file_digest: str | None = None) -> Stage:
        """An actor may start days after its run did, so it checks that the file still has that digest."""
        if file_digest and self._file_digest() not in (None, file_digest):
            raise UsageError("its file was edited during the run; run the command again")
        found = _import(self.target) if isinstance(self.target, str) else self.target
        is_stage = isinstance(found, type) and issubclass(found, Stage)
        is_simple = isinstance(found, type) and any("__call__" in vars(base) for base in found.__mro__)
        if not (isinstance(found, type) and (is_stage or is_simple)):
            raise UsageError(
                "it must extend rayjobs.Stage, or be a class with a __call__(self, video, out) method"
            )
        parameters = inspect.signature(found).parameters
        instance = found(**{key: _typed(value, parameters.get(key)) for key, value in self.settings.items()})
        if not isinstance(instance, Stage):
            _require_arguments(instance, "__call__", "video, out")
            return FileStage(instance)
        _require_arguments(instance, "process", "video, out")
        if hasattr(instance, "merge"):
            _require_arguments(instance, "merge", "parts, out")
        return instance


class FileStage(Stage):
    """The simple form: a class that is called with a file."""

    def __init__(self, call: Callable[[Path, Path], object]) -> None:
        self._call = call

    def process(self, video: "Video", out: Path) -> None:
        with video.as_file() as path:
            self._call(path, out)


def _require_arguments(instance: object, method: str, names: str) -> None:
    try:
        inspect.signature(getattr(instance, method)).bind(*names.split(", "))
    except TypeError as error:
        raise UsageError(f"its {method} must take ({names}): {error}") from None


def parse_settings(assignments: Sequence[str]) -> dict[str, str]:
    """Of two for one name, the later counts."""
    parts = [assignment.partition("=") for assignment in assignments]
    for name, equals, _ in parts:
        if not (equals and name.replace("-", "_").isidentifier()):
            raise UsageError(f"--set {name}=...: that is no name" if equals else "--set takes NAME=VALUE")
    return {name.replace("-", "_"): value for name, _, value in parts}


def _version_1_text(value: object) -> str:
    return json.dumps(value, default=lambda other: type(other).__name__, skipkeys=True)


def _is_file(home: str) -> bool:
    return home.endswith(".py") or "/" in home


def _import(target: str) -> object:
    home, _, name = target.rpartition(":")
    # A module of the user's own most likely lies under the working folder.
    refresh_code(Path(home if _is_file(home) else home.replace(".", "/")).parent)
    found: object = _import_file(Path(home).absolute()) if _is_file(home) else importlib.import_module(home)
    for part in name.split("."):
        if not hasattr(found, part):
            raise UsageError(f"{home} has no '{part}'{suggestion(part, dir(found))}")
        found = getattr(found, part)
    return found


def _import_file(path: Path) -> object:
    """As `python FILE` would, with its neighbours importable, but not as __main__."""
    sys.path.insert(0, str(path.parent))
    name = f"{path.stem}_of_map" if path.stem in sys.modules else path.stem  # It may be a queue.py.
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise UsageError(f"{path} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _typed(value: object, parameter: inspect.Parameter | None) -> object:
    """Text stays text, unless the parameter's annotation, or else its default, asks for a simple type."""
    if parameter is None or not isinstance(value, str):
        return value
    declared = parameter.annotation
    if declared is parameter.empty:
        declared = Path if isinstance(parameter.default, Path) else type(parameter.default)
    # By name, since a postponed annotation is text, and may name things that were never imported.
    text = declared.__name__ if isinstance(declared, type) else str(declared)
    options = text.removeprefix("typing.").removeprefix("Optional[").removesuffix("]").split("|")
    kinds = {option.strip().rpartition(".")[2] for option in options} - {"None"}
    if len(kinds) > 1 or not kinds & _CONVERTERS.keys():
        return value
    (kind,) = kinds
    try:
        return _CONVERTERS[kind](value)
    except ValueError:
        raise UsageError(f"--set {parameter.name}: not a valid {kind}") from None
