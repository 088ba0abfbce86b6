"""The table of the functions that a kernel may call, and of the array methods among them.

A handler takes the builder and then the function's own parameters, as symbolic values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from autotune.frontends.python.values import Value

Handler: TypeAlias = Callable[..., Value]
H = TypeVar("H", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Handler] = {}
METHODS: dict[str, Any] = {}
# Functions that are defined in plain Python, and lifted like a user's own helper.
DEFINITIONS: dict[Any, Any] = {}


def handles(*functions: Any, method: str = "") -> Callable[[H], H]:
    """Enter a handler for these functions, and for the array method of that name."""

    def enter(handler: H) -> H:
        FUNCTIONS.update(dict.fromkeys(functions or [handler], handler))
        if method:
            METHODS[method] = functions[0] if functions else handler
        return handler

    return enter


def defines(function: Any, method: str = "") -> Callable[[H], H]:
    def enter(definition: H) -> H:
        DEFINITIONS[function] = definition
        if method:
            METHODS[method] = function
        return definition

    return enter
