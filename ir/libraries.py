"""How a call that stays with NumPy, SciPy or Python is described, so that any process can make it."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import cache, reduce
from importlib import import_module
from typing import Any, Literal, TypeAlias

from autotune.ir.expr import Site
from autotune.ir.immutable import node

Getter: TypeAlias = Callable[[], Any]
# The functions whose results CuPy gives too. Eigenvectors' signs and the order of ties may differ.
_ON_DEVICES = (
    *("numpy.fft.", "scipy.fft.", "numpy.sort", "numpy.median"),
    *(f"numpy.linalg.{name}" for name in ("solve", "inv", "det", "slogdet", "eigvalsh", "pinv")),
)
# Stands in for the module of a method, which is called on the first argument.
METHOD = "method"
# The methods of generators that compiled code can do without Python.
DIRECT_DRAWS = ("random", "standard_normal")


@node
class Operand:
    """The place of an argument or a result among the call's reads, values or writes.

    A `weak` one is a Python number. Compiled code sees one that `is_complex` as pairs of floats. Only
    the run decides the first extent of a result that `is_ragged`, and that goes into the next write.
    """

    among: Literal["reads", "values", "writes"]
    position: int
    kind: Literal["array", "number", "weak", "generator"] = "array"
    is_complex: bool = False
    is_ragged: bool = False


@node
class Applied:
    """A function, with arguments that are constants, operands, other such calls or tuples of them."""

    module: str
    name: str
    arguments: tuple[Any, ...] = ()
    keywords: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        return self.name if self.module in (METHOD, "builtins") else f"{self.module}.{self.name}"


@cache
def function_named(module: str, name: str) -> Any:
    return reduce(getattr, name.split("."), import_module(module))


def prepared(
    part: Any, operand: Callable[[Operand], Getter], find: Callable[[str, str], Any]
) -> Getter:
    """A function that makes the calls in a description. `find` gives the function of a module and a name."""
    if isinstance(part, Operand):
        return operand(part)
    if isinstance(part, tuple):
        items = [prepared(item, operand, find) for item in part]
        return lambda: tuple([item() for item in items])
    if not isinstance(part, Applied):
        return lambda: part
    given = [prepared(item, operand, find) for item in part.arguments]
    named = [(keyword, prepared(value, operand, find)) for keyword, value in part.keywords]
    function = None if part.module == METHOD else find(part.module, part.name)

    def call() -> Any:
        args = [item() for item in given]
        callee = function or getattr(args.pop(0), part.name)
        return callee(*args, **{keyword: value() for keyword, value in named})

    return call


def leaves(result: Any) -> Iterator[Any]:
    """The arrays and numbers in what a function returned."""
    if isinstance(result, tuple | list):
        for item in result:
            yield from leaves(item)
    elif isinstance(result, dict):
        yield from leaves(list(result.values()))
    elif result is not None:
        yield result


@node
class LibraryFunction:
    """What to call, and the operands that take its `results`."""

    call: Applied
    results: tuple[Operand, ...]
    site: Site

    @property
    def digest(self) -> str:
        """Of all but its place in the source."""
        return hashlib.sha256(repr((self.call, self.results)).encode()).hexdigest()[:15]

    @property
    def is_one_draw(self) -> bool:
        """Whether it asks a generator for one uniform or normal number, with no parameters."""
        call = self.call
        is_plain = call.module == METHOD and len(call.arguments) == 1 and not call.keywords
        return is_plain and call.name in DIRECT_DRAWS

    @property
    def is_one_integer(self) -> bool:
        """Whether it asks a generator for a random integer, giving only numbers as its bounds."""
        call, bounds = self.call, self.call.arguments[1:]
        is_plain = call.module == METHOD and len(bounds) in (1, 2) and not call.keywords
        are_numbers = all(isinstance(b, Operand) and b.among == "values" for b in bounds)
        return is_plain and are_numbers and call.name in ("randint", "integers")

    @property
    def runs_on_devices(self) -> bool:
        name = str(self.call)
        return any(name == n or (n[-1] == "." and name.startswith(n)) for n in _ON_DEVICES)
