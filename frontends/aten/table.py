"""The table of the operators that can be lifted.

A definition takes the `Nests`, and then the operator's arguments in the order of its schema. It may
return its results in a wider dtype than they are to have.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

D = TypeVar("D", bound=Callable[..., Any])


class Kind(Enum):
    # In PyTorch the result shares its operand's memory.
    VIEW = auto()
    # Each element is a formula, which joins the nest that reads it.
    FORMULA = auto()
    NEST = auto()
    # A product or convolution, for which vendors have a library.
    CONTRACTION = auto()


class Operator(NamedTuple):
    define: Callable[..., Any]
    kind: Kind


OPERATORS: dict[str, Operator] = {}


def defines(names: str, kind: Kind = Kind.NEST) -> Callable[[D], D]:
    """Register a definition. A name without an overload, such as `relu`, means the default one."""

    def register(define: D) -> D:
        OPERATORS.update(dict.fromkeys(names.split(), Operator(define, kind)))
        return define

    return register
