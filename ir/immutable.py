"""The decorator that makes a class an immutable value."""

from __future__ import annotations

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")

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
    return cls


def _text(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self))
    return f"{type(self).__name__}({', '.join(shown)})"


def _refuse(self: Any, name: str, *value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change `{name}`: make a copy with dataclasses.replace")
