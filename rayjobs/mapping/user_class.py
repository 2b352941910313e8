"""Naming a user's class, importing it, and building it."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rayjobs.errors import UsageError
from rayjobs.files import refresh_code
from rayjobs.settings import suggestion
from rayjobs.storage.caches import refresh_from_root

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

    def build(self) -> Callable[[Path, Path], object]:
        found = _import(self.target) if isinstance(self.target, str) else self.target
        if not (isinstance(found, type) and any("__call__" in vars(base) for base in found.__mro__)):
            raise UsageError("it must be a class with a __call__(self, video, out) method")
        parameters = inspect.signature(found).parameters
        instance = found(**{key: _typed(value, parameters.get(key)) for key, value in self.settings.items()})
        try:
            inspect.signature(instance).bind("video", "out")
        except TypeError as error:
            raise UsageError(f"its __call__ must take (video, out): {error}") from None
        return instance  # type: ignore[no-any-return]


def parse_settings(assignments: Sequence[str]) -> dict[str, str]:
    """Of two for one name, the later counts."""
    parts = [assignment.partition("=") for assignment in assignments]
    for name, equals, value in parts:
        if not (equals and name.replace("-", "_").isidentifier()):
            raise UsageError(f"--set {name}{equals}{value}: write it as NAME=VALUE")
    return {name.replace("-", "_"): value for name, _, value in parts}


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
        raise UsageError(f"--set {parameter.name}={value}: not a valid {kind}") from None
