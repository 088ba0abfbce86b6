"""NumPy functions written in plain Python. A call of one is inlined like a user's own helper.

Every module here is imported when the first definition is needed. An error inside a definition is
reported at the line of the user's code that called it. A definition is also tried where a handler
refuses a call, and where it refuses too, the call may be left to its library.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from autotune.frontends.core.builder import Builder
from autotune.frontends.core.lessons import Declined
from autotune.frontends.core.table import METHODS, handles, import_modules
from autotune.frontends.core.values import Scalar, Value

D = TypeVar("D", bound=Callable[..., Any])

DEFINITIONS: dict[Any, Any] = {}


def defines(*functions: Any, method: str = "") -> Callable[[D], D]:
    """Register a definition of these functions, and of the array method named `method`.

    SciPy's are given by name, such as "scipy.special.erf", so that it need not be imported.
    """

    def register(definition: D) -> D:
        if not definition.__module__.startswith(__name__):
            load()  # so that yours replaces ours
        DEFINITIONS.update(dict.fromkeys(functions or [definition], definition))
        if method:
            METHODS[method] = (*functions, definition)[0]
        return definition

    return register


@cache
def load() -> None:
    import_modules(__name__)


def definition_of(function: Any, name: object) -> Any:
    load()
    return DEFINITIONS.get(function) or DEFINITIONS.get(str(name))


def decline() -> Any:
    """In a definition: this form of the call is left to the library."""
    raise NotImplementedError


def in_a_loop() -> bool:
    """In a definition: whether the call is inside a loop, where a library call costs too much."""
    return False


@handles(decline)
def _decline(builder: Builder) -> Value:
    raise Declined


handles(in_a_loop)(lambda builder: Scalar.of(builder.loop_depth > 0))
