from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from autotune.ir.dependences import context, dependences, in_sequence
from autotune.ir.expr import Sym, loads
from autotune.ir.nodes import Body, Loop, Program
from autotune.ir.tree import Path, substitute_in, touched_names, with_replaced, written_names
from autotune.transformations.bands import require_unused, serial_loop
from autotune.transformations.base import LoopName, Transformation, require


@dataclass(frozen=True)
class LoopDistribution(Transformation):
    """Split a loop into as many loops as its dependences allow: `i` gives `i.1`, `i.2` and so on.

    Example on `two_updates`: LoopDistribution("i")
    """

    loop: LoopName

    def apply(self, program: Program) -> Program:
        loop, path = serial_loop(program, self.loop)
        groups, reason = separable_groups(program, loop, path)
        require(len(groups) > 1, f"loop `{loop.name}` cannot be split: {reason}")
        loops = split(loop, groups)
        require_unused(program, [piece.name for piece in loops])
        return with_replaced(program, loop, *loops)


def separable_groups(program: Program, loop: Loop, path: Path) -> tuple[list[Body], str]:
    """The smallest groups of statements that may run as loops of their own, in a legal order.

    The text says what ties statements together.
    """
    reason = "it has only one statement"
    bounds = {load.array for load in (*loads(loop.start), *loads(loop.stop))}
    if len(loop.body) < 2 or bounds & written_names(loop.body):
        return [loop.body], reason if len(loop.body) < 2 else "it changes its own bounds"
    positions = range(len(loop.body))
    parts = in_sequence([loop], [(statement,) for statement in loop.body])
    known = context(program, path)
    used, written = ([names((s,)) for s in loop.body] for names in (touched_names, written_names))
    private = [names & {c.name for c in loop.locals} for names in used]
    precedes = [{n} for n in positions]

    def put_before(first: int, second: int) -> None:
        for followers in precedes:
            if first in followers and second not in followers:
                followers |= precedes[second]

    # Neighbours come first, since their order as a rule implies that of the other pairs.
    for first, second in sorted(
        permutations(positions, 2), key=lambda pair: abs(pair[0] - pair[1])
    ):
        if second in precedes[first]:
            continue
        if common := private[first] & private[second]:
            put_before(first, second)
            reason = f"`{min(common)}` carries a value from one statement to the next"
            continue
        if written[first].isdisjoint(used[second]) and written[second].isdisjoint(used[first]):
            continue
        found = dependences([parts[first]], known, [parts[second]])
        if conflict := next((c for c in found if not c.commutes), None):
            put_before(first, second)
            reason = f"{conflict} in an earlier iteration" if second < first else reason
    groups: list[Body] = []
    waiting = list(positions)
    while waiting:
        head = next(
            n for n in waiting if all(m in precedes[n] for m in waiting if n in precedes[m])
        )
        cycle = [n for n in waiting if head in precedes[n]]
        groups.append(tuple(loop.body[n] for n in cycle))
        waiting = [n for n in waiting if n not in cycle]
    return groups, reason


def split(loop: Loop, groups: Sequence[Body]) -> list[Loop]:
    pieces = []
    for number, group in enumerate(groups, start=1):
        name = f"{loop.name}.{number}"
        private = tuple(c for c in loop.locals if c.name in touched_names(group))
        body = substitute_in(group, {loop.name: Sym(name)})
        pieces.append(replace(loop, name=name, body=body, locals=private))
    return pieces
