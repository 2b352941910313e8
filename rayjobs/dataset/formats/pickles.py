"""The one pickle that SignVerse files hold: an object array of dicts of numeric arrays.

Reading runs none of NumPy's own pickling hooks, which trust their input. The few names that such a
pickle mentions are given to inert stand-ins, and every other name is refused.
"""

import io
import pickle
import re
import struct
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

Payload = Mapping[str, NDArray[Any]]

_NUMERIC_TYPE = re.compile(r"[<>|=][biuf][1248]")


class BadPickle(Exception):
    pass


class _Type:
    """Stands for numpy.dtype. `numeric` is None for objects."""

    __slots__ = ("code", "numeric")

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        name = f"{state[1]}{self.code}"
        if not _NUMERIC_TYPE.fullmatch(name) and self.code not in ("O4", "O8"):
            raise BadPickle(f"holds values of the type {name!r}")
        self.numeric = None if self.code.startswith("O") else np.dtype(name)


class _Array:
    """Stands for an array, or for a scalar when it is given a type and bytes."""

    __slots__ = ("value",)
    value: Any

    def __init__(self, kind: object, data: Any, *_: object) -> None:
        if isinstance(kind, _Type):
            self.__setstate__((1, (), kind, False, data))

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran_order, data = state
        if kind.numeric is None:
            self.value = data
        else:
            self.value = np.frombuffer(data, kind.numeric).reshape(shape, order="F" if fortran_order else "C")


_STAND_INS = {
    ("numpy", "dtype"): _Type,
    ("numpy", "ndarray"): _Array,
    **{
        (module, name): _Array
        for module in ("numpy.core.multiarray", "numpy._core.multiarray")
        for name in ("_reconstruct", "scalar")
    },
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _STAND_INS:
            raise BadPickle(f"asks to run {f'{module}.{name}'!r}, which was refused")
        return _STAND_INS[module, name]


def read_payloads(data: memoryview) -> list[dict[str, Any]]:
    try:
        return [
            {name: item.value if type(item) is _Array else np.float64(item) for name, item in payload.items()}
            for payload in _Unpickler(io.BytesIO(data)).load().value
        ]
    except BadPickle:
        raise
    except Exception as error:  # pickle documents no limit to what bad data raises
        raise BadPickle(f"is not a list of frames ({type(error).__name__})") from None


# NumPy 2 pickles arrays under a module that most of NumPy 1 lacks; the old name works in both.
# Spelling out the opcodes also lets frames be written as they come, which `pickle` cannot do.
_GLOBALS = (b"numpy.core.multiarray\n_reconstruct\n", b"numpy\nndarray\n", b"numpy\ndtype\n")
_TYPES = ("|O8", "<f4", "<i4")
_PROTOCOL = 3


def write_payloads(stream: IO[bytes], count: int, payloads: Iterable[Payload]) -> None:
    """Pickle `count` dicts of float32 and int32 arrays as NumPy 1 does."""
    stream.write(pickle.PROTO + bytes([_PROTOCOL]))
    for slot, name in enumerate(_GLOBALS):
        stream.write(pickle.GLOBAL + name + _remember(slot))
    for slot, type_name in enumerate(_TYPES, len(_GLOBALS)):
        stream.write(_type(type_name) + _remember(slot))
    stream.write(_array_head((count,), "|O8") + pickle.EMPTY_LIST)
    for payload in payloads:
        items = b"".join(_text(name) + _array(array) for name, array in payload.items())
        stream.write(pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS + pickle.APPEND)
    stream.write(pickle.TUPLE + pickle.BUILD + pickle.STOP)


def _type(name: str) -> bytes:
    order, code = name[0], name[1:]
    flags = 63 if code == "O8" else 0
    state = _numbers(3) + _text(order) + 3 * pickle.NONE + _numbers(-1, -1, flags)
    arguments = _text(code) + pickle.NEWFALSE + pickle.NEWTRUE + pickle.TUPLE3
    return _recall(2) + arguments + pickle.REDUCE + pickle.MARK + state + pickle.TUPLE + pickle.BUILD


def _array(array: NDArray[Any]) -> bytes:
    return _array_head(array.shape, array.dtype.str) + _bytes(array.tobytes()) + pickle.TUPLE + pickle.BUILD


@lru_cache
def _array_head(shape: tuple[int, ...], type_name: str) -> bytes:
    """An empty array, and its state up to the data."""
    empty = (
        _recall(0) + _recall(1) + _numbers(0) + pickle.TUPLE1 + _bytes(b"b") + pickle.TUPLE3 + pickle.REDUCE
    )
    sizes = pickle.MARK + _numbers(*shape) + pickle.TUPLE
    kind = _recall(len(_GLOBALS) + _TYPES.index(type_name))
    return empty + pickle.MARK + _numbers(1) + sizes + kind + pickle.NEWFALSE


def _remember(slot: int) -> bytes:
    return pickle.BINPUT + bytes([slot]) + pickle.POP


def _recall(slot: int) -> bytes:
    return pickle.BINGET + bytes([slot])


def _numbers(*numbers: int) -> bytes:
    return b"".join(pickle.BININT + struct.pack("<i", number) for number in numbers)


def _text(text: str) -> bytes:
    return pickle.BINUNICODE + struct.pack("<I", len(text)) + text.encode("ascii")


def _bytes(data: bytes) -> bytes:
    return pickle.BINBYTES + struct.pack("<I", len(data)) + data
