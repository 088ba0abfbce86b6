"""What all front ends share: the builder, symbolic values, operations, inputs and results.

Only the subpackage `syntax` needs a Python syntax tree.
"""

# Importing these registers their handlers, so the function table is complete for every user.
from autotune.frontends.core import arrays, builtin_functions

__all__ = ["arrays", "builtin_functions"]
