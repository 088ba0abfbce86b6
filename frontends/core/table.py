"""The table of the functions and array methods that a kernel may call.

A handler lifts a call of one function. It takes the builder, followed by the function's own
arguments as symbolic values, and returns a symbolic value.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

from autotune.frontends.core.values import Value

Handler: TypeAlias = Callable[..., Value]
H = TypeVar("H", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Handler] = {}
# For each array method, the function that is called with the array as its first argument.
METHODS: dict[str, Any] = {}
# The functions that NumPy computes in the dtype of their `out` argument, such as `np.sum`.
ACCUMULATING: set[Any] = set()


def handles(*functions: Any, method: str = "", accumulates: bool = False) -> Callable[[H], H]:
    """Register a handler for these functions, and for the array method named `method`."""

    def register(handler: H) -> H:
        keys = functions or (handler,)
        FUNCTIONS.update(dict.fromkeys(keys, handler))
        if method:
            METHODS[method] = keys[0]
        if accumulates:
            ACCUMULATING.update(keys)
        return handler

    return register


def import_modules(package: str) -> None:
    """Import every module of a package, so that each can register its functions."""
    for module in pkgutil.iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
