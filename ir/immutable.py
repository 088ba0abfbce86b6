"""Immutable values: the decorator that makes them, copies with changes, and facts kept on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import wraps
from operator import is_
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")
R = TypeVar("R")

_METHODS = """
def __init__(self, {parameters}):
    _own = self.__dict__
    {stores}

def __eq__(self, other):
    return ({own}) == ({others}) if other.__class__ is self.__class__ else NotImplemented

def __hash__(self):
    if (known := self.__dict__.get("_hash")) is None:
        known = self.__dict__["_hash"] = hash(({own}))
    return known
"""


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """A frozen dataclass that remembers its hash, so that analyses are cheap to cache on it.

    `dataclass(frozen=True)` compiles six methods apart, which took a third of `import autotune`.
    """
    made: Any = dataclass(init=False, repr=False, eq=False)(cls)
    given = [f for f in fields(made) if f.init]
    compared = [f.name for f in fields(made) if f.compare]
    stores = [f"_own['{f.name}'] = {f.name}" for f in given]
    source = _METHODS.format(
        parameters=", ".join(f.name + f"={f.name}" * (f.default is not MISSING) for f in given),
        stores="; ".join(stores + ["self.__post_init__()"] * hasattr(made, "__post_init__")),
        own="".join(f"self.{name}, " for name in compared),
        others="".join(f"other.{name}, " for name in compared),
    )
    exec(source, namespace := {f.name: f.default for f in given})
    for name in ("__init__", "__eq__", "__hash__"):
        setattr(made, name, namespace[name])
    made.__repr__, made.__setattr__, made.__delattr__ = _text, _refuse, _refuse
    # String hashes differ between processes, so pickle only the fields and not the cached hash.
    made.__reduce__ = lambda self: (cls, tuple(getattr(self, f.name) for f in given))
    made._given = tuple(f.name for f in given)
    return cls


def changed(old: T, **changes: object) -> T:
    """A quicker `dataclasses.replace`. If nothing is new it gives `old`, with all that is known of it."""
    own = old.__dict__
    for name, new in changes.items():
        if new is not (was := own[name]) and not (
            type(new) is tuple and len(new) == len(was) and all(map(is_, new, was))
        ):
            made: Any = type(old)
            return made(*[changes[n] if n in changes else own[n] for n in made._given])  # type: ignore[no-any-return]
    return old


def remembered(function: Callable[[T], R]) -> Callable[[T], R]:
    """Keep a function's result on the node that it is given, for as long as that lives."""
    key = f"_{function.__module__}.{function.__name__}"

    @wraps(function)
    def recall(value: T) -> R:
        try:
            return value.__dict__[key]  # type: ignore[no-any-return]
        except KeyError:
            known = value.__dict__[key] = function(value)
            return known

    return recall


def _text(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self))
    return f"{type(self).__name__}({', '.join(shown)})"


def _refuse(self: Any, name: str, *value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change `{name}`: make a copy with dataclasses.replace")
