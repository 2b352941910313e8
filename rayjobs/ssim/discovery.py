"""A suite's tasks, read from its source. Nothing is imported, since importing such a file may need a GPU."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rayjobs.errors import UsageError
from rayjobs.settings import suggestion
from rayjobs.storage.caches import refresh_from_root

GPUS_NAME = "REQUIRED_GPUS"
MODELS_SUFFIX = "MODEL_TO_PARAMS"
_TEST_FILE_NAME = re.compile(r"test_[^/]*\.py")
_KEY_CHANGING_METHODS = (
    *("update", "setdefault", "__setitem__", "pop", "popitem", "clear"),
    *("append", "extend", "insert", "remove"),
)
_COPIERS = ("dict", "dict.fromkeys", "copy", "deepcopy", "copy.copy", "copy.deepcopy")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(frozen=True)
class Task:
    file: Path
    gpus: int = 1
    model: str | None = None
    note: str = ""  # Why a file with models runs whole.

    @property
    def name(self) -> str:
        return self.file.name if self.model is None else f"{self.file.name}::{self.model}"


def discover(suite: Path, only: Sequence[str] = ()) -> list[Task]:
    """The tasks of the test files directly in `suite`, or of those named in `only`."""
    files = _test_files(suite)
    for name in only:
        if not _TEST_FILE_NAME.fullmatch(name):
            raise UsageError(f"--test-file {name!r}: give a name of the form test_*.py, without a folder")
        if name not in files:
            raise UsageError(f"{suite} has no test file {name!r}{suggestion(name, files)}")
    return [task for name, file in files.items() if name in only or not only for task in _tasks_of(file)]


def remarks(suite: Path, tasks: Sequence[Task]) -> Iterator[str]:
    """What the user might not expect of the plan."""
    yield from (f"{task.name} {task.note}" for task in tasks if task.note)
    if nested := next(suite.glob("*/test_*.py"), None):
        yield f"test files in subfolders, such as {nested}, are not part of the suite"


def _test_files(suite: Path) -> dict[str, Path]:
    refresh_from_root(suite)
    try:
        files = {
            f.name: f for f in sorted(suite.iterdir()) if _TEST_FILE_NAME.fullmatch(f.name) and not f.is_dir()
        }
    except NotADirectoryError:
        raise UsageError(
            f"{suite}: not a folder; give the suite's folder, and a file with --test-file"
        ) from None
    except OSError as error:
        raise UsageError(f"{suite}: {error.strerror}") from None
    if not files:
        raise UsageError(f"{suite}: no test_*.py file in this folder")
    return files


def _tasks_of(file: Path) -> list[Task]:
    declared = _Declarations(_parse(file))
    gpus = declared.values.get(GPUS_NAME, 1)
    if type(gpus) is not int or gpus < 1:
        raise UsageError(
            f"{file}, line {declared.gpus_line}: {GPUS_NAME} must be a whole number of at least 1,"
            " assigned at the top level of this file"
        )
    if declared.unread_lines:
        note = f"runs whole, since the models of line {min(declared.unread_lines)} cannot be read"
        return [Task(file, gpus, note=note)]
    return [Task(file, gpus, model) for model in dict.fromkeys(declared.models)] or [Task(file, gpus)]


def _parse(file: Path) -> ast.Module:
    try:
        source = file.read_bytes()
        with warnings.catch_warnings(action="ignore"):
            # The parser alone lets some errors through, such as a `return` outside a function.
            compile(source, file, "exec", dont_inherit=True)
            return ast.parse(source)
    except OSError as error:
        raise UsageError(f"{file}: {error.strerror}") from None
    except SyntaxError as error:
        raise UsageError(f"{file}, line {error.lineno or 1}: syntax error: {error.msg}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{file}: Python cannot read it: {error}") from None


class _Declarations:
    """What a module's top level says for certain. Whatever could hide a model is noted in `unread_lines`."""

    def __init__(self, module: ast.Module) -> None:
        self.values: dict[str, object] = {}  # None where only running the module would tell.
        self.gpus_line = 0
        self.models: list[str] = []
        self.unread_lines: list[int] = []
        self._model_dicts: set[str] = set()
        self._keys: dict[str, list[object] | None] = {}
        self._sources: dict[str, set[str]] = {}
        for statement in module.body:
            self._read(statement)
        # What the models were made from must not change either.
        while (
            more := {name for known in self._model_dicts for name in self._sources.get(known, ())}
            - self._model_dicts
        ):
            self._model_dicts |= more
        if self._model_dicts:
            self.unread_lines += [
                node.lineno
                for node in ast.walk(module)
                if isinstance(node, ast.stmt | ast.expr) and self._may_change_models(node)
            ]
            self.unread_lines += [
                node.lineno
                for statement in module.body
                if not isinstance(statement, _SCOPES)
                for node in ast.walk(statement)
                if isinstance(node, ast.Expr) and self._hands_over_models(node.value)
            ]

    def _read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.AnnAssign(value=None):
                pass
            case ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value):
                self._bind(name, value, statement.lineno)
            case ast.Assign(targets=targets, value=value) if all(isinstance(t, ast.Name) for t in targets):
                for target in targets:
                    self._bind(ast.unparse(target), value, statement.lineno)
            case _:
                for name, line in _names_bound_in(statement):
                    self._bind(name, None, line)

    def _bind(self, name: str, value: ast.expr | None, line: int) -> None:
        self.values[name] = self._constant(value)
        if name == GPUS_NAME:
            self.gpus_line = line
        sources: set[str] = set()
        keys = self._keys_of(value, sources) if value else None
        self._keys[name] = keys
        self._sources.setdefault(name, set()).update(sources)
        if isinstance(value, ast.Name):
            self._sources.setdefault(value.id, set()).add(name)  # A change to either is one to both.
        if name.endswith(MODELS_SUFFIX):
            self._model_dicts.add(name)
            # The model travels in a variable, where an empty one would select them all.
            if keys is not None and all(isinstance(key, str) and key and key.isprintable() for key in keys):
                self.models += map(str, keys)
            else:
                self.unread_lines.append(line)

    def _keys_of(self, node: ast.expr, sources: set[str]) -> list[object] | None:
        """What iterating over it gives, or None if that is in doubt. Adds the names that it rests on."""
        parts: list[list[object] | None] = [None]
        match node:
            case ast.Name(id=name):
                sources.add(name)
                return self._keys.get(name)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._constant(item) for item in items]
            case ast.Dict(keys=keys, values=values):  # No key stands for **value.
                pairs = zip(keys, values, strict=True)
                parts = [[self._constant(k)] if k else self._keys_of(v, sources) for k, v in pairs]
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                parts = [self._keys_of(left, sources), self._keys_of(right, sources)]
            case ast.Call(func=ast.Attribute(value=source, attr="copy" | "keys"), args=[]):
                return self._keys_of(source, sources)
            case ast.Call(func=func, args=args, keywords=named) if ast.unparse(func) in _COPIERS:
                parts = [self._keys_of(argument, sources) for argument in args[:1]]
                parts += [[one.arg] if one.arg else self._keys_of(one.value, sources) for one in named]
            case ast.DictComp(key=key, generators=[ast.comprehension(ifs=[]) as loop]):
                return self._keys_made(key, loop, sources)
        return None if None in parts else [key for part in parts for key in part or ()]

    def _keys_made(self, key: ast.expr, loop: ast.comprehension, sources: set[str]) -> list[object] | None:
        match loop.target, loop.iter:
            case ast.Name(id=name), source:
                pass
            case ast.Tuple(elts=[ast.Name(id=name), _]), ast.Call(
                func=ast.Attribute(value=source, attr="items")
            ):
                pass
            case _:
                return None
        items = self._keys_of(source, sources)
        return None if items is None else [_key_for(key, name, item) for item in items]

    def _constant(self, node: ast.expr | None) -> object:
        if isinstance(node, ast.Name):
            return self.values.get(node.id)
        return node.value if isinstance(node, ast.Constant) else None

    def _is_model_dict(self, node: ast.expr | None) -> bool:
        return isinstance(node, ast.Name) and node.id in self._model_dicts

    def _may_change_models(self, node: ast.AST) -> bool:
        match node:
            case ast.Subscript(value=changed, ctx=ast.Store() | ast.Del()) | ast.AugAssign(target=changed):
                return self._is_model_dict(changed)
            case ast.Attribute(value=changed, attr=method):
                return method in _KEY_CHANGING_METHODS and self._is_model_dict(changed)
            case ast.Global(names=names):
                return not self._model_dicts.isdisjoint(names)
            case ast.ImportFrom(names=[ast.alias(name="*")]):
                return True
        return False

    def _hands_over_models(self, node: ast.expr) -> bool:
        """Whether this is a call such as `register(MODEL_TO_PARAMS)`, made only for what it changes."""
        arguments = (
            [*node.args, *(named.value for named in node.keywords)] if isinstance(node, ast.Call) else []
        )
        return any(map(self._is_model_dict, arguments))


def _key_for(key: ast.expr, name: str, item: object) -> object:
    """A comprehension's `key` where its variable `name` is `item`, or None."""
    match key:
        case ast.Name(id=used) if used == name:
            return item
        case ast.Constant(value=text):
            return text
        case ast.FormattedValue(value=inner, conversion=-1, format_spec=None):
            return None if (value := _key_for(inner, name, item)) is None else str(value)
        case ast.JoinedStr(values=pieces):
            texts = [_key_for(piece, name, item) for piece in pieces]
            return None if None in texts else "".join(map(str, texts))
    return None


def _names_bound_in(node: ast.AST) -> Iterator[tuple[str, int]]:
    """The module-level names that a statement may set, each with its line."""
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id, node.lineno
    elif isinstance(node, ast.alias):
        yield node.asname or node.name, node.lineno
    elif not isinstance(node, _SCOPES):
        for child in ast.iter_child_nodes(node):
            yield from _names_bound_in(child)
