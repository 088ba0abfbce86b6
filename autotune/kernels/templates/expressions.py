"""Python expressions from a file. They are parsed and then worked out here, never run as Python."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from autotune.ir.errors import UsageError, unknown

# A few characters could otherwise ask for more time or memory than there is.
_MOST_ITEMS, _MOST_BITS, _MOST_STEPS, _MOST_CHARACTERS = 100_000, 4096, 2_000_000, 100_000


def _short(count: float) -> None:
    if count > _MOST_ITEMS:
        raise ValueError(f"it makes a list of over {_MOST_ITEMS} items")


def _numeric(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def checked(a: Any, b: Any) -> Any:
        if not isinstance(a, int | float) or not isinstance(b, int | float):
            raise TypeError(f"{a!r:.20} and {b!r:.20} are not both numbers")
        grows = function in (operator.pow, operator.lshift) and abs(a) > (function is operator.pow)
        if (grows and b > _MOST_BITS) or max(abs(a), abs(b)) >= 2**_MOST_BITS:
            raise OverflowError("a number is too large")
        return function(a, b)

    return checked


def _add(a: Any, b: Any) -> Any:
    if isinstance(a, list) and isinstance(b, list):
        _short(len(a) + len(b))
        return a + b
    return _numeric(operator.add)(a, b)


def _range(*bounds: int) -> list[int]:
    _short(len(numbers := range(*bounds)))
    return list(numbers)


_ARITHMETIC = {
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    **{kind: _numeric(function) for kind, function in _ARITHMETIC.items()},
    ast.Add: _add,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (abs, all, any, float, int, len, list, max, min, sorted)},
    **{f.__name__: f for f in (math.ceil, math.floor, math.gcd, math.log2, math.sqrt)},
    "pow": _numeric(operator.pow),
    "range": _range,
    "sum": lambda items: sum(items),
}
_PARTS = (
    *(ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Subscript, ast.Call, ast.IfExp, ast.Compare),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.And, ast.Or, ast.Load, ast.Store, *_OPERATORS),
)


class Expression:
    """`place` says where the text stands, for messages. It may use the `names`."""

    def __init__(self, text: object, names: Collection[str], place: str) -> None:
        self._label = f"{place}, `{text!s:.80}`"
        if type(text) not in (str, int, float) or len(str(text)) > _MOST_CHARACTERS:
            raise UsageError(f"{place} must be a number or an expression, and is `{text!r:.60}`")
        try:
            self._tree = ast.parse(" ".join(str(text).splitlines()).strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            hint = ": write && as `and`, || as `or` and ! as `not`"
            is_like_c = any(mark in str(text) for mark in ("&&", "||", "!("))
            cause = hint if is_like_c else f": {getattr(error, 'msg', error)}"
            raise UsageError(f"{self._label}, is no expression in Python's syntax{cause}") from None
        parts = list(ast.walk(self._tree))
        called = [part.func for part in parts if isinstance(part, ast.Call)]
        own = {p.id for p in parts if isinstance(p, ast.Name) and isinstance(p.ctx, ast.Store)}
        for part in parts:
            if problem := _problem(part, part in called, {*names, *own}):
                raise UsageError(f"{self._label}: {problem}")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return _Evaluation().value(self._tree, values)
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"{self._label}, cannot be worked out: {error}") from error


def _problem(part: ast.AST, is_called: bool, names: Collection[str]) -> str:
    if is_called:
        name = ast.unparse(part)
        return "" if name in _FUNCTIONS else unknown("function", name, sorted(_FUNCTIONS))
    if isinstance(part, ast.Name) and part.id not in names:
        return unknown("name", part.id, sorted(names))
    if isinstance(part, ast.comprehension) and not isinstance(part.target, ast.Name):
        return "a comprehension must have one plain variable"
    if isinstance(part, ast.Constant) and not isinstance(part.value, int | float | str):
        return f"`{ast.unparse(part)}` is neither a number nor text"
    return "" if isinstance(part, _PARTS) else f"it may not hold Python's {type(part).__name__}"


class _Evaluation:
    def __init__(self) -> None:
        self._steps = 0

    def value(self, part: ast.expr, names: Mapping[str, Any]) -> Any:
        found = self._value(part, names)
        self._steps += 1 + (len(found) if isinstance(found, list) else 0)
        if self._steps > _MOST_STEPS:
            raise ValueError("it takes too many steps")
        return found

    def _value(self, part: ast.expr, names: Mapping[str, Any]) -> Any:
        def of(inner: ast.expr) -> Any:
            return self.value(inner, names)

        match part:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return names[name]
            case ast.List(items) | ast.Tuple(items):
                return list(map(of, items))
            case ast.Subscript(items, index):
                return of(items)[of(index)]
            case ast.Call(ast.Name(name), arguments):
                return _FUNCTIONS[name](*map(of, arguments))
            case ast.IfExp(test, then, otherwise):
                return of(then if of(test) else otherwise)
            case ast.UnaryOp(kind, operand):
                return _OPERATORS[type(kind)](of(operand))
            case ast.BinOp(left, kind, right):
                return _OPERATORS[type(kind)](of(left), of(right))
            case ast.BoolOp(kind, operands):
                for operand in operands:
                    if bool(found := of(operand)) == isinstance(kind, ast.Or):
                        break
                return found
            case ast.Compare(first, kinds, others):
                left = of(first)
                for sign, right in zip(kinds, map(of, others), strict=True):
                    if not _OPERATORS[type(sign)](left, right):
                        return False
                    left = right
                return True
        assert isinstance(part, ast.ListComp | ast.GeneratorExp)
        return [self.value(part.elt, scope) for scope in self._scopes(part.generators, names)]

    def _scopes(
        self, loops: Sequence[ast.comprehension], names: Mapping[str, Any]
    ) -> Iterator[Mapping[str, Any]]:
        if not loops:
            yield names
            return
        for item in self.value(loops[0].iter, names):
            scope = {**names, ast.unparse(loops[0].target): item}
            if all(self.value(test, scope) for test in loops[0].ifs):
                yield from self._scopes(loops[1:], scope)
