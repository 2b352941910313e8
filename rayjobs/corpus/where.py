"""`--where`: a condition on a row's columns. It has Python's syntax, and none of its powers."""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from rayjobs.errors import UsageError

_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda part, whole: part in whole,
    ast.NotIn: lambda part, whole: part not in whole,
}
_ARITHMETIC: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a / b if b else math.nan,
}

Row = Mapping[str, Any]
_Term = tuple[type, Callable[[Row], Any]]
"""Its type, str or float, and its value in a row."""


class Rule(NamedTuple):
    """One of the terms that `and` joins at the top of a condition."""

    text: str
    columns: set[str]
    holds: Callable[[Row], Any]


class Where:
    def __init__(self, text: str, columns: Mapping[str, type]) -> None:
        self._text, self._types = text, columns
        self.columns: set[str] = set()
        """Those that it uses."""
        try:
            tree = ast.parse(text.strip(), mode="eval").body
            self.holds = self._term(tree)[1]
            self.rules = list(self._rules(tree))
        except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
            raise self._error('not a condition such as "frames >= 48 and hands == 1"') from None

    def _rules(self, node: ast.expr) -> Iterator[Rule]:
        if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
            for part in node.values:
                yield from self._rules(part)
        else:
            columns = {one.id for one in ast.walk(node) if isinstance(one, ast.Name)}
            yield Rule(ast.unparse(node), columns, self._term(node)[1])

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(str() | int() | float() as value):
                constant = value if isinstance(value, str) else float(value)
                return type(constant), lambda _: constant
            case ast.Name(name) if name in self._types:
                self.columns.add(name)
                return str if self._types[name] is str else float, operator.itemgetter(name)
            case ast.Name(name):
                raise self._error(f"there is no column '{name}'; the columns are {', '.join(self._types)}")
            case ast.BoolOp(op, values):
                parts, joins = [self._term(one)[1] for one in values], all if type(op) is ast.And else any
                return float, lambda row: joins(part(row) for part in parts)
            case ast.UnaryOp(ast.Not(), operand):
                inner = self._term(operand)[1]
                return float, lambda row: not inner(row)
            case ast.UnaryOp(ast.USub(), operand):
                number = self._typed(operand, float)
                return float, lambda row: -number(row)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                a, b, apply = self._typed(left, float), self._typed(right, float), _ARITHMETIC[type(op)]
                return float, lambda row: apply(a(row), b(row))
            case ast.Compare(left, ops, others) if all(type(op) in _COMPARISONS for op in ops):
                tests = list(map(self._comparison, [left, *others], ops, others))
                return float, lambda row: all(test(row) for test in tests)
        raise self._error(f"'{ast.unparse(node)}' is not a column, a number, a quoted text or a comparison")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Callable[[Row], bool]:
        (kind, a), compare = self._term(left), _COMPARISONS[type(op)]
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(right, ast.Tuple | ast.List):
                choices = [self._typed(one, kind) for one in right.elts]
                if all(isinstance(one, ast.Constant) for one in right.elts):  # as thousands of ids are
                    constants = {choice({}) for choice in choices}
                    return lambda row: compare(a(row), constants)
                return lambda row: compare(a(row), [choice(row) for choice in choices])
            a, kind = self._typed(left, str), str
        b = self._typed(right, kind)
        return lambda row: compare(a(row), b(row))

    def _typed(self, node: ast.expr, wanted: type) -> Callable[[Row], Any]:
        kind, value = self._term(node)
        if kind is not wanted:
            raise self._error(f"{ast.unparse(node)} is not {'a text' if wanted is str else 'a number'}")
        return value

    def _error(self, cause: str) -> UsageError:
        return UsageError(f"--where {self._text[:200]!r}: {cause}")
