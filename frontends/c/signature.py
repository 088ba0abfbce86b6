"""A translated C function, and the numbers and arrays that a call has to give it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from autotune.frontends.c.objects import Origin, Variable
from autotune.frontends.c.types import CType
from autotune.frontends.core.signature import extent_name
from autotune.ir.expr import Site


class Role(Enum):
    INPUT = auto()
    # An array of one element, for a number that the function changes for its caller.
    CELL = auto()
    # An array of one element, which receives the position of the parameter that a pointer ends at.
    TARGET = auto()


@dataclass(frozen=True)
class Parameter:
    """`extents` are the declared lengths. One is None if it is left open, as by a pointer."""

    name: str
    variable: Variable
    extents: tuple[ast.expr | None, ...]
    origin: Origin
    is_restrict: bool = False
    role: Role = Role.INPUT

    @property
    def is_plain(self) -> bool:
        """Whether the compiled code takes it just as the C function does."""
        is_whole = len(self.origin.path) == 1 and not self.origin.is_global
        return is_whole and not self.open_extents

    @property
    def open_extents(self) -> list[str]:
        """The sizes that stand for the lengths of the rows behind a pointer to pointers."""
        return [extent_name(self.name, n) for n, e in enumerate(self.extents) if n and not e]


@dataclass(frozen=True)
class Function:
    """`names` are its parameters in C. `parameters` has them taken apart, and the globals."""

    name: str
    site: Site
    parameters: tuple[Parameter, ...]
    result: CType
    body: list[ast.stmt]
    sites: Sequence[Site]
    names: Sequence[str] = ()
    # What the globals that it uses hold when a program starts.
    initial_values: Mapping[str, Any] = field(default_factory=dict)
    # The pointers to single structs that it takes not to be NULL, even where it tests them.
    never_null: Sequence[Origin] = ()
    # The dtypes of the members, if it returns a struct.
    result_members: Sequence[str] = ()
    # The variables whose last values the caller gets.
    lasting: Collection[str] = ()
