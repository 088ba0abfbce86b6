"""Decide conditions at concrete sizes, and record what each decision assumes about the sizes."""

from __future__ import annotations

from collections.abc import Mapping

from autotune.ir.dtypes import FLOATS
from autotune.ir.errors import KernelFault
from autotune.ir.expr import Check, Const, Expr, Load, Op, Sym, loads, op, subexpressions, symbols
from autotune.ir.isl_context import exclusive
from autotune.ir.linear import Linear, Ranges, is_affine, linear
from autotune.ir.nodes import Loop
from autotune.ir.polyhedra import Formula, at_sizes, parameter_inequalities
from autotune.ir.simplify import evaluate, non_negative, simplify, substitute
from autotune.ir.tree import Path, map_own_expressions


def non_affine_symbols(root: Expr) -> set[str]:
    """The symbols whose values must be known for `i * n + j` or `i % n` to be affine."""
    found: set[str] = set()
    for expr in subexpressions(root):
        if not isinstance(expr, Op | Check) or loads(expr):
            continue
        if expr.op == "mul" and not any(isinstance(arg, Const) for arg in expr.args):
            found |= symbols(expr)
        elif expr.op in ("floordiv", "mod"):
            found |= symbols(expr.args[1])
        elif expr.op in ("cast", "pow", "shl", "shr", "abs", "bitand", "bitor", "bitxor"):
            found |= symbols(expr)
    return found


class Assumptions:
    def __init__(self, sizes: Mapping[str, int], ranges: Ranges) -> None:
        self.sizes = dict(sizes)
        self.ranges = ranges
        self._forms: dict[frozenset[tuple[Expr, int]], Linear] = {}
        self._others: dict[Expr, None] = {}
        self._decided: dict[tuple[object, ...], bool | None] = {}

    @property
    def inequalities(self) -> list[Expr]:
        return [non_negative(form) for form in self._forms.values()]

    @property
    def conditions(self) -> list[Expr]:
        return [*self.inequalities, *self._others]

    @property
    def equalities(self) -> list[Linear]:
        """The linear forms that are assumed to be zero. Each is listed along with its negation."""
        forms = list(self._forms.values())
        return [form for form in forms if form * -1 in forms]

    def knows(self, expr: Expr) -> bool:
        is_data = (isinstance(e, Load) or e.dtype in FLOATS for e in subexpressions(expr))
        return symbols(expr) <= self.sizes.keys() and not any(is_data)

    def assume(self, form: Linear) -> None:
        """Assume `form >= 0`. Among forms that differ only by a constant, keep the tightest."""
        terms = frozenset(form.terms.items())
        if not all(isinstance(atom, Sym) for atom in form.terms):
            self._others[non_negative(form)] = None
        elif (
            form.interval(self.ranges)[0] < 0
            and form.constant <= self._forms.get(terms, form).constant
        ):
            self._forms[terms] = form

    def value(self, expr: Expr) -> int:
        """Evaluate an expression over sizes, and assume from now on that it has this value."""
        value = evaluate(expr, self.sizes)
        self.assume(linear(expr) - value)
        self.assume(linear(expr) * -1 + value)
        return value

    def pinned(self, expr: Expr) -> Expr:
        """Substitute values for the sizes that make the expression non-affine, and assume them."""
        names = sorted(non_affine_symbols(expr) & self.sizes.keys())
        return simplify(
            substitute(expr, {n: Const(self.value(Sym(n))) for n in names}), self.ranges
        )

    def decide(self, condition: Expr, path: Path) -> bool | None:
        """The condition's value over the path's iteration domain; None if varying or unknown."""
        if not self.knows(condition):
            return self._decide(condition, path)
        # Every statement asks the same of the shapes, and what that assumes is recorded already.
        key = condition, *(self.sizes[name] for name in sorted(symbols(condition)))
        if key not in self._decided:
            self._decided[key] = self._decide(condition, ())
        return self._decided[key]

    def _decide(self, condition: Expr, path: Path) -> bool | None:
        condition = self.pinned(condition)
        if isinstance(condition, Const):
            return bool(condition.value)
        if not is_affine(condition):
            return None
        if self.knows(condition):
            path = ()
        path = tuple(
            map_own_expressions(step, self.pinned) if isinstance(step, Loop) else step  # type: ignore[misc]
            for step in path
        )
        if isinstance(condition, Op) and condition.op == "eq" and self.knows(condition):
            gap = linear(condition.args[0]) - linear(condition.args[1])
            sign = evaluate(gap.expr(), self.sizes)
            for form in [gap - 1] if sign > 0 else [gap * -1 - 1] if sign else [gap, gap * -1]:
                self.assume(form)
            return sign == 0
        if self.never(op("not", condition), path):
            return True
        return False if self.never(condition, path) else None

    @exclusive()
    def never(self, condition: Expr, path: Path, otherwise: KernelFault | None = None) -> bool:
        """Whether the condition is false throughout the iteration domain of the path.

        If the condition certainly holds at some point of the domain, raise `otherwise`, if given.
        """
        formula = Formula()
        formula.enter(path, hide=True)
        formula.require(condition)
        failing = formula.set().params()
        if not at_sizes(failing, self.sizes).is_empty():
            if otherwise and formula.exact:
                raise otherwise
            return False
        for piece in failing.get_basic_sets():
            forms = parameter_inequalities(piece)
            unmet = [form for form in forms if evaluate(form.expr(), self.sizes) < 0]
            # A relation between sizes holds for more calls than a bound on one of them.
            unmet.sort(key=lambda form: -len(form.terms))
            if unmet:
                self.assume(unmet[0] * -1 - 1)
            elif not piece.is_empty():
                for name in sorted(formula.parameters):
                    self.value(Sym(name))
        return True
