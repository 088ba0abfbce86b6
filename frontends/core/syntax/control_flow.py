"""Control flow on the syntax tree: replaces jumps with flags, and finds the live variables."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

N = TypeVar("N", bound=ast.stmt)

# A Python identifier cannot contain a quote, so these never clash with a user's name.
RESULT = "result'"
_RETURNED = "returned'"
_FUNCTIONS = ast.FunctionDef, ast.Lambda
_SCOPES = *_FUNCTIONS, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp


def flag_name(name: str) -> str:
    """Name the hidden variable whose flag says whether the array variable `name` has a value."""
    return f"{name}'assigned"


def without_jumps(body: Sequence[ast.stmt]) -> tuple[list[ast.stmt], list[str] | None]:
    """Rewrite the body without `break`, `continue` and `return`.

    The new body assigns its result to `RESULT`. If every `return` gives a tuple of the same length,
    it assigns each item to a variable of its own instead, and their names are returned too.
    """
    values = [n.value for n in in_scope(body) if isinstance(n, ast.Return)]
    lengths = {_length(value) for value in values}
    length = lengths.pop() if len(lengths) == 1 else None
    items = None if length is None else [f"{RESULT}{n}" for n in range(length)]
    return [_set(_RETURNED, False, body[0]), *_JumpRemover(items).block(body, ())], items


def _length(value: ast.expr | None) -> int | None:
    if not isinstance(value, ast.Tuple) or any(isinstance(e, ast.Starred) for e in value.elts):
        return None
    return len(value.elts)


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Every node, apart from those inside nested functions and comprehensions."""
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)


def _at(new: N, origin: ast.stmt) -> N:
    return ast.fix_missing_locations(ast.copy_location(new, origin))


def _set(name: str, value: bool, origin: ast.stmt) -> ast.stmt:
    return _at(ast.Assign([ast.Name(name, ast.Store())], ast.Constant(value)), origin)


def _none_of(flags: Iterable[str], *more: ast.expr) -> ast.expr:
    tests = [*(ast.UnaryOp(ast.Not(), ast.Name(f, ast.Load())) for f in sorted(flags)), *more]
    return tests[0] if len(tests) == 1 else ast.BoolOp(ast.And(), tests)


def _has_jump(body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Break | ast.Continue | ast.Return) for node in in_scope(body))


def _always_jumps(body: Sequence[ast.stmt]) -> bool:
    return any(
        isinstance(s, ast.Break | ast.Continue | ast.Return)
        or (isinstance(s, ast.If) and _always_jumps(s.body) and _always_jumps(s.orelse))
        for s in body
    )


class _JumpRemover:
    def __init__(self, items: list[str] | None) -> None:
        self.items = items

    def block(self, body: Sequence[ast.stmt], loop: tuple[str, ...]) -> list[ast.stmt]:
        """`loop` holds the break flag and the continue flag of the innermost loop."""
        done: list[ast.stmt] = []
        for position, statement in enumerate(body):
            rest = list(body[position + 1 :])
            if isinstance(statement, ast.If):
                then, orelse = statement.body, statement.orelse
                # Move the rest into the arm that does not jump, so that it needs no flag.
                if _always_jumps(then):
                    orelse, rest = orelse + rest, []
                elif _always_jumps(orelse):
                    then, rest = then + rest, []
                arms = self.block(then, loop), self.block(orelse, loop)
                new: list[ast.stmt] = [_at(ast.If(statement.test, *arms), statement)]
            else:
                new = self.statement(statement, loop)
            done += new
            if not rest or _always_jumps([statement]):
                break
            if flags := assigned(new) & {_RETURNED, *loop}:
                return [*done, _at(ast.If(_none_of(flags), self.block(rest, loop), []), statement)]
        return done

    def statement(self, statement: ast.stmt, loop: tuple[str, ...]) -> list[ast.stmt]:
        match statement:
            case ast.Break() | ast.Continue():
                return [_set(loop[isinstance(statement, ast.Continue)], True, statement)]
            case ast.Return(None | ast.Constant(None)):
                return [_set(_RETURNED, True, statement)]
            case ast.Return(ast.expr() as value):
                target: ast.expr = ast.Name(RESULT, ast.Store())
                if self.items is not None:
                    target = ast.Tuple([ast.Name(n, ast.Store()) for n in self.items], ast.Store())
                return [
                    _at(ast.Assign([target], value), statement),
                    _set(_RETURNED, True, statement),
                ]
            case ast.With(items, inner):
                return [_at(ast.With(items, []), statement), *self.block(inner, loop)]
            case ast.Try(inner, _, orelse, last) if not (last and _has_jump([*inner, *orelse])):
                # Whatever fails makes the whole call raise, so no handler ever runs.
                return self.block([*inner, *orelse, *last], loop)
            case ast.While(test, inner, []) if assigned([test]):
                leave = ast.If(ast.UnaryOp(ast.Not(), test), [ast.Break()], [])
                endless = ast.While(ast.Constant(True), [_at(leave, statement), *inner], [])
                return self.loop(_at(endless, statement), loop)
            case ast.For() | ast.While():
                return self.loop(statement, loop)
        return [statement]

    def loop(self, old: ast.For | ast.While, outer: tuple[str, ...]) -> list[ast.stmt]:
        broke, skipped = (f"{word}'{old.lineno}:{old.col_offset}" for word in ("broke", "skipped"))
        body = self.block(old.body, (broke, skipped))
        stops = assigned(body) & {broke, _RETURNED}
        body.insert(0, _set(skipped, False, old))
        new: ast.stmt
        if isinstance(old, ast.While):
            new = ast.While(_none_of(stops, old.test), body, [])
        elif stops:
            # After a jump the remaining iterations do nothing, and must not set the loop variable.
            item = f"{ast.unparse(old.target)}'"
            take = _at(ast.Assign([old.target], ast.Name(item, ast.Load())), old)
            guarded = _at(ast.If(_none_of(stops), [take, *body], []), old)
            new = ast.For(ast.Name(item, ast.Store()), old.iter, [guarded], [])
        else:
            new = ast.For(old.target, old.iter, body, [])
        orelse = self.block(old.orelse, outer)
        if orelse and stops:
            orelse = [_at(ast.If(_none_of(stops), orelse, []), old)]
        return [_set(broke, False, old), _at(new, old), *orelse]


def assigned(nodes: Iterable[ast.AST]) -> set[str]:
    found = set()
    for node in in_scope(nodes):
        match node:
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name):
                found.add(name)
            case ast.alias(name, other):
                found.add(other or name.partition(".")[0])
    return found


def read_names(nodes: Iterable[ast.AST]) -> set[str]:
    found = (n for root in nodes for n in ast.walk(root) if isinstance(n, ast.Name))
    return {name.id for name in found if isinstance(name.ctx, ast.Load)}


def captured(body: Iterable[ast.stmt]) -> set[str]:
    """The variables that a nested function may read whenever it is called."""
    return read_names(n for s in body for n in ast.walk(s) if isinstance(n, _FUNCTIONS))


def live_before(body: Sequence[ast.stmt], live: set[str]) -> set[str]:
    """Return the variables that are live before the body, given those that are live after it."""
    for statement in reversed(body):
        match statement:
            case ast.If(test, then, orelse):
                live = read_names([test]) | live_before(then, live) | live_before(orelse, live)
            case ast.For(target, iterable, inner):
                carried = live_before(inner, set()) - assigned([target])
                live = live | carried | read_names([iterable, target])
            case ast.While(test, inner):
                live = live | live_before(inner, set()) | read_names([test])
            case ast.AugAssign():
                live = live | read_names([statement]) | assigned([statement])
            case ast.AnnAssign(value=None):
                pass
            case _:
                live = live - assigned([statement]) | read_names([statement])
    return live
