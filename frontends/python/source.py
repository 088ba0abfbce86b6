"""Find the syntax tree of a function, in a file or a notebook cell."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from weakref import WeakKeyDictionary

from autotune.ir.errors import UnsupportedError

_found: WeakKeyDictionary[FunctionType, tuple[CodeType, list[ast.stmt]]] = WeakKeyDictionary()


def body_of(function: FunctionType) -> list[ast.stmt]:
    """Return a function's statements. They are cached, so later edits of the file do no harm."""
    code = function.__code__
    if function not in _found or _found[function][0] is not code:
        _found[function] = code, _read(function)
    return _found[function][1]


def _read(function: FunctionType) -> list[ast.stmt]:
    code = function.__code__
    place = f"{code.co_filename}:{code.co_firstlineno}"
    if code.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise UnsupportedError(
            f"{place}: `{code.co_name}` is a generator or a coroutine. Fill an array instead."
        )
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text:
        raise UnsupportedError(
            f"{place}: the source of `{code.co_name}` is not available. "
            "Define it in a file or a notebook cell."
        )
    changed = UnsupportedError(
        f"{place}: the file has changed since `{code.co_name}` was defined. Import it again."
    )
    try:
        tree, module = _parse(text)
    except SyntaxError:
        raise changed from None
    # pytest rewrites the assertions of test modules, so their bytecode never matches.
    rewritten = "@pytest_ar" in code.co_names
    if not rewritten and not any(
        c == code or _fingerprint(c) == _fingerprint(code)
        for c in _code_at_same_place(module, code)
    ):
        raise changed
    matches = [body for node in ast.walk(tree) if (body := _body_if_defines(node, code))]
    if len(matches) != 1:
        raise UnsupportedError(f"{place}: cannot single out `{code.co_name}`. Use a plain `def`.")
    return matches[0]


@lru_cache(maxsize=16)
def _parse(text: str) -> tuple[ast.Module, CodeType]:
    with warnings.catch_warnings(action="ignore"):  # the import has given them already
        tree = ast.parse(text)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return tree, compile(tree, "<source>", "exec", flags, dont_inherit=True)


def _code_at_same_place(parent: CodeType, code: CodeType) -> Iterator[CodeType]:
    for child in parent.co_consts:
        if isinstance(child, CodeType):
            if (child.co_name, child.co_firstlineno) == (code.co_name, code.co_firstlineno):
                yield child
            yield from _code_at_same_place(child, code)


def _fingerprint(code: CodeType) -> list[str]:
    """List the operators, constants and names. Calls compile differently in files and cells."""
    return [
        str(step.argval)
        for step in dis.get_instructions(code)
        if step.opname.startswith(("BINARY_", "COMPARE_", "LOAD_", "STORE_"))
        and not isinstance(step.argval, CodeType | frozenset)
    ] + [step.opname for step in dis.get_instructions(code) if step.opname.startswith("UNARY_")]


def _body_if_defines(node: ast.AST, code: CodeType) -> list[ast.stmt] | None:
    if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
        first = min([node.lineno, *(item.lineno for item in node.decorator_list)])
        return node.body if first == code.co_firstlineno else None
    if isinstance(node, ast.Lambda) and (code.co_name, code.co_firstlineno) == (
        "<lambda>",
        node.lineno,
    ):
        return [ast.copy_location(ast.Return(node.body), node)]
    return None
