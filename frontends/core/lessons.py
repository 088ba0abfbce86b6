"""What one attempt at lifting a function tells the next.

The first attempt takes the plainest reading of everything. Where that cannot work, it notes what is
needed and starts again, so only the functions that need a costlier form get it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from autotune.ir.errors import UnsupportedError


@dataclass
class Lessons:
    # Whether integers and conditions that follow from scalar arguments count as sizes, and an array
    # whose length only the data decide gets room for a very long one.
    is_flexible: bool = False
    # Whether `x[mask]` is packed into a vector when a variable is bound to it.
    packs_masks: bool = False
    # How the lists of each origin are kept in memory, or None if that has failed.
    lists: dict[Hashable, Any] = field(default_factory=dict)
    # The lists among the members of arguments that the function appends to.
    appended_to: dict[str, Any] = field(default_factory=dict)
    revisions: Counter[Hashable] = field(default_factory=Counter)
    # The names of members of arguments that a temporary has taken first.
    claimed: set[str] = field(default_factory=set)
    # The names of the derived sizes, which the plans of lists may mention.
    size_names: dict[Any, str] = field(default_factory=dict)
    # Those plans may also mention the extents of arrays that the function reads only later.
    sizes: dict[str, int] = field(default_factory=dict)


class Restart(Exception):
    """The lessons have changed, so the function must be lifted again."""


class TooLarge(UnsupportedError):
    """The program is past a limit, which no other attempt would change."""


class Varies(UnsupportedError):
    """Something changes in a loop or branch that must not. Unrolling or deciding that may help."""


class Declined(Varies):
    """One of several ways to lift something does not apply. The others' refusals say more."""
