"""Immutable values: the decorator that makes them, copies with changes, and facts kept on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from functools import wraps
from operator import is_
from typing import Any, NoReturn, TypeVar, dataclass_transform

T = TypeVar("T")
R = TypeVar("R")

_METHODS = {
    "__init__": """
def __init__(self, {parameters}):
    _own = self.__dict__
    {stores}
""",
    "__eq__": """
def __eq__(self, other):
    return ({own}) == ({others}) if other.__class__ is self.__class__ else NotImplemented
""",
    "__hash__": """
def __hash__(self):
    if (known := self.__dict__.get("_hash")) is None:
        known = self.__dict__["_hash"] = hash(({own}))
    return known
""",
}


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def node(cls: type[T]) -> type[T]:
    """A frozen dataclass that remembers its hash, so that analyses are cheap to cache on it.

    `dataclass(frozen=True)` compiles six methods at once, which would take a third of
    `import autotune`. Here each is compiled when it is first used.
    """
    # Without a docstring, `dataclass` would make one from the signature, which is slow.
    cls.__doc__ = cls.__doc__ or cls.__name__
    made: Any = dataclass(init=False, repr=False, eq=False)(cls)
    for name in _METHODS:
        setattr(made, name, _LateMethod(made, name))
    made.__repr__, made.__setattr__, made.__delattr__ = _text, _refuse, _refuse
    made._given = given = tuple(f.name for f in fields(made) if f.init)
    # String hashes differ between processes, so pickle only the fields and not the cached hash.
    made.__reduce__ = lambda self: (cls, tuple(getattr(self, name) for name in given))
    return cls


class _LateMethod:
    """Puts the compiled method in its own place."""

    def __init__(self, cls: type, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        setattr(self._cls, self._name, method := _compiled(self._cls, self._name))
        return method.__get__(instance, owner)


def _compiled(cls: Any, method: str) -> Any:
    parameters, stores = [], []
    namespace: dict[str, Any] = {}
    for name, each in ((f.name, f) for f in fields(cls) if f.init):
        is_made = each.default_factory is not MISSING
        namespace |= {f"_default_{name}": each.default, f"_make_{name}": each.default_factory}
        parameters.append(name + f"=_default_{name}" * (is_made or each.default is not MISSING))
        value = f"_make_{name}() if {name} is _default_{name} else {name}" if is_made else name
        stores.append(f"_own['{name}'] = {value}")
    compared = [f.name for f in fields(cls) if f.compare]
    source = _METHODS[method].format(
        parameters=", ".join(parameters),
        stores="; ".join(stores + ["self.__post_init__()"] * hasattr(cls, "__post_init__")),
        own="".join(f"self.{name}, " for name in compared),
        others="".join(f"other.{name}, " for name in compared),
    )
    exec(source, namespace)
    return namespace[method]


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
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__name__}({', '.join(shown)})"


def _refuse(self: Any, name: str, *value: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change `{name}`: make a copy with dataclasses.replace")
