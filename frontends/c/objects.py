"""What C can assign to: variables, elements of arrays, and structs.

A struct is taken apart into a variable for each member, so its sizes stay sizes. A pointer to a
variable or to such a struct is a reference: it is followed during the translation.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from autotune.frontends.c.types import CType, Struct

# The way from a parameter or a global to one of its members.
Path: TypeAlias = tuple[str, ...]


@dataclass(frozen=True)
class Origin:
    """Where a call finds a value: in a parameter or a global, and then in members of that."""

    path: Path
    is_global: bool = False
    # Whether it is a part of a struct that the function gets a copy of.
    is_copied: bool = False
    # How many of the last steps of the path are members of an array of structs.
    steps_in_array: int = 0

    def __str__(self) -> str:
        return ".".join(self.path)


class Typed(NamedTuple):
    """A struct and a reference have a `place`, their own or the one pointed at, and no `node`."""

    node: ast.expr
    type: CType
    place: Place | None = None


@dataclass(frozen=True)
class Variable:
    """`name` is made unique within the file, since an inner block may reuse a C name."""

    name: str
    type: CType


@dataclass(frozen=True, eq=False)
class Record:
    """A struct outside any array. If the caller gives it, members are made when first used."""

    type: CType
    make: Callable[[str, CType], Place]
    members: dict[str, Place] = field(default_factory=dict)
    outlives_call: bool = False
    # The caller's pointer to it, which could also turn out to point at many.
    pointer: Origin | None = None
    # Whether it holds a copy of the members of whichever struct some pointer is at.
    is_view: bool = False


@dataclass(frozen=True)
class Element:
    """If it `is_member`, the array is that of one member of some structs, which C does not have."""

    pointer: Typed
    position: ast.expr
    is_member: bool = False

    @property
    def type(self) -> CType:
        return self.pointer.type.pointee


Place: TypeAlias = Variable | Record | Element


class WrongKindOfPointer(Exception):
    """The translation has to start over, and treat a pointer to a struct in another way."""


@dataclass(frozen=True)
class PointerKinds:
    """What earlier attempts have shown. Any other pointer stays at one struct."""

    # The caller's pointers that are used as arrays.
    at_many: set[Origin] = field(default_factory=set)
    # The names and types of the variables that point at several single structs in turn.
    changing: set[tuple[str, Struct | None]] = field(default_factory=set)
