"""NumPy's whole-array operations as loops. Importing a module enters its functions in the table."""

from autotune.frontends.python.arrays import (
    creation,
    definitions,
    elementwise,
    products,
    reductions,
    views,
)

__all__ = ["creation", "definitions", "elementwise", "products", "reductions", "views"]
