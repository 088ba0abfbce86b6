"""The definitions of operators. Importing this package enters them all in the table."""

from autotune.frontends.aten.table import OPERATORS
from autotune.frontends.core.table import import_modules

__all__ = ["OPERATORS"]

import_modules(__name__)
