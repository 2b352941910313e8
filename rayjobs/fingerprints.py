"""Digests of users' values and code that are the same in every process, to notice when either has changed."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Set
from importlib.machinery import PathFinder
from pathlib import Path, PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

from rayjobs.storage.caches import refresh_from_root

_PLAIN = (str, bytes, int, float, complex, PurePath, range, type(None), type(...))


def of_code(place: str) -> str | None:
    """Return a digest of the file at FILE.py:NAME or MODULE:NAME, or None if this host can't find it.

    Nothing is imported, since the code may import only on a compute node.
    """
    home = place.rpartition(":")[0]
    path = Path(home) if home.endswith(".py") or "/" in home else _file_of_module(home)
    if path is None:
        return None
    refresh_from_root(path)
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32] if path.is_file() else None


def of_value(value: object) -> str:
    """Return a digest of what a value holds. Unlike a pickle, it depends on no set's order and no id."""
    digest = hashlib.sha256()
    for part in _parts(value, ()):
        digest.update(b"%d:" % len(part))
        digest.update(part)
    return digest.hexdigest()[:32]


def _file_of_module(name: str) -> Path | None:
    folders, spec = [str(Path.cwd()), *sys.path], None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        folders = list(spec.submodule_search_locations or ())
    return Path(spec.origin) if spec and spec.origin else None


def is_importable(thing: type | FunctionType) -> bool:
    has_file = getattr(sys.modules.get(thing.__module__), "__file__", None)
    return bool(has_file) and thing.__module__ != "__main__" and "<" not in thing.__qualname__


def _parts(value: object, outer: tuple[int, ...]) -> Iterator[bytes]:
    """`outer` holds the ids of the values that this one is inside of, so that a cycle ends."""
    yield type(value).__qualname__.encode()
    if isinstance(value, _PLAIN):
        yield value if isinstance(value, bytes) else ascii(value).encode()
    elif id(value) in outer:
        yield b"%d" % outer.index(id(value))
    elif isinstance(value, Set):
        yield from sorted(b"".join(_parts(item, (*outer, id(value)))) for item in value)
    else:
        members = _members(value)
        yield b"%d" % len(members)
        for member in members:
            yield from _parts(member, (*outer, id(value)))


def _members(value: object) -> list[object]:
    if type(value) in (list, tuple):
        return list(value)  # type: ignore[call-overload,no-any-return]
    if isinstance(value, ModuleType | BuiltinFunctionType):
        return [value.__name__]
    if isinstance(value, type | FunctionType):
        return _definition(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if type(value) is dict:
        return list(value.items())
    if hasattr(value, "detach") and hasattr(value, "numpy"):  # A tensor's pickle holds its address.
        return [value.detach().cpu().double().numpy()]
    try:
        reduced = value.__reduce_ex__(4)
    except TypeError:  # Such as a lock, which holds nothing that could shape a result.
        return list(value.items()) if isinstance(value, Mapping) else []
    if isinstance(reduced, str):
        return [reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _definition(thing: type | FunctionType) -> list[object]:
    """A library's by its name, and the user's own by its code."""
    if is_importable(thing) or thing.__module__ in sys.builtin_module_names:
        return [thing.__module__, thing.__qualname__]
    if isinstance(thing, type):
        own = {name: member for name, member in vars(thing).items() if callable(member) or name[0] != "_"}
        return [thing.__bases__, own]
    # The functions, classes and constants that it uses. Other globals may be state, such as a counter.
    used = {name: thing.__globals__[name] for name in thing.__code__.co_names if name in thing.__globals__}
    fixed = {name: one for name, one in used.items() if isinstance(one, (*_PLAIN, tuple, type, FunctionType))}
    cells = [cell.cell_contents for cell in thing.__closure__ or ()]
    return [thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, fixed]
