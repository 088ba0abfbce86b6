"""A knob: one decision of a search space, with a name for people and a key for the search."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

Option: TypeAlias = bool | int | str
# By key, how knobs differ from their defaults: see `Knob.move_to`.
Moves: TypeAlias = Mapping[str, Option]


@dataclass(frozen=True)
class Knob:
    """`name` and `options` use the kernel's own names, as in `k:depth`.

    The `key` uses the loops' roles instead, as in `nest 1 reduction: depth`, so that it survives a
    renaming and means the same in another kernel. A `cautious` knob is seldom worth moving.
    """

    name: str
    options: tuple[Option, ...]
    default: Option
    cautious: bool = False
    key: str = ""
    # The name in pieces. Every second one is the name of a loop or an array.
    name_parts: tuple[str, ...] = ()
    # If the options are loops, the same options by role.
    option_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", self.key or self.name)

    @property
    def is_ordered(self) -> bool:
        return all(type(option) is int for option in self.options)

    def move_to(self, value: Option) -> Option:
        """A size as its distance from the default, and loops by role. Both carry over to other studies."""
        position = self.options.index(value)
        if self.is_ordered:
            return position - self.options.index(self.default)
        return self.option_keys[position] if self.option_keys else value

    def value_after(self, move: Option | None) -> Option:
        """The inverse of `move_to`: the nearest size, or the default if there is no such choice."""
        if self.is_ordered:
            position = self.options.index(self.default) + (move if type(move) is int else 0)
            return self.options[min(max(position, 0), len(self.options) - 1)]
        return next((o for o in self.options if move in (o, self.move_to(o))), self.default)

    def renamed(self, rename: Callable[[str], str]) -> Knob:
        parts = tuple(rename(part) if n % 2 else part for n, part in enumerate(self.name_parts))
        options = self.options
        if self.option_keys:
            options = tuple(" ".join(map(rename, str(option).split())) for option in options)
        default = options[self.options.index(self.default)]
        name = "".join(parts) or self.name
        knob = replace(self, name=name, name_parts=parts, options=options, default=default)
        if self.key == self.name:  # it has no roles
            return replace(
                knob, key=name, option_keys=tuple(map(str, options)) if self.option_keys else ()
            )
        return knob

    def to_stored(self) -> tuple[Any, ...]:
        return self.name, self.options, self.default, self.key, self.name_parts, self.option_keys

    @staticmethod
    def from_stored(stored: Sequence[Any]) -> Knob:
        """Earlier releases stored the first three fields alone. The name then serves as the key."""
        name, options, default, *rest = stored
        key, parts, option_keys = rest or _from_name_alone(name, options)
        if default not in options or len(option_keys) not in (0, len(options)):
            raise ValueError(f"the options of knob `{name}` do not fit together")
        return Knob(name, tuple(options), default, False, key, tuple(parts), tuple(option_keys))


def _from_name_alone(
    name: str, options: Sequence[Option]
) -> tuple[str, Sequence[str], Sequence[str]]:
    """What can be told of a knob that the first release stored, as `i+j:fuse` or `i:order`."""
    loops, colon, what = name.partition(":")
    parts = ["", *re.split(r"(\+)", loops), colon + what] if colon else []
    names_loops = what in ("order", "dimensions", "threads", "tiles:thread loop")
    return name, parts, [option for option in options if names_loops and isinstance(option, str)]


def moves_of(offered: Iterable[Knob], values: Mapping[str, Option]) -> dict[str, Option]:
    """`values` are by name, as a trial has them."""
    return {k.key: k.move_to(values[k.name]) for k in offered if values[k.name] != k.default}
