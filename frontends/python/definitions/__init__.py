"""NumPy functions written in plain Python. A call of one is inlined like a user's own helper.

Every module here is imported automatically. An error inside a definition is reported at the line
of the user's code that called it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from autotune.frontends.core.table import METHODS, import_modules

D = TypeVar("D", bound=Callable[..., Any])

DEFINITIONS: dict[Any, Any] = {}


def defines(function: Any, method: str = "") -> Callable[[D], D]:
    """Register a definition of this function, and of the array method named `method`."""

    def register(definition: D) -> D:
        DEFINITIONS[function] = definition
        if method:
            METHODS[method] = function
        return definition

    return register


import_modules(__name__)
