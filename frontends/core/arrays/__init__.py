"""NumPy's whole-array operations as loops.

Every module here is imported automatically, which registers its handlers in the function table.
"""

from autotune.frontends.core.table import import_modules

import_modules(__name__)
