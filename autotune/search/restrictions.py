"""Check that each pattern of `only` names a knob, so that a misspelt one does not go unnoticed."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from autotune.ir.errors import UsageError
from autotune.search_spaces.choosers import FixedChooser, RandomChooser
from autotune.search_spaces.draft import Draft
from autotune.search_spaces.knobs import Option
from autotune.search_spaces.space import Space

# So many random draws look for knobs that need several choices at once. The second figure is for
# a pattern that joins a known loop to a known kind of knob, and so may well name a rare one.
_RANDOM_DRAWS, _MOST_RANDOM_DRAWS = 16, 200


def _with_each_option(space: Space) -> Iterator[Draft]:
    """Many knobs exist only under certain choices. Try each choice once, and each size's extremes."""
    starts: list[dict[str, Option]] = [{}]
    planned: set[tuple[str, Option]] = set()
    for values in starts:
        yield (draft := space.draw(FixedChooser(values)))
        planned.update(draft.knobs.items())
        for knob in draft.offered.values():
            for option in (knob.options[0], knob.options[-1]) if knob.is_ordered else knob.options:
                if (knob.name, option) not in planned:
                    planned.add((knob.name, option))
                    starts.append(values | {knob.name: option})


def _is_plausible(pattern: str, names: Collection[str]) -> bool:
    parts = [name.partition(":") for name in names]
    loops, kinds = {loop for loop, _, _ in parts}, {kind for _, _, kind in parts}
    return any(fnmatchcase(f"{loop}:{kind}", pattern) for loop in loops for kind in kinds)


def require_known_patterns(space: Space, deadline: float) -> None:
    """Raise if a pattern matches no knob. Nothing is concluded if the `deadline` comes first."""
    unmatched, names = [pattern for pattern, _ in space.only], set[str]()

    def drafts() -> Iterator[Draft]:
        # One restriction may lead to a knob, or rule out the knob of another. Neither is a mistake.
        spaces, chooser = (space, replace(space, only=())), RandomChooser(0)
        yield space.draw(FixedChooser())
        yield from _with_each_option(spaces[1])
        for number in range(_MOST_RANDOM_DRAWS):
            if number == _RANDOM_DRAWS and not all(_is_plausible(p, names) for p in unmatched):
                return
            yield spaces[number % 2].draw(chooser)

    for draft in drafts() if unmatched else ():
        names.update(draft.decided)
        unmatched = [p for p in unmatched if not any(fnmatchcase(n, p) for n in draft.decided)]
        if not unmatched or time.monotonic() > deadline:
            return
    for pattern in sorted(unmatched, key=lambda pattern: _is_plausible(pattern, names)):
        raise UsageError(
            f"the pattern `{pattern}` of `only` matches no knob of `{space.program.name}`. "
            f"Its knobs are: {', '.join(sorted(names)) or 'none'}"
        )
